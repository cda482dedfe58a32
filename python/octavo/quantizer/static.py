"""Static quantization: which tensors are kept as codes, and on which grids.

A convolution's input is rounded, and its result only if the next reader wants codes. An activation function therefore
works on unrounded values, inside the convolution's epilogue.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import attribute, is_constant, kind, present, source
from octavo.quantizer.estimates import HEADROOM
from octavo.quantizer.layers import Layer

OPSET = 13  # DequantizeLinear with a scale for each channel

# Nodes that Octavo computes on codes. The first kind gives some of its input's values, and so keeps its grid.
_SELECTING = {"MaxPool", "Slice", "Split"}
_MIXING = {"Add", "AveragePool", "Concat", "GlobalAveragePool", "Mul", "ReduceMean", "Resize"}
_POINTWISE = {
    *("Add", "BatchNormalization", "Clip", "Div", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mul"),
    *("PRelu", "Relu", "Sigmoid", "Sub", "Tanh"),
}


@dataclass(frozen=True)
class Grid:
    scale: np.float32
    zero: np.uint8

    @classmethod
    def around(cls, limits: Array) -> "Grid":
        """`limits` is [2, feeds]."""
        low, high = HEADROOM * float(limits[0].min()), HEADROOM * float(limits[1].max())
        scale = (high - low) / 255 if high - low > 1e-20 else 1.0
        return cls(np.float32(scale), np.uint8(round(-low / scale)))


def _images(node: ir.Node) -> list[ir.Value]:
    """The inputs that hold activations."""
    inputs = node.inputs if kind(node) in {"Add", "Concat", "Div", "Mul", "Sub"} else node.inputs[:1]
    return [value for value in present(inputs) if not is_constant(value)]


def _selects(node: ir.Node) -> bool:
    return kind(node) in _SELECTING or (kind(node) == "Resize" and attribute(node, "mode", "nearest") == "nearest")


class Placement:
    """Where tensors are rounded, for one choice of static layers. `between` lists them, in the graph's order.

    A *carrier* is a node such as a pool or a Concat that leads from one static layer to another, and so can compute on
    codes. The inputs of the layers and of the carriers are rounded.
    """

    def __init__(self, graph: ir.Graph, layers: Collection[Layer]) -> None:
        self._inputs = {source(layer.node) for layer in layers}
        # A tensor's root is where the run of pointwise nodes that leads to it starts.
        self._roots = {value: value for value in self._inputs}
        convolutions = {layer.node for layer in layers if layer.is_convolution}
        carriers = []
        for node in graph:
            images = _images(node)
            roots = {self._roots.get(value) for value in images}
            if node in convolutions:
                self._roots[node.outputs[0]] = node.outputs[0]
            elif not images or None in roots:
                continue
            elif kind(node) in _POINTWISE and len(roots) == 1 and not self._joins_a_shortcut(node):
                self._roots[node.outputs[0]] = self._roots[images[0]]
            elif kind(node) in _SELECTING | _MIXING and (kind(node) != "MaxPool" or len(node.outputs) == 1):
                self._roots.update({value: value for value in node.outputs})
                carriers.append(node)
        wanted, reached = set(self._inputs), {self._roots[value] for value in self._inputs}
        for node in reversed(carriers):
            if not reached.isdisjoint(node.outputs):
                wanted.update(_images(node))
                reached.update(self._roots[value] for value in _images(node))
        self._carried = {value for node in carriers if not reached.isdisjoint(node.outputs) for value in _images(node)}
        made = (value for node in graph for value in node.outputs)
        self.between = [value for value in (*graph.inputs, *made) if value in wanted]

    def _joins_a_shortcut(self, node: ir.Node) -> bool:
        return len(images := _images(node)) > 1 and not self._inputs.isdisjoint(images)

    def is_free_to_equalize(self, readers: list[Layer]) -> bool:
        """Whether the factors can join the epilogue that makes these layers' input."""
        x = source(readers[0].node)
        maker = x.producer()
        is_epilogue = maker is not None and kind(maker) in {*_POINTWISE, "Conv", "ConvTranspose"}
        return is_epilogue and len(x.uses()) == len(readers) and not x.is_graph_output()

    def grids(self, spans: Mapping[str, Array], plain_inputs: Collection[ir.Value]) -> dict[str, Grid]:
        """By name. `plain_inputs` are read by static layers that do not equalize them."""
        grids: dict[str, Grid] = {}
        for value in self.between:
            maker, name = value.producer(), value.name or ""
            if name in spans and (value in self._carried or value in plain_inputs):
                inherited = grids.get(source(maker).name or "") if maker and _selects(maker) else None
                grids[name] = inherited or Grid.around(spans[name])
        return grids
