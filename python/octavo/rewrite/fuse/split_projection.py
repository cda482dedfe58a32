"""A projection or a convolution that is cut along its columns becomes one for each piece, so that none is copied."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.format.operators import MAX_PROJECTIONS
from octavo.format.packing import PANEL
from octavo.graph.editor import Editor, like
from octavo.graph.queries import attribute, attributes_of, integers, is_used, kind, named_input, named_inputs, operand
from octavo.graph.reasons import REASON
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.drafts import PROJECTIONS, drafts_of, is_new, with_drafts
from octavo.rewrite.fuse.epilogue import fuse_epilogue


def _pieces(node: ir.Node, rank: int, columns: int) -> list[tuple[ir.Value, slice]] | None:
    if kind(node) == "Split" and attribute(node, "axis", 0) in {-1, rank - 1}:
        pieces, start = [], 0
        for output in node.outputs:
            width = (dims_of(output) or (None,))[-1]
            if not isinstance(width, int):
                return None
            pieces.append((output, slice(start, start := start + width)))
        return pieces if start == columns else None
    if kind(node) == "Slice" and integers(node, "axes", 3) in ([-1], [rank - 1]):
        starts, ends = integers(node, "starts", 1), integers(node, "ends", 2)
        steps = [1] if operand(node, 4) is None else integers(node, "steps", 4)
        if starts and ends and steps and steps[0] > 0:
            return [(node.outputs[0], slice(starts[0], ends[0], steps[0]))]
    return None


def split_projection(editor: Editor, node: ir.Node) -> bool:
    return is_new(node, *PROJECTIONS) and _split(editor, node, unit=1)


def split_convolution(editor: Editor, node: ir.Node) -> bool:
    """A pointwise one on codes has nothing to pad or to round, which each piece would do again."""
    conv = drafts_of(node)[0].convolution if is_new(node, "Conv") and named_input(node, "x_scale") else None
    return conv is not None and conv.is_pointwise and _split(editor, node, unit=PANEL)


def _split(editor: Editor, node: ir.Node, unit: int) -> bool:
    """Narrow pieces must be multiples of `unit`."""
    (draft,), result = drafts_of(node), node.outputs[0]
    if any(step.reads_operand for step in (*draft.steps, draft.store)) or result.is_graph_output():
        return False
    cuts = [
        _pieces(use.node, rank_of(result) or 0, draft.columns) if use.node.graph is node.graph else None
        for use in result.uses()
    ]
    pieces = [piece for cut in cuts for piece in cut or () if is_used(piece[0])]
    widths = [len(range(draft.columns)[which]) for _, which in pieces]
    if None in cuts or not 0 < len(pieces) <= MAX_PROJECTIONS or sum(widths) > draft.columns:
        return False
    if any(width % unit and width < 3 * unit for width in widths):
        return False
    assert draft.weight is not None
    parts = []
    for index, (value, which) in enumerate(pieces):
        weight = draft.weight[:, which] if isinstance(draft.weight, np.ndarray) else draft.weight.columns(which)
        own = replace(
            draft, weight=weight, bias=None if draft.bias is None else draft.bias[which], steps=list(draft.steps)
        )
        own.convolution = draft.convolution and replace(draft.convolution, columns=widths[index])
        part = editor.before(node).ours(node.op_type, named_inputs(node), [like(value)], **attributes_of(node))
        part.name, REASON[part] = node.name if index == 0 else part.name, REASON[node]
        parts.append(with_drafts(part, own))
    for part, (value, _) in zip(parts, pieces, strict=True):
        editor.replace(value, part.outputs[0])
    for part in parts:
        fuse_epilogue(editor, part)
    return True
