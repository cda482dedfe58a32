"""Finds the nodes that have weights, and says why some of them cannot be quantized."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.heavy_nodes import is_heavy
from octavo.graph.queries import FLOAT, attribute, constant, is_constant, kind, operand, present, producer, source
from octavo.graph.recurrent import read_cell
from octavo.graph.shapes.evaluate import MOVERS

OP_TYPES = ("Conv", "ConvTranspose", "Gather", "Gemm", "GRU", "LSTM", "MatMul")

# A smaller table, such as one of positions, saves too little to be worth its error.
_LEAST_TABLE_SIZE = 2**18
_RECURRENT = {"GRU", "LSTM"}
_FEWEST_UNITS = 32
_FARTHEST_CONSTANT = 8  # Nodes between a weight and its layer.


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    node: ir.Node
    weight: Array  # [K, N] for a product, [rows, width] for a table, and as stored for a convolution.
    identity: tuple[object, ...]  # Equal for the layers that can share one quantized weight.
    # The leading axes of a stack of matrices, or a recurrent layer's directions. In `weight` they lie side by side.
    stack: tuple[int, ...] = ()
    # A recurrent layer has two products. `weight` multiplies its input, and this second layer multiplies its state.
    state: "Layer | None" = None

    @property
    def is_table(self) -> bool:
        return self.node.op_type == "Gather"

    @property
    def is_product(self) -> bool:
        return self.node.op_type in {"Gemm", "MatMul"}

    @property
    def is_recurrent(self) -> bool:
        return self.node.op_type in _RECURRENT

    @property
    def is_transposed(self) -> bool:
        return self.node.op_type == "ConvTranspose"

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type in {"Conv", "ConvTranspose"}

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def is_depthwise(self) -> bool:
        return self.node.op_type == "Conv" and self.groups > 1 and self.weight.shape[1] == 1

    @property
    def is_pointwise(self) -> bool:
        """Whether it is a product for each pixel."""
        sizes = self.groups, *self.weight.shape[2:], *attribute(self.node, "strides", ())
        return self.node.op_type == "Conv" and set(sizes) == {1} and not any(attribute(self.node, "pads", ()))

    @property
    def channels(self) -> int:
        """The number of its input's channels."""
        return int(self.weight.shape[1] * self.groups if self.node.op_type == "Conv" else self.weight.shape[0])

    @property
    def scale_axis(self) -> int:
        """The axis of the weight along which its scales run."""
        return int(self.is_product or self.is_recurrent or self.is_transposed)

    def scaled(self, factors: Array | None) -> Array:
        """The weight, with the part that each input channel meets multiplied by that channel's factor."""
        weight = self.weight
        if factors is None:
            return weight
        if self.node.op_type != "Conv":
            return np.asarray(weight * factors.reshape(-1, *[1] * (weight.ndim - 1)))
        grouped = weight.reshape(self.groups, -1, weight.shape[1], math.prod(weight.shape[2:]))
        return np.asarray(grouped * factors.reshape(self.groups, 1, -1, 1)).reshape(weight.shape)

    def as_stored(self, array: Array) -> Array:
        """A weight of this layer's shape, or its scales, with the axes that the node takes."""
        if not self.stack:
            return array
        return np.moveaxis(array.reshape(len(array), *self.stack, -1), 0, -1 if self.is_recurrent else -2)

    def matrices(self, weight: Array) -> Array:
        """A weight of this layer's shape, as [groups, depth, columns]. The depth runs over channels, then taps."""
        if self.node.op_type == "Conv":
            return weight.reshape(self.groups, len(weight) // self.groups, -1).transpose(0, 2, 1)
        return weight.reshape(self.groups, len(weight) // self.groups, -1)


@dataclass(frozen=True)
class Survey:
    layers: list[Layer] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # For each other node with weights, why it stays in float.


def _stored(value: ir.Value | None) -> tuple[ir.Value, Array] | None:
    """Looks through the nodes with which exporters tie weights, shape them, or store them in half the size."""
    path = []
    while (node := producer(value, "Cast", "Identity", "Reshape", "Transpose")) is not None:
        path.append(node)
        value = operand(node, 0)
    if value is None or (array := constant(value)) is None:
        return None
    try:
        for node in reversed(path):
            if node.op_type == "Transpose":
                array = array.transpose(attribute(node, "perm"))
            elif node.op_type == "Cast":
                array = array.astype(ir.DataType(attribute(node, "to")).numpy())
            elif node.op_type == "Reshape":
                if (shape := constant(operand(node, 1))) is None or not shape.all():
                    return None
                array = array.reshape(shape)
    except (TypeError, ValueError):  # The node is not valid.
        return None
    return value, array


def _rearranged(value: ir.Value | None, depth: int = _FARTHEST_CONSTANT) -> Array | None:
    """Exporters bring a recurrent layer's gates into ONNX's order with Slice and Concat."""
    if (found := _stored(value)) is not None:
        return found[1]
    node = producer(value, *MOVERS)
    if node is None or not depth:
        return None
    inputs = [_rearranged(x, depth - 1) for x in present(node.inputs)]
    is_readable = kind(node) == "Concat" or all(map(is_constant, present(node.inputs[1:])))
    if not is_readable or any(x is None for x in inputs):
        return None
    try:
        return np.asarray(MOVERS[kind(node)](node, *inputs))
    except (IndexError, ValueError):
        return None


def _follows_from_constants(value: ir.Value | None, depth: int = _FARTHEST_CONSTANT) -> bool:
    maker = None if value is None else value.producer()
    if maker is None or not depth:
        return is_constant(value)
    return all(_follows_from_constants(x, depth - 1) for x in present(maker.inputs))


def _side_by_side(stack: Array) -> Array:
    return np.moveaxis(stack, -2, 0).reshape(stack.shape[-2], -1)


def _read_recurrent(node: ir.Node) -> Layer | str | None:
    cell = read_cell(node)
    if isinstance(cell, str):
        return cell
    products = []
    for given in operand(node, 1), operand(node, 2):
        weight = _rearranged(given)
        if weight is None:
            is_quantized = producer(given, "DequantizeLinear", "Mul")
            return None if is_quantized else "its weights are not stored as constants"
        if weight.dtype != np.float32 or weight.shape[:-1] != (cell.directions, cell.gates * cell.units):
            return "its weights are not float32, or do not fit its attributes"
        if not weight.size or not np.isfinite(weight).all():
            return "its weight is empty or not finite"
        matrix = _side_by_side(weight.transpose(0, 2, 1))
        products.append(Layer(node.name or "", node, matrix, (given, "recurrent"), (cell.directions,)))
    if cell.units < _FEWEST_UNITS:
        return f"it has fewer than {_FEWEST_UNITS} units, and would gain too little"
    return replace(products[0], state=products[1])


def _read(node: ir.Node) -> Layer | str | None:
    """The node as a layer, or the reason why it cannot be quantized. None if it has no weight worth mentioning."""
    name = kind(node)
    if name in _RECURRENT:
        return _read_recurrent(node)
    if name not in OP_TYPES:
        weights = (x.const_value for x in present(node.inputs) if is_constant(x))
        has_weight = is_heavy(node) and any(x and x.dtype == FLOAT and len(x.shape) > 1 for x in weights)
        return f"{node.op_type} is not quantized" if has_weight else None
    given = operand(node, 0 if name == "Gather" else 1)
    if (found := _stored(given)) is None:
        if name == "Gather" or producer(given, "DequantizeLinear"):
            return None
        if _follows_from_constants(given):
            return "its weight is computed, and not stored"
        if name.startswith("Conv"):
            return "its weight is not constant"
        return "its weight is its first input" if _stored(operand(node, 0)) else None
    value, weight = found
    if name == "Gather" and (
        weight.dtype != np.float32
        or weight.ndim != 2
        or attribute(node, "axis", 0) not in {0, -2}
        or weight.size < _LEAST_TABLE_SIZE
    ):
        return None
    if weight.dtype != np.float32:
        return f"its weight is {weight.dtype}"
    is_stack = name == "MatMul" and weight.ndim > 2
    if not weight.size or (weight.ndim < 3 if name.startswith("Conv") else weight.ndim != 2 and not is_stack):
        return "its weight is not a matrix"
    if name.startswith("Conv") and weight.ndim - 2 > (most := 3 if name == "Conv" else 2):
        return f"it has more than {most} spatial axes"
    if len(weight) % max(attribute(node, "group", 1), 1) or attribute(node, "group", 1) < 1:
        return "its weight does not fit its groups"
    if not np.isfinite(weight).all():
        return "its weight is not finite"
    if is_stack:
        return Layer(node.name or "", node, _side_by_side(weight), (given, "stack"), weight.shape[:-2])
    weight = weight.T if attribute(node, "transB") else weight
    return Layer(
        node.name or "", node, weight, (value, weight.shape, weight.strides, name in {"Gemm", "MatMul"} or name)
    )


def survey(model: ir.Model) -> Survey:
    result = Survey()
    for node in model.graph.all_nodes():
        if isinstance(found := _read(node), Layer):
            result.layers.append(found)
        elif found:
            result.skipped[node.name or ""] = found
    return result


def by_input(layers: list[Layer]) -> list[list[Layer]]:
    """Groups the layers that read one tensor along the same axis, and so can share its rounding."""
    readers: dict[tuple[object, ...], list[Layer]] = {}
    for layer in layers:
        key = source(layer.node), layer.node.graph, layer.is_convolution, attribute(layer.node, "transA", 0)
        readers.setdefault(key, []).append(layer)
    return list(readers.values())
