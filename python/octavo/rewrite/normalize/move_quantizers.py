"""What only rearranges a dequantized tensor is done to its codes instead, and a round trip on one grid is dropped."""

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Editor, Operand
from octavo.graph.queries import (
    attribute,
    is_constant,
    kind,
    operand,
    opset,
    source,
)
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.match.quantized import Grid, float_constant, unsigned_codes, unsigned_grid

RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_REARRANGING = {*RESHAPING, "Gather", "Pad", "Slice", "Split", "Transpose"}


def _pad_code(node: ir.Node, grid: Grid) -> np.uint8 | None:
    """The code that stands for the padding exactly, if there is one."""
    has_fill = operand(node, 2) is not None and attribute(node, "mode", "constant") == "constant"
    fill = float_constant(node.inputs[2]) if has_fill else np.zeros(1)
    if fill is None or fill.size != 1 or not np.isfinite(value := fill.item()) or opset(node) < 11:
        return None
    units = round(value / grid.scale)
    exact = 0 <= units + grid.zero <= 255 and np.float32(units) * np.float32(grid.scale) == np.float32(value)
    return np.uint8(units + grid.zero) if exact else None


def move_quantizers(editor: Editor, node: ir.Node) -> bool:
    name = kind(node)
    codes = unsigned_codes(source(node)) if name in {*_REARRANGING, "QuantizeLinear", "Shape"} else None
    if codes is None:
        return False
    if name == "Shape":
        if dims_of(codes.value) is None and source(node).shape is not None:
            return False  # onnxruntime would lose the declared rank, and may then infer that the shape is empty.
        editor.set_input(node, 0, codes.value)
        return True
    if name == "QuantizeLinear":
        if unsigned_grid(node) != codes.grid:
            return False
        editor.replace(node.outputs[0], codes.value)
        return True
    inputs: list[Operand] = [codes.value, *node.inputs[1:]]
    if name == "Pad":
        code = _pad_code(node, codes.grid)
        if code is None:
            return False
        inputs[2:3] = [code]
    # A rearranged weight is read as a weight. Only a table's rows are worth picking before they are dequantized.
    if is_constant(codes.value) and (name != "Gather" or is_constant(node.inputs[1])):
        return False
    if is_constant(codes.value):
        editor.has_gained = True
    build = editor.before(node)
    moved = build.copy(node, inputs)
    moved.name = node.name or moved.name
    results = [build.op("DequantizeLinear", value, *codes.grid.operands()) for value in moved.outputs]
    for old, new in zip(node.outputs, results, strict=True):
        editor.replace(old, new)
    editor.prune(*results)
    return True
