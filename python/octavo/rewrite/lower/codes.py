"""What lies between the heavy operators of a statically quantized model stays in 8 bits."""

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Builder, Editor, Operand, like
from octavo.graph.queries import (
    FLOAT,
    UINT8,
    attribute,
    follows_from_constants,
    integers,
    is_constant,
    is_private,
    is_used,
    kind,
    operand,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.graph.shapes.evaluate import APPROXIMATED
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import code_inputs
from octavo.rewrite.fuse.epilogue import fuse_epilogue
from octavo.rewrite.lower.concat import lower_concat
from octavo.rewrite.match.quantized import CODES, unsigned_codes
from octavo.rewrite.match.tables import IDENTITY, Table, find_tables

_FAR = 2**30  # Beyond any axis.


def lower_codes(editor: Editor, node: ir.Node) -> bool:
    name = kind(node)
    if name == "DequantizeLinear":
        return _lower_tables(editor, source(node))
    if name in {"Add", "Sub", "Mul"}:
        return _lower_arithmetic(editor, node)
    if name == "Concat":
        return lower_concat(editor, node)
    if name in {"Slice", "Split"} and source(node).dtype == UINT8:
        return _lower_cut(editor, node)
    return fuse_epilogue(editor, node)


def _lower_tables(editor: Editor, codes: ir.Value) -> bool:
    changed = False
    while codes.dtype in CODES and not follows_from_constants(codes) and (tables := find_tables(codes)):
        result, entries = tables[0].result, tables[0].entries
        if result.dtype == codes.dtype and np.array_equal(entries, IDENTITY):
            editor.replace(result, codes)
        else:
            _look_up(editor, codes, tables[0])
        changed = True
    return changed


def _look_up(editor: Editor, codes: ir.Value, table: Table) -> None:
    assert table.result.dtype is not None
    inputs: dict[str, Operand] = {"x": codes, "table": table.entries.view(table.result.dtype.numpy())}
    last = table.nodes[-1]
    editor.substitute(last, editor.before(last).ours("Lookup", inputs, [like(table.result)]))


def look_up_floats(editor: Editor, node: ir.Node) -> bool:
    """A function of codes that ends in floats is a table too, if it is more work than a look-up."""
    codes = source(node) if kind(node) == "DequantizeLinear" else None
    if codes is None or codes.dtype not in CODES or follows_from_constants(codes):
        return False
    for table in find_tables(codes, {FLOAT}):
        work = [kind(each) for each in table.nodes if kind(each) != "DequantizeLinear"]
        readers = {each for each in table.nodes if source(each) is codes}
        if (len(work) > 1 or APPROXIMATED.intersection(work)) and is_private({*table.nodes} - readers, table.result):
            _look_up(editor, codes, table)
            return True
    return False


def cut_codes_first(editor: Editor, node: ir.Node) -> bool:
    """A function of codes that is then split is applied to the pieces, each of which may go on to a grid of its own."""
    codes = source(node) if kind(node) == "DequantizeLinear" else None
    if codes is None or not unsigned_codes(node.outputs[0]) or follows_from_constants(codes):
        return False
    for table in find_tables(codes, {FLOAT, UINT8}):
        if table.takes_all and (split := sole_consumer(table.result, "Split")) and source(split) is table.result:
            build = editor.before(split)
            pieces = build.copy(split, [codes, *split.inputs[1:]]).outputs
            results = [_repeat(build, table, codes, piece) for piece in pieces]
            for old, new in zip(split.outputs, results, strict=True):
                editor.replace(old, new)
            editor.prune(*results)
            return True
    return False


def _repeat(build: Builder, table: Table, codes: ir.Value, other: ir.Value) -> ir.Value:
    """The table's nodes again, on other codes."""
    copies = {codes: other}
    for node in table.nodes:
        copies[node.outputs[0]] = build.copy(node, [x and copies.get(x, x) for x in node.inputs]).outputs[0]
    return copies[table.result]


def _lower_arithmetic(editor: Editor, node: ir.Node) -> bool:
    a, b = (unsigned_codes(value) for value in node.inputs)
    if a is None or b is None or (is_constant(a.value) and is_constant(b.value)):
        return False
    build = editor.before(node)
    inputs = code_inputs(build, a, "a") | code_inputs(build, b, "b")
    if kind(node) == "Sub":
        inputs["b_scale"] = np.float32(-b.grid.scale)
    multiplies = kind(node) == "Mul"
    combine = build.ours("Combine", inputs, [like(node.outputs[0])], multiply=multiplies, folds_scales=multiplies)
    with_drafts(combine, Draft())
    editor.substitute(node, combine)
    fuse_epilogue(editor, combine)
    return True


def _cuts(node: ir.Node) -> list[tuple[int, int, int]] | None:
    """For each output: axis, start and end."""
    if kind(node) == "Split":
        axis = attribute(node, "axis", 0)
        sizes = [dims[axis] if (dims := dims_of(value)) else None for value in node.outputs]
        ends = np.cumsum([0, *(size for size in sizes if isinstance(size, int))]).tolist()
        return [(axis, *ends[i : i + 2]) for i in range(len(sizes))] if len(ends) > len(sizes) else None
    starts, ends, axes = integers(node, "starts", 1), integers(node, "ends", 2), integers(node, "axes", 3)
    if (
        not starts
        or not ends
        or not axes
        or len(axes) != 1
        or (operand(node, 4) is not None and integers(node, "steps", 4) != [1])
    ):
        return None
    return [(axes[0], max(-_FAR, min(starts[0], _FAR)), max(-_FAR, min(ends[0], _FAR)))]


def _lower_cut(editor: Editor, node: ir.Node) -> bool:
    cuts, x = _cuts(node), source(node)
    if cuts is None or not rank_of(x):
        return False
    for value, (axis, start, end) in zip(node.outputs, cuts, strict=True):
        if not is_used(value):
            continue
        table = next((t for t in find_tables(value) if t.takes_all and t.result.dtype == UINT8), None)
        entries = None if table is None or np.array_equal(table.entries, IDENTITY) else table.entries
        cut = editor.before(node).ours(
            "Slice", {"x": x, "table": entries}, [like(value)], axis=axis, start=start, end=end
        )
        editor.replace(value if table is None else table.result, cut.outputs[0])
    return True
