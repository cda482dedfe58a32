"""A Concat of codes copies bytes. Each part passes through a table, to the result's grid or to its floats."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from octavo.format.operators import SCHEMAS
from octavo.format.packing import Array
from octavo.graph.editor import Builder, Editor, Operand
from octavo.graph.queries import FLOAT, UINT8, attribute, constant, named_input, present, sole_consumer, source
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.drafts import is_new
from octavo.rewrite.match.quantized import Codes, Grid, unsigned_codes, unsigned_grid
from octavo.rewrite.match.tables import IDENTITY, continued

_MOST_PARTS = len(SCHEMAS["Concat"].numbered("x"))


class _Part(NamedTuple):
    value: ir.Value
    table: Array | None


def _as_floats(codes: Codes) -> _Part:
    """A look-up that serves only this part joins its table."""
    floats = (np.arange(256, dtype=np.float32) - codes.grid.zero) * np.float32(codes.grid.scale)
    maker = codes.value.producer()
    if maker is not None and is_new(maker, "Lookup") and source(maker).dtype == UINT8 and _serves_one(codes.value):
        return _Part(source(maker), floats[constant(named_input(maker, "table"))])
    return _Part(codes.value, floats)


def _serves_one(codes: ir.Value) -> bool:
    dequantizer = sole_consumer(codes)
    return dequantizer is not None and sole_consumer(dequantizer.outputs[0]) is not None


def _on_grid(codes: Codes, grid: Grid) -> _Part:
    value, floats = _as_floats(codes)
    assert floats is not None
    with np.errstate(over="ignore"):
        table = (np.rint(floats / np.float32(grid.scale)) + grid.zero).clip(0, 255).astype(np.uint8)
    return _Part(value, None if np.array_equal(table, IDENTITY) else table)


def _join(build: Builder, node: ir.Node, parts: list[_Part], dtype: ir.DataType) -> ir.Value:
    while True:
        dims = dims_of(node.outputs[0]) if len(parts) <= _MOST_PARTS else None
        inputs: dict[str, Operand] = {}
        for index, (value, table) in enumerate(parts[:_MOST_PARTS]):
            inputs |= {f"x{index}": value, f"table{index}": table}
        joined = build.ours("Concat", inputs, [(dtype, dims)], axis=attribute(node, "axis", 1))
        parts = [_Part(joined.outputs[0], None), *parts[_MOST_PARTS:]]
        if len(parts) == 1:
            joined.name = node.name or joined.name
            return joined.outputs[0]


def lower_concat(editor: Editor, node: ir.Node) -> bool:
    parts, result, build = present(node.inputs), node.outputs[0], editor.before(node)
    found = [codes for part in parts if (codes := unsigned_codes(part))]
    if not found:
        return False
    quantizer = sole_consumer(result, "QuantizeLinear")
    if quantizer and (grid := unsigned_grid(quantizer)):
        all_codes = [unsigned_codes(x) or Codes(build.op("QuantizeLinear", x, *grid.operands()), grid) for x in parts]
        editor.replace(quantizer.outputs[0], _join(build, node, [_on_grid(x, grid) for x in all_codes], UINT8))
    elif len(found) == len(parts) and len({codes.grid for codes in found}) == 1:
        grid = found[0].grid
        joined = _join(build, node, [_on_grid(codes, grid) for codes in found], UINT8)
        editor.replace(result, build.op("DequantizeLinear", joined, *grid.operands()))
    elif len(parts) <= _MOST_PARTS:
        mixed = [_as_floats(codes) if (codes := unsigned_codes(part)) else _Part(part, None) for part in parts]
        # If all parts have tables, those also take in the functions that follow.
        while len(found) == len(parts) and (step := continued(result, np.array([part.table for part in mixed]))):
            result, mixed = step[0], [_Part(part.value, row) for part, row in zip(mixed, step[1], strict=True)]
        editor.replace(result, _join(build, node, mixed, FLOAT))
    else:
        return False
    return True
