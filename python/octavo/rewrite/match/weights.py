"""Reads constants that stand for quantized weights, however they are dequantized."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import MIN_ACTIVATION_BLOCK, BlockMatrix
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.annotations import Annotation
from octavo.graph.queries import INT8, UINT8, attribute, both_orders, constant, is_constant, operand, producer, source
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.shapes.dims import dims_of, fixed_dims

_WIDTHS = {INT8: np.int8, UINT8: np.uint8, ir.DataType.INT4: np.int8, ir.DataType.UINT4: np.uint8}
_ALONG_THE_SUM = Reason("the weight's scales vary along the axis that is summed", Remedy.REQUANTIZE, is_hazard=True)
_NOT_FINITE = Reason("a weight scale is not finite", Remedy.RECALIBRATE, is_hazard=True)
_NOT_CONSTANT = Reason("the weight, its scale or its zero point is not constant", Remedy.STORE_CONSTANTS)
COULD_OVERFLOW = Reason("a sum could overflow 32 bits", Remedy.SPLIT_SUM, is_hazard=True)

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Weight:
    """Stands for (codes - zero) * scale. Those two broadcast against the codes, but for an axis that has blocks."""

    codes: Array  # int8 or uint8, also for fewer bits
    scale: Array
    zero: Array
    bits: int = 8
    block: int = 0
    block_axis: int = 0
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def derive(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, computed once for all the layers that share this weight."""
        key = (function, *arguments)
        if key not in self._derived:
            self._derived[key] = function(self, *arguments)
        result: T = self._derived[key]
        return result

    def transposed(self, perm: Sequence[int] | None = None) -> "Weight":
        return self.derive(_transposed, tuple(range(self.codes.ndim)[::-1] if perm is None else perm))

    def floats(self) -> Array:
        scale, zero = self.scale, self.zero
        if self.block:
            blocks = np.arange(self.codes.shape[self.block_axis]) // self.block
            scale, zero = (x.take(blocks, self.block_axis, mode="clip") for x in (scale, zero))
        with np.errstate(all="ignore"):
            return np.asarray((self.codes.astype(np.float32) - zero.astype(np.float32)) * scale)

    def matrix(self) -> Int8Matrix | Reason:
        """The last axis becomes the columns, and the others the depth."""
        return self.derive(_matrix)

    def block_matrix(self) -> BlockMatrix | Reason:
        return self.derive(_block_matrix)

    def stack(self) -> list["Weight"]:
        """The matrices that its last two axes hold, in order. Blocks must run along one of those axes."""
        return self.derive(_stack)


# The weight that a value stands for, once it has been read.
WEIGHT = Annotation[ir.Value, Weight | Reason | None]("weight", None, holds_weights=True)
# The weights that have been made of a constant's codes, by their scales and zero points.
_MADE_OF = Annotation[ir.Value, dict[Hashable, Weight | Reason] | None]("its weights", None, holds_weights=True)


def made_once(codes: ir.Value, key: Hashable, make: Callable[[], Weight | Reason]) -> Weight | Reason:
    """For layers that each name the same codes, with parameters that `key` stands for."""
    made = _MADE_OF[codes] = _MADE_OF[codes] or {}
    if key not in made:
        made[key] = make()
    return made[key]


def _transposed(weight: Weight, perm: tuple[int, ...]) -> Weight:
    codes, scale, zero = (array.transpose(perm) for array in (weight.codes, weight.scale, weight.zero))
    return replace(weight, codes=codes, scale=scale, zero=zero, block_axis=perm.index(weight.block_axis) if perm else 0)


def _stack(weight: Weight) -> list[Weight]:
    leading = weight.codes.shape[:-2]
    scale, zero = (np.broadcast_to(x, (*leading, *x.shape[-2:])) for x in (weight.scale, weight.zero))
    block_axis = weight.block_axis - len(leading)
    return [
        Weight(weight.codes[at], scale[at], zero[at], weight.bits, weight.block, block_axis)
        for at in np.ndindex(leading)
    ]


def _flat(weight: Weight) -> list[Array]:
    return [x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (weight.codes, weight.scale, weight.zero)]


def _matrix(weight: Weight) -> Int8Matrix | Reason:
    codes, scale, zero = _flat(weight)
    if weight.block or len(scale) != 1 or len(zero) != 1:
        return _ALONG_THE_SUM
    if not np.isfinite(scale).all():
        return _NOT_FINITE
    matrix = Int8Matrix.of(codes, scale, zero)
    return COULD_OVERFLOW if matrix.can_overflow() else matrix


def _block_matrix(weight: Weight) -> BlockMatrix | Reason:
    codes, scale, zero = _flat(weight)
    if weight.block and (weight.block_axis != 0 or weight.codes.ndim != 2 or weight.block % MIN_ACTIVATION_BLOCK):
        text = f"the weight's blocks do not run along the sum in multiples of {MIN_ACTIVATION_BLOCK}"
        return Reason(text, Remedy.REQUANTIZE_BLOCKS, is_hazard=True)
    if not weight.block and (len(scale) != 1 or len(zero) != 1):
        return _ALONG_THE_SUM
    return BlockMatrix.of(codes, scale, zero, weight.bits, weight.block) if np.isfinite(scale).all() else _NOT_FINITE


def _codes_of(value: ir.Value | None) -> Array | Reason:
    array = constant(value, keep=True)
    if value is None or array is None:
        return _NOT_CONSTANT
    if value.dtype is None or value.dtype not in _WIDTHS:
        name = value.dtype.name.lower() if value.dtype else "untyped"
        return Reason(f"the weight is {name}, not of 4 or 8 bits", Remedy.REQUANTIZE, is_hazard=True)
    return array.astype(_WIDTHS[value.dtype], copy=False)


def make_weight(
    codes: ir.Value | None, scale: Array | None, zero: ir.Value | None, axis: int, block: int = 0
) -> Weight | Reason:
    if codes is None or scale is None:
        return _NOT_CONSTANT
    key = (scale.shape, scale.dtype, scale.tobytes(), zero, axis, block)
    return made_once(codes, key, lambda: _make_weight(codes, scale, zero, axis, block))


def _make_weight(
    codes_value: ir.Value, scale: Array, zero_value: ir.Value | None, axis: int, block: int
) -> Weight | Reason:
    codes, zero = _codes_of(codes_value), np.zeros(1, np.int32) if zero_value is None else _codes_of(zero_value)
    if isinstance(codes, Reason):
        return codes
    if isinstance(zero, Reason):
        return zero
    assert codes_value.dtype is not None
    has_axis, parameters = -codes.ndim <= axis < codes.ndim, []
    for parameter in scale.astype(np.float32, copy=False), zero:
        shape = list(codes.shape) if block else [1] * codes.ndim
        if has_axis:
            shape[axis] = -(-codes.shape[axis] // max(block, 1))
        if parameter.size != 1 and (parameter.size != math.prod(shape) or (block and list(parameter.shape) != shape)):
            text = "the weight's scales are not one for the tensor, for each channel or for each block"
            return Reason(text, Remedy.REQUANTIZE, is_hazard=True)
        parameters.append(parameter.reshape([1] * codes.ndim if parameter.size == 1 else shape))
    blocks = (block, axis % codes.ndim) if block > 0 and has_axis else (0, 0)
    return Weight(codes, parameters[0], parameters[1], codes_value.dtype.bitwidth, *blocks)


def _read_arithmetic(product: ir.Node) -> Weight | None:
    """Mul(Cast(codes), scale), perhaps with a Sub of whole numbers between."""
    for values, scale_value in both_orders(product):
        shift = producer(values, "Sub")
        cast = producer(source(shift) if shift else values, "Cast")
        scale, zero = constant(scale_value), constant(shift.inputs[1]) if shift else np.zeros(1)
        codes = None if cast is None or not is_constant(source(cast)) else _codes_of(source(cast))
        if (
            cast is None
            or scale is None
            or zero is None
            or not isinstance(codes, np.ndarray)
            or scale.dtype.kind != "f"
        ):
            continue
        dtype = source(cast).dtype
        if (
            dtype
            and dims_of(product.outputs[0]) == codes.shape
            and np.array_equal(zero, np.rint(zero).clip(int(dtype.min), int(dtype.max)))
        ):
            scale, zero = (x.reshape((1,) * (codes.ndim - x.ndim) + x.shape) for x in (scale, zero))
            return Weight(codes, scale.astype(np.float32), zero.astype(np.int32), dtype.bitwidth)
    return None


def _reshaped(weight: Weight, shape: tuple[int, ...]) -> Weight | None:
    """A Reshape that keeps each scale with its codes: of one grid, or of [rows, blocks, block] to a matrix."""
    old, codes = weight.codes.shape, weight.codes.reshape(shape)
    if weight.scale.size == weight.zero.size == 1 and not weight.block:
        return Weight(
            codes, weight.scale.reshape([1] * len(shape)), weight.zero.reshape([1] * len(shape)), bits=weight.bits
        )
    for axis in (0, 1) if len(old) == 3 and len(shape) == 2 and not weight.block else ():
        if shape[1 - axis] == old[2 - 2 * axis] and weight.scale.shape[axis + 1] == weight.zero.shape[axis + 1] == 1:
            return Weight(
                codes, weight.scale.squeeze(axis + 1), weight.zero.squeeze(axis + 1), weight.bits, old[axis + 1], axis
            )
    return None


def read_weight(value: ir.Value, depth: int = 4) -> Weight | Reason | None:
    """None unless the value is a dequantized constant, which up to `depth` nodes may have rearranged."""
    if WEIGHT[value] is None:
        WEIGHT[value] = _read_weight(value, depth)
    return WEIGHT[value]


def _read_weight(value: ir.Value, depth: int) -> Weight | Reason | None:
    if node := producer(value, "Transpose", "Reshape"):
        weight = read_weight(source(node), depth - 1) if depth else None
        if not isinstance(weight, Weight):
            return weight
        if node.op_type == "Transpose":
            return weight.transposed(attribute(node, "perm"))
        shape = fixed_dims(value)
        return weight.derive(_reshaped, shape) if shape is not None and math.prod(shape) == weight.codes.size else None
    if node := producer(value, "Mul"):
        return _read_arithmetic(node)
    node = producer(value, "DequantizeLinear")
    if node is None or not is_constant(node.inputs[0]):
        return None
    return make_weight(
        node.inputs[0],
        constant(node.inputs[1]),
        operand(node, 2),
        attribute(node, "axis", 1),
        attribute(node, "block_size", 0),
    )
