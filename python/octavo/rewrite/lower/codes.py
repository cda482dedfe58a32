"""What lies between the heavy operators of a statically quantized model stays in 8 bits."""

import numpy as np
import onnx_ir as ir

from octavo.format.operators import SCHEMAS
from octavo.format.packing import Array
from octavo.graph.editor import Editor, Operand, like
from octavo.graph.queries import (
    UINT8,
    attribute,
    follows_from_constants,
    integers,
    is_constant,
    is_used,
    kind,
    operand,
    opset,
    present,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import dims_of, is_on_last_axis, rank_of
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import code_inputs
from octavo.rewrite.fuse.epilogue import fuse_epilogue
from octavo.rewrite.match.quantized import CODES, Codes, Grid, unsigned_codes, unsigned_grid
from octavo.rewrite.match.tables import IDENTITY, find_tables

_MOST_PARTS = len(SCHEMAS["Concat"].numbered("x"))
_FAR = 2**30  # Beyond any axis.


def lower_codes(editor: Editor, node: ir.Node) -> bool:
    name = kind(node)
    if name == "DequantizeLinear":
        return _lower_tables(editor, source(node))
    if name in {"Add", "Sub", "Mul"}:
        return _lower_arithmetic(editor, node)
    if name == "Concat":
        return _lower_concat(editor, node)
    if name == "Softmax":
        return _lower_softmax(editor, node)
    if name in {"Slice", "Split"} and source(node).dtype == UINT8:
        return _lower_cut(editor, node)
    return fuse_epilogue(editor, node)


def _lower_tables(editor: Editor, codes: ir.Value) -> bool:
    changed = False
    while codes.dtype in CODES and not follows_from_constants(codes) and (tables := find_tables(codes)):
        result, entries = tables[0].result, tables[0].entries
        last = result.producer()
        assert last is not None and result.dtype is not None
        if result.dtype == codes.dtype and np.array_equal(entries, IDENTITY):
            editor.replace(result, codes)
        else:
            inputs: dict[str, Operand] = {"x": codes, "table": entries.view(result.dtype.numpy())}
            editor.substitute(last, editor.before(last).ours("Lookup", inputs, [like(result)]))
        changed = True
    return changed


def _lower_arithmetic(editor: Editor, node: ir.Node) -> bool:
    a, b = (unsigned_codes(value) for value in node.inputs)
    if a is None or b is None or (is_constant(a.value) and is_constant(b.value)):
        return False
    build = editor.before(node)
    inputs = code_inputs(build, a, "a") | code_inputs(build, b, "b")
    if kind(node) == "Sub":
        inputs["b_scale"] = np.float32(-b.grid.scale)
    combine = with_drafts(build.ours("Combine", inputs, [like(node.outputs[0])], multiply=kind(node) == "Mul"), Draft())
    editor.substitute(node, combine)
    fuse_epilogue(editor, combine)
    return True


def _lower_softmax(editor: Editor, node: ir.Node) -> bool:
    codes = unsigned_codes(source(node))
    if codes is None or follows_from_constants(codes.value) or not is_on_last_axis(node, opset(node)):
        return False
    inputs: dict[str, Operand] = {"x": codes.value, "x_scale": np.float32(codes.grid.scale)}
    softmax = editor.before(node).ours("Softmax", inputs, [like(node.outputs[0])])
    editor.substitute(node, with_drafts(softmax, Draft()))
    fuse_epilogue(editor, softmax)
    return True


def _regrid(old: Grid, new: Grid) -> Array | None:
    values = (np.arange(256, dtype=np.float32) - old.zero) * np.float32(old.scale)
    with np.errstate(over="ignore"):
        table = (np.rint(values / np.float32(new.scale)) + new.zero).clip(0, 255).astype(np.uint8)
    return None if np.array_equal(table, IDENTITY) else table


def _lower_concat(editor: Editor, node: ir.Node) -> bool:
    parts, result = present(node.inputs), node.outputs[0]
    found = [unsigned_codes(part) for part in parts]
    grids = {codes.grid if codes else None for codes in found}
    quantizer = sole_consumer(result, "QuantizeLinear")
    target = unsigned_grid(quantizer)
    grid = target or (next(iter(grids)) if len(grids) == 1 else None)
    if grid is None or not any(found):
        return False
    build, axis = editor.before(node), attribute(node, "axis", 1)
    pairs: list[tuple[Operand, Array | None]] = []
    for part, codes in zip(parts, found, strict=True):
        known = codes or Codes(build.op("QuantizeLinear", part, *grid.operands()), grid)
        pairs.append((known.value, _regrid(known.grid, grid)))
    while True:
        dims = dims_of(result) if len(pairs) <= _MOST_PARTS else None
        inputs: dict[str, Operand] = {}
        for index, (value, table) in enumerate(pairs[:_MOST_PARTS]):
            inputs |= {f"x{index}": value, f"table{index}": table}
        joined = build.ours("Concat", inputs, [(UINT8, dims)], axis=axis)
        pairs = [(joined.outputs[0], None), *pairs[_MOST_PARTS:]]
        if len(pairs) == 1:
            break
    joined.name = node.name or joined.name
    if quantizer and target:
        editor.replace(quantizer.outputs[0], joined.outputs[0])
    else:
        editor.replace(result, build.op("DequantizeLinear", joined.outputs[0], *grid.operands()))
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
