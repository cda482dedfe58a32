"""Layers whose rounding a model cannot bear, as far as the graph and the weights show it.

Eight bits fail where the values that share a scale differ widely and the small ones matter. That is so for raw inputs,
which nothing has normalized, and for results of which a logarithm, a root or a reciprocal is taken.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import attribute, is_constant, kind, operand, present

# The weight of a layer, as [inputs, outputs] for a product and as stored for a convolution. None for any other node.
WeightOf = Callable[[ir.Node], Array | None]

_MOVING = {
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Split", "Squeeze"),
    *("Transpose", "Unsqueeze"),
}
# A value that is small beside its neighbours is still small after these.
_KEEPING_LEVELS = _MOVING | {"Abs", "Add", "Clip", "Div", "Max", "Mul", "Neg", "Pow", "ReduceSum", "Relu", "Sub"}
_BEFORE_NORMALIZING = _KEEPING_LEVELS | {"Where", "Min", "ai.onnx.ml.Scaler", "ai.onnx.ml.Imputer"}
_WITH_PARAMETERS = _MOVING - {"Concat"}
_MAGNIFYING = {"Log", "Reciprocal", "Sqrt"}
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}

_RECURRENT = {"GRU", "LSTM"}
_NORMS = {"LayerNormalization", "RMSNormalization", "ReduceMean", "Sqrt"}

EARLY = "it is among the first layers of a deep network, which magnifies their error"

_DEEP, _MOST_EARLY = 16, 5  # Convolutions.
_FARTHEST = 8  # Nodes between a layer and what exposes it.
_CHEAP_WEIGHTS = 2**17
_FEW_INPUTS = 64
_UNEVEN = 30  # The ratio between the weights of two inputs that tells of unscaled features.


def _is_fixed(value: ir.Value | None) -> bool:
    return value is None or is_constant(value) or kind(value.producer()) == "Constant"


def _is_magnified(result: ir.Value, weight_of: WeightOf | None) -> bool:
    """A filter bank passes the exposure on to the layer before it, since its weights cancel nothing."""
    values = {result}
    for _ in range(_FARTHEST):
        uses, values = [use for value in values for use in value.uses()], set()
        for node, index in uses:
            name = kind(node)
            if name in _MAGNIFYING or (name, index) == ("Div", 1):
                return True
            if name in _LAYERS and index == 0 and weight_of and _is_magnified(node.outputs[0], None):
                if (weight := weight_of(node)) is not None and weight.min() >= 0:
                    return True
            elif name in _KEEPING_LEVELS and (name != "Div" or _is_fixed(operand(node, 1))):
                values.update(node.outputs)
    return False


def _origins(value: ir.Value) -> Iterator[ir.Value]:
    """The values of which this one is a rearrangement or a plain function."""
    values = {value}
    for _ in range(_FARTHEST):
        makers = {maker for x in values if kind(maker := x.producer()) in _BEFORE_NORMALIZING and maker}
        yield from (x for x in values if x.producer() not in makers)
        values = {x for node in makers for x in present(node.inputs[: 1 if kind(node) in _WITH_PARAMETERS else None])}


def _is_raw(value: ir.Value, main: ir.Graph) -> bool:
    """The input of a body is an activation like any other."""
    origins = [x for x in _origins(value) if not _is_fixed(x)]
    fed = [x for x in origins if x.is_graph_input() and x.graph is main]
    return bool(fed) and not any(kind(x.producer()) in _LAYERS | _NORMS for x in origins)


def _feeds_a_layer(result: ir.Value) -> bool:
    nodes = set(result.consumers())
    for _ in range(_FARTHEST):
        if any(node.op_type in _LAYERS | _RECURRENT for node in nodes):
            return True
        nodes = {after for node in nodes for after in node.successors()}
    return False


def _has_uneven_inputs(weight: Array) -> bool:
    sizes = np.abs(weight[:, :64].astype(np.float32)).mean(axis=1)
    return bool(sizes.any() and np.median(sizes[sizes > 0]) > _UNEVEN * sizes[sizes > 0].min())


def early_convolutions(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """The first few of a deep network. In a picture's flat parts their errors agree, and so add up."""
    convolutions = [node for node in nodes if node.op_type in {"BlockConv", "Conv"}]
    return convolutions[:_MOST_EARLY] if len(convolutions) >= _DEEP else []


def why_exposed(node: ir.Node, main: ir.Graph, weight_of: WeightOf) -> str | None:
    """Why a layer's activations should stay in float, if they should. `main` is the model's outermost graph."""
    if _is_magnified(node.outputs[0], weight_of):
        return "a logarithm, a root or a division reads its result"
    x = operand(node, 0)
    if x is None or not _is_raw(x, main) or (weight := weight_of(node)) is None:
        return None
    is_product = kind(node) in {"Gemm", "MatMul", *_RECURRENT}
    if not is_product and weight.ndim == 4 and weight.shape[1] * attribute(node, "group", 1) in {3, 4}:
        return None  # A picture has 8 bits to begin with.
    depth = len(weight) if is_product else math.prod(weight.shape[1:])
    # A recurrence is a layer that follows the product of its own inputs.
    is_inner = kind(node) in _RECURRENT or _feeds_a_layer(node.outputs[0])
    is_cheap = weight.size <= _CHEAP_WEIGHTS and (depth < _FEW_INPUTS or is_inner)
    return "it reads the model's raw input" if is_cheap or (is_product and _has_uneven_inputs(weight)) else None
