"""The QOperator dialect becomes the Q/DQ form: each operator is, by definition, its float twin between quantizers."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Operand
from octavo.graph.queries import FLOAT, MICROSOFT, attribute, constant, is_constant, operand
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.shapes.dims import describe, dims_of, is_on_last_axis
from octavo.rewrite.dialects.spelling import Speller, Spelling
from octavo.rewrite.match.quantized import Codes, Grid, make_grid
from octavo.rewrite.match.weights import Weight, make_weight

_PRODUCTS = ("Conv", "MatMul", "Gemm")
_ONE_INPUT = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax")


def _grid_at(node: ir.Node, index: int, dtype: ir.DataType | None) -> Grid | Reason:
    """Of the scale at this index, and the zero point after it."""
    scale, zero = operand(node, index), operand(node, index + 1)
    if scale is not None and scale.dtype != FLOAT:
        return Reason("its scales are not float32", Remedy.EXPORT_FLOAT32)
    return make_grid(scale, zero, dtype if zero is None else zero.dtype)


def _activations(node: ir.Node, twin: str, has_weight: bool) -> list[Codes] | Reason:
    """Each is three inputs: its codes, its scale and its zero point."""
    starts = range(2, len(node.inputs), 3) if twin == "Concat" else [0] if twin in _ONE_INPUT or has_weight else [0, 3]
    found = []
    for start in starts:
        codes, zero = operand(node, start), operand(node, start + 2)
        if codes is None:
            return Reason("it lacks an input", Remedy.FIX_MODEL)
        if codes.type is None and zero is not None:
            describe(codes, zero.dtype, dims_of(codes))
        if isinstance(grid := _grid_at(node, start + 1, codes.dtype), Reason):
            return grid
        found.append(Codes(codes, grid))
    return found


def _twin_of(speller: Speller, twin: str, floats: list[Operand]) -> ir.Value:
    attributes: dict[str, Any] = dict(speller.node.attributes)
    attributes.pop("channels_last", None)
    if twin == "ReduceMean" and "axes" in attributes:
        floats = [*floats, np.array(attributes.pop("axes").value, np.int64)]
    if twin == "Softmax":
        attributes = {"axis": attribute(speller.node, "axis", -1) if attribute(speller.node, "opset", 1) >= 13 else -1}
    return speller.named(speller.temporary.node(twin, *floats, **attributes))


def _spell(speller: Speller) -> Spelling:
    node = speller.node
    twin = "Gemm" if node.op_type == "QGemm" else node.op_type.removeprefix("QLinear")
    if attribute(node, "channels_last", 0):
        return Reason("onnxruntime has already given it its own layout", Remedy.EXPORT_UNFUSED)
    if twin == "Softmax" and attribute(node, "opset", 1) < 13 and not is_on_last_axis(node, 1):
        return None
    if twin == "AveragePool" and attribute(node, "ceil_mode", 0) and attribute(node, "count_include_pad", 0):
        return None  # Unlike AveragePool, it also counts the part of a window that lies beyond the padding.
    has_weight = twin == "Conv" or (twin in _PRODUCTS and is_constant(operand(node, 3)))
    activations = _activations(node, twin, has_weight)
    if isinstance(activations, Reason):
        return activations
    at = {"Concat": 0, "Gemm": 7}.get(twin, 3 if twin in _ONE_INPUT else 6)
    zero = operand(node, at + 1)
    dtype = activations[0].value.dtype if zero is None else zero.dtype
    target = None if twin == "Gemm" and operand(node, at) is None else _grid_at(node, at, dtype)
    if isinstance(target, Reason):
        return target
    if twin == "Softmax" and target is not None:
        # onnxruntime multiplies by the whole part of the scale's reciprocal.
        if not (levels := int(np.float32(1) / np.float32(target.scale))):
            return None
        target = replace(target, scale=float(np.float32(1 / levels)))
    axis = 0 if twin == "Conv" or attribute(node, "transB", 0) else -1
    weight = make_weight(operand(node, 3), constant(operand(node, 4)), operand(node, 5), axis) if has_weight else None
    if isinstance(weight, Reason):
        return weight
    bias = operand(node, 8) if twin == "Conv" else operand(node, 6) if twin == "Gemm" else None
    sums = constant(bias)
    if bias is not None and (sums is None or weight is None):
        return Reason("its bias or its weight is not constant", Remedy.STORE_CONSTANTS)

    # A product must read the codes themselves. Other twins may be fused in float, and keep these nodes.
    build = speller.temporary if twin in _PRODUCTS else speller.build
    floats: list[Operand] = [
        build.op("DequantizeLinear", codes.value, *codes.grid.operands(codes.value.dtype)) for codes in activations
    ]
    if isinstance(weight, Weight):
        floats.append(speller.dequantized(weight, axis))
        if sums is not None:
            unit = weight.scale.reshape(-1).astype(np.float64) * activations[0].grid.scale
            floats.append((sums * (unit * attribute(node, "alpha", 1.0))).astype(np.float32))
    y = _twin_of(speller, twin, floats)
    return {node.outputs[0]: y if target is None else speller.build.op("QuantizeLinear", y, *target.operands(dtype))}


EXPANSIONS = dict.fromkeys(
    (
        "QLinearConv",
        "QLinearMatMul",
        f"{MICROSOFT}.QGemm",
        *(f"{MICROSOFT}.QLinear{twin}" for twin in ("Add", "Concat", "Conv", "Mul", *_ONE_INPUT)),
    ),
    _spell,
)
