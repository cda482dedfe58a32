"""Softmax of codes, or along another axis than the last. Ours needs no Transpose to bring that axis to the end."""

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Editor, Operand
from octavo.graph.queries import FLOAT, attribute, follows_from_constants, kind, opset, producer, sole_consumer, source
from octavo.graph.shapes.dims import dims_of, is_on_last_axis, product, rank_of
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.match.quantized import unsigned_codes

_FEWEST_COLUMNS = 4  # Values after the axis. With fewer, most lanes of each vector would idle.


def _suits(x: ir.Value, axis: int) -> bool:
    """Along the last axis of floats, onnxruntime's is as fast."""
    after = (dims_of(x) or ())[axis + 1 :]
    if not after:
        return x.dtype != FLOAT
    return not isinstance(columns := product(after), int) or columns >= _FEWEST_COLUMNS


def _is_transposed_next(value: ir.Value) -> bool:
    while (node := sole_consumer(value, "QuantizeLinear", "DequantizeLinear")) is not None:
        value = node.outputs[0]
    return sole_consumer(value, "Transpose") is not None


def lower_softmax(editor: Editor, node: ir.Node) -> bool:
    if kind(node) != "Softmax" or source(node).dtype != FLOAT or not (rank := rank_of(source(node))):
        return False
    is_last = is_on_last_axis(node, opset(node))
    if not is_last and opset(node) < 13:  # Until then, it spanned all the axes from that one on.
        return False
    codes = unsigned_codes(source(node))
    x, axis = codes.value if codes else source(node), rank - 1 if is_last else attribute(node, "axis") % rank
    transpose = producer(x, "Transpose") if sole_consumer(x) and sole_consumer(source(node)) else None
    perm = list(attribute(transpose, "perm", ())) if transpose else []
    is_moved = bool(perm) and (not is_last or _is_transposed_next(node.outputs[0]))
    if transpose and (is_moved := is_moved and _suits(source(transpose), perm[axis])):
        x, axis = source(transpose), perm[axis]
    if follows_from_constants(x) or not _suits(x, axis):
        return False

    build = editor.before(node)
    inputs: dict[str, Operand] = {"x": x, "x_scale": np.float32(codes.grid.scale) if codes else None}
    softmax = build.ours("Softmax", inputs, [(FLOAT, dims_of(x))], axis=None if axis == rank - 1 else axis)
    softmax.name, y = node.name or softmax.name, with_drafts(softmax, Draft()).outputs[0]
    editor.replace(node.outputs[0], build.op("Transpose", y, perm=perm) if is_moved else y)
    return True
