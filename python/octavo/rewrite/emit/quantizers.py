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
    """Keeps onnxruntime from fusing the DequantizeLinear that makes `value` with its reader. False if there is none."""
    if (node := producer(value, "DequantizeLinear")) is None:
        return False
    has_usual_types = source(node).dtype in CODES and {value.dtype, source(node, 1).dtype} == {FLOAT}
    if not has_usual_types or attribute(node, "block_size", 0):
        build = editor.before(node)  # Ours cannot do its work. A Sum of one term copies, and is never removed.
        editor.replace(value, build.op("Sum", build.copy(node, node.inputs).outputs[0]))
        return True
    inputs = {"x": source(node), "scale": source(node, 1), "zero_point": operand(node, 2)}
    hidden = editor.before(node).ours("Dequantize", inputs, [like(value)], axis=attribute(node, "axis", 1))
    editor.substitute(node, hidden)
    return True


def hide_dequantizer_from(editor: Editor, reader: ir.Node, index: int = 0) -> bool:
    """The same for one reader's input alone, so that other readers can still be lowered."""
    if (node := producer(source(reader, index), "DequantizeLinear")) is None:
        return False
    editor.set_input(reader, index, editor.before(reader).copy(node, node.inputs).outputs[0])
    return hide_dequantizer(editor, source(reader, index))
