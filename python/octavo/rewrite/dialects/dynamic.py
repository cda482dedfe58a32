"""Dynamic quantization, as onnxruntime's quantizer and its optimizer write it, becomes the Q/DQ form.

Cast(MatMulInteger(codes, weight, zero, weight_zero)) * scale * weight_scale
    becomes  MatMul(DequantizeLinear(codes, scale, zero), DequantizeLinear(weight, weight_scale, weight_zero))
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import (
    FLOAT,
    MICROSOFT,
    attribute,
    constant,
    kind,
    operand,
    other_operand,
    producer,
    sole_consumer,
    source,
)
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.rounding_marks import copy_mark
from octavo.graph.shapes.dims import fixed_dims, rank_of
from octavo.rewrite.dialects.spelling import Speller, Spelling
from octavo.rewrite.match.quantized import make_grid
from octavo.rewrite.match.weights import make_weight

_MOST_FACTORS = 4  # In a row. Quantizers write one or two.
_NOT_ONLY_SCALED = Reason("its integer sums are used for more than scaling them to float", Remedy.REQUANTIZE)
NOT_DYNAMIC = Reason("its input does not come from a DynamicQuantizeLinear", Remedy.EXPORT_UNFUSED)


def _quantizer_of(codes: ir.Value, zero: ir.Value | None) -> ir.Node | None:
    quantizer = producer(codes, "DynamicQuantizeLinear")
    return (
        quantizer if quantizer is not None and (codes, zero) == (quantizer.outputs[0], quantizer.outputs[2]) else None
    )


def _factors(value: ir.Value, scale: ir.Value | None, depth: int = _MOST_FACTORS) -> tuple[int, Array] | None:
    """A product of constants and `scale`: how often the scale occurs, and the rest."""
    if value is scale:
        return 1, np.ones((), np.float32)
    if (array := constant(value)) is not None:
        return 0, array
    if (node := producer(value, "Mul")) is None or depth == 0:
        return None
    a, b = (_factors(source(node, i), scale, depth - 1) for i in range(2))
    return None if a is None or b is None else (a[0] + b[0], a[1] * b[1])


def _read_scaling(sums: ir.Value, scale: ir.Value | None, channel_axis: int) -> tuple[ir.Node, Array] | None:
    """Follows integer sums until they are scaled. Returns the last node, and the factor of each output channel."""
    cast = sole_consumer(sums, "Cast")
    if cast is None or attribute(cast, "to") != FLOAT:
        return None
    value, power, factor = cast.outputs[0], 0, np.ones((), np.float32)
    found = (cast, factor) if scale is None else None
    while (node := sole_consumer(value, "Mul")) and (more := _factors(other_operand(node, value), scale)):
        shape = more[1].shape
        along_channels = all(size == 1 for axis, size in enumerate(shape, -len(shape)) if axis != channel_axis)
        if not along_channels or len(shape) > (rank_of(sums) or 1) or len({1, factor.size, more[1].size}) > 2:
            break
        value, power, factor = node.outputs[0], power + more[0], factor * more[1].reshape(-1)
        if power == (scale is not None):
            found = node, factor
    return found


def _read_bias(addend: ir.Value, scale: ir.Value | None, factor: Array, strict: bool) -> Array | None:
    """An integer bias in the units of the scaled result.

    Under a dynamic scale it is a float bias that is divided by the scale and rounded on every run. We use it unrounded.
    """
    if scale is None:
        array = constant(addend)
        # Beyond this, float32 would round it, and the sum that it joins might wrap.
        return (
            array.astype(np.float32)
            if array is not None and np.abs(array, dtype=np.float64).max(initial=0) <= 2**24
            else None
        )
    reshape = producer(addend, "Reshape")
    cast = producer(source(reshape) if reshape else addend, "Cast")
    rounding = cast and producer(source(cast), "Floor", "Round")
    division = rounding and producer(source(rounding), "Div")
    if strict or division is None:
        return None
    bias, divisor, shape = constant(source(division)), _factors(source(division, 1), scale), fixed_dims(addend)
    if bias is None or divisor is None or shape is None:
        return None
    if divisor[0] != 1 or bias.ndim != 1 or divisor[1].ndim > 1 or not np.array_equal(divisor[1].reshape(-1), factor):
        return None
    return bias.reshape(shape) if bias.size == math.prod(shape) else None


def spell_integer_product(speller: Speller) -> Spelling:
    """MatMulInteger and ConvInteger. Codes with a constant zero point count as having the scale 1."""
    node, editor = speller.node, speller.editor
    x, zero, is_conv = source(node), operand(node, 2), kind(node) == "ConvInteger"
    quantizer = _quantizer_of(x, zero)
    grid = None if quantizer else make_grid(editor.constant(np.float32(1)), zero, x.dtype)
    if isinstance(grid, Reason):
        return grid
    channel_axis = 1 - (rank_of(node.inputs[1]) or 0) if is_conv else -1
    sums, x_scale = node.outputs[0], quantizer.outputs[1] if quantizer else None
    addition = sole_consumer(sums, "Add")
    scaling = _read_scaling(addition.outputs[0] if addition else sums, x_scale, channel_axis)
    if scaling is None:
        return _NOT_ONLY_SCALED
    last, scale = scaling
    bias = _read_bias(other_operand(addition, sums), x_scale, scale, editor.strict) if addition else None
    if addition and bias is None:
        return _NOT_ONLY_SCALED
    axis = 0 if is_conv else -1
    weight = make_weight(node.inputs[1], scale, operand(node, 3), axis)
    if isinstance(weight, Reason):
        return weight

    speller.move_before(last)
    codes = quantizer.outputs if quantizer else (x, *grid.operands(x.dtype)) if grid else ()
    left, right = speller.temporary.op("DequantizeLinear", *codes), speller.dequantized(weight, axis)
    attributes: dict[str, Any] = dict(node.attributes)
    product = speller.temporary.node("Conv" if is_conv else "MatMul", left, right, **attributes)
    result = speller.named(copy_mark(node, product))
    if bias is not None:
        addend = bias if quantizer else bias * scale.reshape(-1, *[1] * (-1 - channel_axis))
        result = speller.build.op("Add", result, addend)
    return {last.outputs[0]: result}


def _spell_fused_product(speller: Speller) -> Spelling:
    """DynamicQuantizeMatMul, and MatMulIntegerToFloat behind a DynamicQuantizeLinear."""
    node, temporary = speller.node, speller.temporary
    x, codes, rest = source(node), source(node, 1), [operand(node, i) for i in range(2, 7)]
    quantizer = None
    if node.op_type == "DynamicQuantizeMatMul":
        scale, zero, bias = rest[:3]
    else:
        x_scale, scale, x_zero, zero, bias = rest
        quantizer = _quantizer_of(x, x_zero)
        if quantizer is not None and scale is quantizer.outputs[1]:
            x_scale, scale = scale, x_scale
        if quantizer is None or x_scale is not quantizer.outputs[1]:
            return NOT_DYNAMIC
    weight = make_weight(codes, constant(scale), zero, axis=-1)
    if isinstance(weight, Reason):
        return weight
    quantizer = quantizer or temporary.node("DynamicQuantizeLinear", x, outputs=3)
    left, right = temporary.op("DequantizeLinear", *quantizer.outputs), speller.dequantized(weight, -1)
    product = speller.named(temporary.node("MatMul", left, right))
    return {node.outputs[0]: product if bias is None else speller.build.op("Add", product, bias)}


EXPANSIONS = {f"{MICROSOFT}.{name}": _spell_fused_product for name in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat")}
