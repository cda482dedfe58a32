"""Recognizes the activation that follows a value, however it is spelled.

Exporters order and group the factors of GELU in many ways. So the nodes after the value are multiplied out into a
polynomial in x and in functions of x, and that is compared with each activation's.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import onnx_ir as ir

from octavo.format.epilogue import Step
from octavo.graph.queries import (
    MICROSOFT,
    ancestors,
    attribute,
    is_close,
    is_private,
    kind,
    operand,
    scalar,
    sole_consumer,
)
from octavo.graph.shapes.dims import rank_of

_MOST_NODES = 12  # The longest spelling, of the tanh GELU, has 9.


class Function(NamedTuple):
    """A function of a polynomial in x alone, given as its (power, coefficient) pairs."""

    name: str
    argument: tuple[tuple[int, float], ...]


# (power of x, the function that multiplies it) -> coefficient
Polynomial = dict[tuple[int, Function | None], float]

_ROOT = math.sqrt(2 / math.pi)
_X: Polynomial = {(1, None): 1.0}
_KNOWN: dict[str, Polynomial] = {
    "gelu": {(1, None): 0.5, (1, Function("Erf", ((1, math.sqrt(0.5)),))): 0.5},
    "gelu_tanh": {(1, None): 0.5, (1, Function("Tanh", ((1, _ROOT), (3, _ROOT * 0.044715)))): 0.5},
    "silu": {(1, Function("Sigmoid", ((1, 1.0),))): 1.0},
    "hard_swish": {(1, Function("Saturate", ((0, 0.5), (1, 1 / 6)))): 1.0},
    "mish": {(1, Function("TanhOfSoftplus", ((1, 1.0),))): 1.0},
}
_SINGLE = {"Mish": "mish", "Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "HardSwish": "hard_swish"}


@dataclass(frozen=True)
class Activation:
    steps: list[Step]
    result: ir.Value


def match_activation(x: ir.Value) -> Activation | None:
    """The activation that is all that reads `x`."""
    if (node := sole_consumer(x)) is not None:
        if kind(node) == f"{MICROSOFT}.QuickGelu":
            steps = _quick_gelu(attribute(node, "alpha", 1.702))
            return None if steps is None else Activation(steps, node.outputs[0])
        step = _single_step(node) if node.inputs[0] is x else None
        return None if step is None else Activation([step], node.outputs[0])
    if x.is_graph_output():
        return None
    known = {x: _X}
    for value in _expand(x, known):
        if (steps := _recognize(known[value])) is not None:
            nodes = ancestors(value, known.keys() - {x})
            if is_private(nodes, value) and value.graph is x.graph and all(use.node in nodes for use in x.uses()):
                return Activation(steps, value)
    return None


def clip_bounds(node: ir.Node) -> tuple[float, float] | None:
    bounds = []
    for index, name, default in (1, "min", -math.inf), (2, "max", math.inf):
        bound = attribute(node, name, default) if operand(node, index) is None else scalar(node.inputs[index])
        if bound is None or math.isnan(bound):
            return None
        bounds.append(bound)
    return bounds[0], bounds[1]


def _single_step(node: ir.Node) -> Step | None:
    name = kind(node)
    if name in _SINGLE:
        return Step(_SINGLE[name])
    if name == "Gelu":
        return Step("gelu_tanh" if node.domain != MICROSOFT and attribute(node, "approximate") == "tanh" else "gelu")
    if name == f"{MICROSOFT}.FastGelu" and operand(node, 1) is None:
        return Step("gelu_tanh")
    if name == "Swish" and attribute(node, "alpha", 1.0) == 1:
        return Step("silu")
    if name == "Elu":
        return Step("elu", (attribute(node, "alpha", 1.0),))
    if name == "LeakyRelu":
        return Step("leaky_relu", (attribute(node, "alpha", 0.01),))
    if name == "HardSigmoid":
        return Step("hard_sigmoid", (attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)))
    if name == "Clip" and (bounds := clip_bounds(node)):
        return Step("clip", bounds)
    return None


def _expand(x: ir.Value, known: dict[ir.Value, Polynomial]) -> Iterator[ir.Value]:
    """Yields the values that follow from `x` and scalars alone, nearest first, and adds them to `known`."""
    frontier, rank = [x], rank_of(x) or 1
    while frontier and len(known) <= _MOST_NODES:
        for node in frontier.pop(0).consumers():
            if len(node.outputs) != 1 or node.outputs[0] in known:
                continue
            numbers = [scalar(value, rank) for value in node.inputs]
            terms: list[Polynomial | None] = [
                known.get(v) if n is None and v is not None else {(0, None): n or 0.0}
                for v, n in zip(node.inputs, numbers, strict=True)
            ]
            given = [term for term in terms if term is not None]
            if len(given) == len(terms) and (result := _apply(node, given, numbers)) is not None:
                known[node.outputs[0]] = result
                frontier.append(node.outputs[0])
                yield node.outputs[0]


def _add(a: Polynomial, b: Polynomial) -> Polynomial:
    return {key: a.get(key, 0.0) + b.get(key, 0.0) for key in a | b}


def _multiply(a: Polynomial, b: Polynomial) -> Polynomial | None:
    result: Polynomial = defaultdict(float)
    for (i, f), c in a.items():
        for (j, g), d in b.items():
            if f and g:
                return None
            result[i + j, f or g] += c * d
    return result


def _call(name: str, argument: Polynomial | None, factor: float = 1.0) -> Polynomial | None:
    if argument is None or any(function for _, function in argument):
        return None
    return {(0, Function(name, tuple(sorted((power, c) for (power, _), c in argument.items() if c)))): factor}


def _apply(node: ir.Node, terms: list[Polynomial], numbers: list[float | None]) -> Polynomial | None:
    name = kind(node)
    if name == "Add":
        return _add(*terms)
    if name == "Mul":
        return _multiply(*terms)
    if name == "Div" and numbers[1]:
        return _multiply(terms[0], {(0, None): 1 / numbers[1]})
    if name == "Pow" and numbers[1] in {2, 3} and (square := _multiply(terms[0], terms[0])):
        return square if numbers[1] == 2 else _multiply(square, terms[0])
    if name == "Tanh" and len(terms[0]) == 1:
        ((power, inner), factor), *_ = terms[0].items()
        if inner and (power, inner.name, factor) == (0, "Softplus", 1):
            return {(0, inner._replace(name="TanhOfSoftplus")): 1.0}
    if name in {"Erf", "Sigmoid", "Softplus", "Tanh"}:
        return _call(name, terms[0])
    if name == "HardSigmoid" and (scaled := _multiply(terms[0], {(0, None): attribute(node, "alpha", 0.2)})):
        return _call("Saturate", _add(scaled, {(0, None): attribute(node, "beta", 0.5)}))
    if name == "Clip" and (bounds := clip_bounds(node)) and bounds[0] == 0 < bounds[1] < math.inf:
        return _call("Saturate", _multiply(terms[0], {(0, None): 1 / bounds[1]}), bounds[1])
    return None


def _flatten(polynomial: Polynomial) -> dict[tuple[int, str, int], float]:
    """Every number of a polynomial, by where it stands."""
    numbers = {}
    for (power, function), coefficient in polynomial.items():
        numbers[power, function.name if function else "", -1] = coefficient
        numbers.update({(power, function.name, inner): c for inner, c in function.argument} if function else {})
    return numbers


def _quick_gelu(slope: float) -> list[Step] | None:
    """x * sigmoid(slope * x), as in CLIP, is silu(slope * x) / slope."""
    if slope == 1:
        return [Step("silu")]
    return [Step("affine", (slope, 0)), Step("silu"), Step("affine", (1 / slope, 0))] if 0.1 < slope < 10 else None


def _recognize(polynomial: Polynomial) -> list[Step] | None:
    found = _flatten(polynomial)
    for name, known in _KNOWN.items():
        wanted = _flatten(known)
        if (
            len(polynomial) == len(known)
            and found.keys() == wanted.keys()
            and all(is_close(found[k], wanted[k]) for k in wanted)
        ):
            return [Step(name)]
    if len(polynomial) == 1 and found.keys() == _flatten(_KNOWN["silu"]).keys() and found[1, "Sigmoid", -1] == 1:
        return _quick_gelu(found[1, "Sigmoid", 1])
    return None
