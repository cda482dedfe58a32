"""A quantizer moves up through what only picks or moves elements. Those then move bytes, and the node that makes the
floats can take the quantizer in. Every element is rounded as before."""

import onnx_ir as ir

from octavo.graph.annotations import Annotation
from octavo.graph.editor import Editor
from octavo.graph.queries import (
    UINT8,
    attribute,
    attributes_of,
    follows_from_constants,
    kind,
    named_inputs,
    present,
    producer,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import describe, dims_of
from octavo.rewrite.drafts import is_new
from octavo.rewrite.lower.layout import IS_IN_OUR_LAYOUT
from octavo.rewrite.match.quantized import Grid, unsigned_codes, unsigned_grid
from octavo.rewrite.normalize.move_quantizers import RESHAPING

_QUANTIZERS = Annotation[ir.Value, dict[Grid, ir.Node] | None]("its quantizers", None)


def quantize_earlier(editor: Editor, node: ir.Node) -> bool:
    grid, graph, pending = unsigned_grid(node), node.graph, [node]
    while grid and pending:
        quantizer = pending.pop()
        if quantizer.graph is None or (maker := source(quantizer).producer()) is None or maker.graph is not graph:
            continue
        quantizer = _shared(editor, quantizer, maker, grid)
        if sole_consumer(source(quantizer)) and not follows_from_constants(source(quantizer)):
            move = _before_concat if kind(maker) == "Concat" else _before_mover
            pending += move(editor, quantizer, maker, grid)
    return node.graph is None


def _shared(editor: Editor, quantizer: ir.Node, maker: ir.Node, grid: Grid) -> ir.Node:
    """One quantizer serves for all that round the same tensor to the same grid."""
    known = _QUANTIZERS[source(quantizer)] = _QUANTIZERS[source(quantizer)] or {}
    if (first := known.get(grid)) is None or first is quantizer or first.graph is None:
        known[grid] = quantizer
        return quantizer
    maker.append(first)
    editor.replace(quantizer.outputs[0], first.outputs[0])
    return first


def _before_mover(editor: Editor, quantizer: ir.Node, mover: ir.Node, grid: Grid) -> list[ir.Node]:
    """Rounding keeps order, so it can also be done before the greatest value is picked."""
    is_ours = is_new(mover, "MaxPool", "ResizeNearest")
    if not (is_ours or kind(mover) in {*RESHAPING, "Transpose"}) or follows_from_constants(source(mover)):
        return []
    build, dims = editor.before(mover), dims_of(mover.outputs[0])
    earlier = build.node("QuantizeLinear", source(mover), *grid.operands())
    if is_ours:
        inputs = named_inputs(mover) | {"x": earlier.outputs[0]}
        moved = build.ours(mover.op_type, inputs, [(UINT8, dims)], **attributes_of(mover))
        moved.name = mover.name
    else:
        moved = build.copy(mover, [earlier.outputs[0], *mover.inputs[1:]])
    editor.replace(quantizer.outputs[0], describe(moved.outputs[0], None, dims))
    return [earlier]


def _before_concat(editor: Editor, quantizer: ir.Node, concat: ir.Node, grid: Grid) -> list[ir.Node]:
    """Each part is rounded by itself. The quantizer stays, and changes nothing more."""
    parts = present(concat.inputs)
    if not IS_IN_OUR_LAYOUT[concat] and not any(map(unsigned_codes, parts)):
        return []
    build, earlier = editor.before(concat), []
    for index, part in enumerate(parts):
        if not unsigned_codes(part):
            earlier.append(build.node("QuantizeLinear", part, *grid.operands()))
            editor.set_input(concat, index, build.op("DequantizeLinear", earlier[-1].outputs[0], *grid.operands()))
    return earlier


def merge_transposes(editor: Editor, node: ir.Node) -> bool:
    first = producer(source(node), "Transpose") if kind(node) == "Transpose" else None
    if first is None or not sole_consumer(source(node)) or not (attribute(first, "perm") and attribute(node, "perm")):
        return False
    perm, x = [attribute(first, "perm")[axis] for axis in attribute(node, "perm")], source(first)
    editor.replace(node.outputs[0], x if perm == sorted(perm) else editor.before(node).op("Transpose", x, perm=perm))
    return True
