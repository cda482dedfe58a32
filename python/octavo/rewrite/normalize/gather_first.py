"""Rows of a quantized embedding table are gathered first and dequantized after, not the whole table on every run."""

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.editor import Editor
from octavo.graph.queries import FLOAT, attribute, kind, source
from octavo.graph.shapes.dims import rank_of
from octavo.rewrite.match.weights import Weight, read_weight


def gather_first(editor: Editor, node: ir.Node) -> bool:
    weight = read_weight(source(node)) if kind(node) == "Gather" and attribute(node, "axis", 0) in {0, -2} else None
    if not isinstance(weight, Weight) or weight.codes.ndim != 2 or (rank := rank_of(ids := source(node, 1))) is None:
        return False
    rows, width = weight.codes.shape
    block = weight.block or width
    if (
        (weight.block and weight.block_axis != 1)
        or width % max(block, 1)
        or block * weight.bits % 8
        or weight.codes.size == 0
    ):
        return False
    build = editor.before(node)

    def picked(grid: Array) -> ir.Value | Array:
        """As it broadcasts against [..., blocks, block]."""
        grid = (grid[:, :, None] if weight.block else grid[:, None, :]).astype(np.float32)
        return build.op("Gather", grid, ids) if len(grid) > 1 else grid[0]

    if weight.bits == 8:
        values = build.cast(build.op("Gather", np.ascontiguousarray(weight.codes), ids), FLOAT)
    else:
        # onnxruntime gathers no 4-bit types, so bytes are gathered, and each looks up its two numbers.
        low = weight.codes.min()
        nibbles = (weight.codes - low).astype(np.uint8).reshape(rows, -1, 2)
        pairs = np.stack(np.divmod(np.arange(256), 16)[::-1], 1).astype(np.float32) + low
        values = build.op(
            "Gather",
            pairs,
            build.cast(build.op("Gather", nibbles[..., 0] | nibbles[..., 1] << 4, ids), ir.DataType.INT32),
        )
    values = build.reshape(values, *[0] * rank, width // block, block)
    if weight.zero.any():
        values = build.op("Sub", values, picked(weight.zero))
    values = build.reshape(build.op("Mul", values, picked(weight.scale)), *[0] * rank, width)
    editor.replace(node.outputs[0], build.cast(values, node.outputs[0].dtype))
    editor.has_gained = True
    return True
