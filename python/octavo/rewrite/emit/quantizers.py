"""Nodes and inputs that quantize or dequantize."""

import numpy as np
import onnx_ir as ir

from octavo.graph.annotations import Annotation
from octavo.graph.editor import Builder, Editor, Operand, like
from octavo.graph.queries import FLOAT, INT8, UINT8, attribute, operand, producer, source
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.match.quantized import CODES, Codes, FedCodes, Grid, Quantized

# Octavo's twin of a DynamicQuantizeLinear, which all its readers share.
_TWIN = Annotation[ir.Node, ir.Node | None]("twin", None)


def code_inputs(build: Builder, codes: Quantized, name: str = "x") -> dict[str, Operand]:
    """An activation with its scale and zero point. One that is given in float, the operator quantizes row by row."""
    names = name, f"{name}_scale", f"{name}_zero"
    if isinstance(codes, Codes):
        return dict(zip(names, (codes.value, *codes.grid.operands(codes.value.dtype)), strict=True))
    if isinstance(codes, FedCodes):
        node = codes.dequantizer
        no_zero = np.int8(0) if source(node).dtype == INT8 else np.uint8(0)
        return dict(zip(names, (source(node), source(node, 1), operand(node, 2) or no_zero), strict=True))
    quantizer, x = codes.quantizer, source(codes.quantizer)
    if not build.editor.strict:
        return {name: x}
    outputs = [(UINT8, dims_of(x)), (FLOAT, ()), (UINT8, ())]
    twin = _TWIN[quantizer] or build.editor.before(quantizer).ours("DynamicQuantize", {"x": x}, outputs)
    _TWIN[quantizer] = twin
    return dict(zip(names, twin.outputs, strict=True))


def quantizer_inputs(x: ir.Value, grid: Grid, codes: ir.DataType | None = UINT8) -> dict[str, Operand]:
    """For the operators that quantize or dequantize on one grid."""
    return dict(zip(("x", "scale", "zero_point"), (x, *grid.operands(codes)), strict=True))


def hide_dequantizer(editor: Editor, value: ir.Value) -> bool:
    """Replaces the DequantizeLinear that makes `value` by Octavo's, which onnxruntime cannot fuse with its reader."""
    node = producer(value, "DequantizeLinear")
    if node is None or source(node).dtype not in CODES or attribute(node, "block_size", 0):
        return False
    if {value.dtype, source(node, 1).dtype} != {FLOAT}:
        return False
    inputs = {"x": source(node), "scale": source(node, 1), "zero_point": operand(node, 2)}
    hidden = editor.before(node).ours("Dequantize", inputs, [like(value)], axis=attribute(node, "axis", 1))
    editor.substitute(node, hidden)
    return True
