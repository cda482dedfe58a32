"""Dynamic quantization, as onnxruntime's quantizer and its optimizer write it, becomes the Q/DQ form.

    Cast(MatMulInteger(codes, weight, zero, weight_zero)) * scale * weight_scale
        becomes  MatMul(DequantizeLinear(codes, scale, zero), DequantizeLinear(weight, weight_scale, weight_zero))

A node is only rewritten if the lowering will take it, since the float form would be slower than the original.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.editor import Builder, Editor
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
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.lower.conv import read_convolution
from octavo.rewrite.lower.product import product_matrix
from octavo.rewrite.match.quantized import Refusal, make_grid
from octavo.rewrite.match.weights import Weight, make_weight


def dequantized_weight(build: Builder, weight: Weight, axis: int) -> ir.Value:
    size = max(weight.scale.size, weight.zero.size)
    scale, zero = (np.broadcast_to(x.reshape(-1), size).copy() for x in (weight.scale, weight.zero))
    return build.op("DequantizeLinear", weight.codes, scale, zero.astype(weight.codes.dtype), axis=axis)


def matmul_weight(
    x: ir.Value | None, codes: ir.Value | None, scale: Array | None, zero: ir.Value | None
) -> Weight | Refusal:
    weight = make_weight(codes, scale, zero, axis=-1)
    if isinstance(weight, Weight) and weight.codes.ndim > max(2, rank_of(x) or 0):
        return Refusal("the weight has more axes than the input")
    matrix = product_matrix(weight) if isinstance(weight, Weight) else weight
    return matrix if isinstance(matrix, Refusal) else weight


def _quantizer_of(codes: ir.Value, zero: ir.Value | None) -> ir.Node | None:
    quantizer = producer(codes, "DynamicQuantizeLinear")
    return (
        quantizer if quantizer is not None and (codes, zero) == (quantizer.outputs[0], quantizer.outputs[2]) else None
    )


def _factors(value: ir.Value, scale: ir.Value | None) -> tuple[int, Array] | None:
    """A product of constants and `scale`: how often the scale occurs, and the rest."""
    if value is scale:
        return 1, np.ones((), np.float32)
    if (array := constant(value)) is not None:
        return 0, array
    if (node := producer(value, "Mul")) is None:
        return None
    a, b = _factors(source(node, 0), scale), _factors(source(node, 1), scale)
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
            array.astype(np.float32) if array is not None and np.abs(array, dtype=np.float64).max() <= 2**24 else None
        )
    reshape = producer(addend, "Reshape")
    cast = producer(source(reshape) if reshape else addend, "Cast")
    rounding = cast and producer(source(cast), "Floor", "Round")
    division = rounding and producer(source(rounding), "Div")
    if strict or division is None:
        return None
    bias, divisor, dims = constant(source(division)), _factors(source(division, 1), scale), dims_of(addend)
    shape = [size for size in dims or () if isinstance(size, int)]
    if bias is None or divisor is None or dims != tuple(shape):
        return None
    if divisor[0] != 1 or bias.ndim != 1 or divisor[1].ndim > 1 or not np.array_equal(divisor[1].reshape(-1), factor):
        return None
    return bias.reshape(shape) if bias.size == math.prod(shape) else None


def normalize_integer_product(editor: Editor, node: ir.Node) -> bool:
    """MatMulInteger and ConvInteger. Codes with a constant zero point count as having the scale 1."""
    if kind(node) not in {"MatMulInteger", "ConvInteger"}:
        return False
    x, zero, is_conv = source(node), operand(node, 2), kind(node) == "ConvInteger"
    quantizer = _quantizer_of(x, zero)
    grid = None if quantizer else make_grid(editor.constant(np.float32(1)), zero, x.dtype)
    if isinstance(grid, Refusal):
        return editor.refuse(node, grid.reason)
    channel_axis = 1 - (rank_of(node.inputs[1]) or 0) if is_conv else -1
    sums, x_scale = node.outputs[0], quantizer.outputs[1] if quantizer else None
    addition = sole_consumer(sums, "Add")
    scaling = _read_scaling(addition.outputs[0] if addition else sums, x_scale, channel_axis)
    if scaling is None:
        return editor.refuse(node, "its integer sums are used for more than scaling them to float")
    last, scale = scaling
    bias = _read_bias(other_operand(addition, sums), x_scale, scale, editor.strict) if addition else None
    if addition and bias is None:
        return editor.refuse(node, "its integer sums are used for more than scaling them to float")
    weight = (
        make_weight(node.inputs[1], scale, operand(node, 3), 0)
        if is_conv
        else matmul_weight(x, node.inputs[1], scale, operand(node, 3))
    )
    for found in weight, read_convolution(node, x, weight) if is_conv and isinstance(weight, Weight) else None:
        if isinstance(found, Refusal):
            return editor.refuse(node, found.reason)
    assert isinstance(weight, Weight)
    build = editor.before(last)
    left = build.op(
        "DequantizeLinear", *(quantizer.outputs if quantizer else (x, *grid.operands(x.dtype)) if grid else ())
    )
    attributes: dict[str, Any] = dict(node.attributes)
    product = build.node(
        "Conv" if is_conv else "MatMul", left, dequantized_weight(build, weight, 0 if is_conv else -1), **attributes
    )
    product.name = node.name or product.name
    result = product.outputs[0]
    if bias is not None:
        result = build.op("Add", result, bias if quantizer else bias * scale.reshape(-1, *[1] * (-1 - channel_axis)))
    editor.replace(last.outputs[0], result)
    return True


def expand_contrib_dynamic(editor: Editor, node: ir.Node) -> bool:
    """DynamicQuantizeMatMul, and MatMulIntegerToFloat behind a DynamicQuantizeLinear."""
    if node.domain != MICROSOFT or node.op_type not in {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}:
        return False
    x, codes, *rest = (operand(node, i) for i in range(7))
    quantizer = None
    if node.op_type == "DynamicQuantizeMatMul":
        scale, zero, bias = rest[:3]
    else:
        x_scale, scale, x_zero, zero, bias = rest
        quantizer = None if x is None else _quantizer_of(x, x_zero)
        if quantizer is not None and scale is quantizer.outputs[1]:
            x_scale, scale = scale, x_scale
        if quantizer is None or x_scale is not quantizer.outputs[1]:
            return editor.refuse(node, "its input does not come from a DynamicQuantizeLinear")
    weight = matmul_weight(x, codes, constant(scale), zero)
    if isinstance(weight, Refusal):
        return editor.refuse(node, weight.reason)
    if x is None or editor.model.opset_imports.get("", 11) < 11:
        return editor.refuse(node, "the model's opset is older than 11")
    build = editor.before(node)
    quantizer = quantizer or build.node("DynamicQuantizeLinear", x, outputs=3)
    product = build.node(
        "MatMul", build.op("DequantizeLinear", *quantizer.outputs), dequantized_weight(build, weight, -1)
    )
    product.name = node.name or product.name
    editor.replace(node.outputs[0], product.outputs[0] if bias is None else build.op("Add", product.outputs[0], bias))
    return True
