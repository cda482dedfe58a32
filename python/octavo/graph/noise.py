"""Graphs that draw random numbers, as speech models do."""

import onnx_ir as ir

from octavo.graph.queries import attribute

_NORMAL = {"RandomNormal", "RandomNormalLike"}
_UNIFORM = {"RandomUniform", "RandomUniformLike"}
RANDOM = _NORMAL | _UNIFORM | {"Bernoulli", "Multinomial"}


def _random_nodes(model: ir.Model) -> list[ir.Node]:
    bodies = (model.graph, *(function.graph for function in model.functions.values()))
    return [node for body in bodies for node in body.all_nodes() if node.op_type in RANDOM]


def draws_noise(model: ir.Model) -> bool:
    return bool(_random_nodes(model))


def silence(model: ir.Model) -> None:
    """Each draw becomes its mean. A shared seed would not do: once two lengths differ, so does all the noise."""
    for node in _random_nodes(model):
        settings = {"seed": 1.0}
        if node.op_type in _NORMAL:
            settings["scale"] = 1e-30  # C++ asks for a positive deviation.
        elif node.op_type in _UNIFORM:
            settings["low"] = settings["high"] = (attribute(node, "low", 0.0) + attribute(node, "high", 1.0)) / 2
        for name, value in settings.items():
            node.attributes[name] = ir.AttrFloat32(name, value)
