"""What is joined only to be cut apart again is never joined. Detectors do that with their boxes and their scores."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Builder, Editor
from octavo.graph.queries import attribute, is_used, kind, opset, present, sole_consumer, source
from octavo.graph.shapes.dims import describe, dims_of, rank_of
from octavo.graph.shapes.size_values import sizes_in

# Makes the piece of a tensor from `start` to `end`, along the axis that is cut.
Cutter = Callable[[Builder, int, int], ir.Value]

_DEEPEST = 12  # Nodes between the cut and a join.


def undo_joins(editor: Editor, node: ir.Node) -> bool:
    if kind(node) != "Split" or not (rank := rank_of(source(node))):
        return False
    axis = attribute(node, "axis", 0) % rank
    ends = _ends(node.outputs, axis)
    cutter = ends and _find_cutter(source(node), axis, ends, _DEEPEST)
    if not ends or not cutter:
        return False
    build = editor.before(node)
    pieces = [
        (old, cutter(build, *span)) for old, span in zip(node.outputs, pairwise(ends), strict=True) if is_used(old)
    ]
    for old, new in pieces:
        editor.replace(old, new)
    return True


def _ends(parts: Sequence[ir.Value], axis: int) -> list[int] | None:
    """Where each part starts, and where the last one ends. None unless all have a fixed size, and none is empty."""
    sizes = [dims[axis] if (dims := dims_of(part)) and axis < len(dims) else None for part in parts]
    fixed = [size for size in sizes if isinstance(size, int) and size > 0]
    return [0, *accumulate(fixed)] if fixed == sizes else None


def _find_cutter(value: ir.Value, axis: int, ends: list[int], depth: int) -> Cutter | None:
    """None unless each piece can be made without cutting anything, and nothing else needs the whole."""
    node, dims = value.producer(), dims_of(value)
    if node is None or dims is None or not depth or not sole_consumer(value):
        return None
    name, parts = kind(node), present(node.inputs)
    if name == "Concat" and attribute(node, "axis") % len(dims) == axis:
        seams = _ends(parts, axis)
        if seams is None or not set(ends) <= set(seams):
            return None

        def pick(build: Builder, start: int, end: int) -> ir.Value:
            chosen = parts[seams.index(start) : seams.index(end)]
            return chosen[0] if len(chosen) == 1 else build.copy(node, chosen).outputs[0]

        return pick
    others: Sequence[ir.Value | np.typing.NDArray[np.int64] | None] = node.inputs[1:]
    if name == "Concat":
        others = []
    elif name in {"QuantizeLinear", "DequantizeLinear"} and dims_of(node.inputs[1]) in {(), (1,)}:
        parts = parts[:1]
    elif name == "Reshape" and (shape := _shape_for_pieces(node, axis)) is not None:
        parts, others = parts[:1], [np.array(shape, np.int64)]
    else:
        return None
    cutters = [cutter for part in parts if (cutter := _find_cutter(part, axis, ends, depth - 1))]

    def repeat(build: Builder, start: int, end: int) -> ir.Value:
        piece = build.copy(node, [*(cutter(build, start, end) for cutter in cutters), *others]).outputs[0]
        return describe(piece, None, (*dims[:axis], end - start, *dims[axis + 1 :]))

    return repeat if len(cutters) == len(parts) else None


def _shape_for_pieces(reshape: ir.Node, axis: int) -> list[int] | None:
    """If a Reshape leaves all up to `axis` alone: its shape, with zeros that copy those sizes."""
    before, after = dims_of(source(reshape)) or (), dims_of(reshape.outputs[0]) or ()
    wanted = sizes_in(reshape.inputs[1]) if opset(reshape) >= 5 and not attribute(reshape, "allowzero", 0) else None
    rest = [size for size in (wanted or ())[axis + 1 :] if isinstance(size, int) and size]
    fits = len(before) > axis and before[: axis + 1] == after[: axis + 1] and len(rest) == len(after) - axis - 1
    return [0] * (axis + 1) + rest if fits and wanted else None
