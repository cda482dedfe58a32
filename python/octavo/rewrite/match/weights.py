"""Reads constants that stand for quantized weights, however they are dequantized."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import STEPS, BlockMatrix
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.queries import INT8, UINT8, attribute, both_orders, constant, is_constant, operand, producer, source
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.match.quantized import Refusal

_WIDTHS = {INT8: np.int8, UINT8: np.uint8, ir.DataType.INT4: np.int8, ir.DataType.UINT4: np.uint8}
_ALONG_THE_SUM = Refusal(
    "the weight's scales vary along the axis that is summed; quantize it for each output channel", True
)
_NOT_FINITE = Refusal("a weight scale is not finite", True)


@dataclass(frozen=True)
class Weight:
    """Stands for (codes - zero) * scale. Those two broadcast against the codes, but for an axis that has blocks."""

    codes: Array  # int8 or uint8, also for fewer bits
    scale: Array
    zero: Array
    bits: int = 8
    block: int = 0
    block_axis: int = 0

    def transposed(self, perm: list[int] | None = None) -> Self:
        perm = list(range(self.codes.ndim)[::-1] if perm is None else perm)
        codes, scale, zero = (array.transpose(perm) for array in (self.codes, self.scale, self.zero))
        return replace(self, codes=codes, scale=scale, zero=zero, block_axis=perm.index(self.block_axis) if perm else 0)

    def _flat(self) -> list[Array]:
        """The last axis becomes the columns, and the others the depth."""
        return [x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (self.codes, self.scale, self.zero)]

    def matrix(self) -> Int8Matrix | Refusal:
        codes, scale, zero = self._flat()
        if self.block or len(scale) != 1 or len(zero) != 1:
            return _ALONG_THE_SUM
        if not np.isfinite(scale).all():
            return _NOT_FINITE
        matrix = Int8Matrix.of(codes, scale, zero)
        return Refusal("a sum could overflow 32 bits", True) if matrix.can_overflow() else matrix

    def block_matrix(self) -> BlockMatrix | Refusal:
        codes, scale, zero = self._flat()
        if self.block and (self.block_axis != 0 or self.codes.ndim != 2 or self.block % min(STEPS)):
            return Refusal(f"the weight's blocks do not run along the sum in multiples of {min(STEPS)}", True)
        if not self.block and (len(scale) != 1 or len(zero) != 1):
            return _ALONG_THE_SUM
        return BlockMatrix.of(codes, scale, zero, self.bits, self.block) if np.isfinite(scale).all() else _NOT_FINITE


def _codes_of(value: ir.Value | None) -> Array | Refusal:
    array = constant(value)
    if value is None or array is None:
        return Refusal("the weight, its scale or its zero point is not constant")
    if value.dtype is None or value.dtype not in _WIDTHS:
        return Refusal(
            f"the weight is {value.dtype.name.lower() if value.dtype else 'untyped'}, not of 4 or 8 bits", True
        )
    return array.astype(_WIDTHS[value.dtype], copy=False)


def make_weight(
    codes_value: ir.Value | None, scale: Array | None, zero_value: ir.Value | None, axis: int, block: int = 0
) -> Weight | Refusal:
    codes, zero = _codes_of(codes_value), np.zeros(1, np.int32) if zero_value is None else _codes_of(zero_value)
    if isinstance(codes, Refusal) or isinstance(zero, Refusal) or scale is None:
        return next((x for x in (codes, zero) if isinstance(x, Refusal)), Refusal("the weight's scale is not constant"))
    assert codes_value is not None and codes_value.dtype is not None
    has_axis, parameters = -codes.ndim <= axis < codes.ndim, []
    for parameter in scale.astype(np.float32, copy=False), zero:
        shape = list(codes.shape) if block else [1] * codes.ndim
        if has_axis:
            shape[axis] = -(-codes.shape[axis] // max(block, 1))
        if parameter.size != 1 and (parameter.size != math.prod(shape) or (block and list(parameter.shape) != shape)):
            return Refusal("the weight's scales are not one for the tensor, for each channel or for each block", True)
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


def read_weight(value: ir.Value, depth: int = 4) -> Weight | Refusal | None:
    """None unless the value is a dequantized constant, which up to `depth` nodes may have rearranged."""
    if node := producer(value, "Transpose", "Reshape"):
        weight = read_weight(source(node), depth - 1) if depth else None
        if not isinstance(weight, Weight):
            return weight
        if node.op_type == "Transpose":
            return weight.transposed(attribute(node, "perm"))
        shape = tuple(size for size in dims_of(value) or () if isinstance(size, int))
        return _reshaped(weight, shape) if shape == dims_of(value) and math.prod(shape) == weight.codes.size else None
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
