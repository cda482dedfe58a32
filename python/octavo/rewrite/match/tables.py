"""Whatever turns one 8-bit tensor into another, element by element, is a table of 256 entries."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import FLOAT, INT8, UINT8, ancestors, constant, is_private, kind
from octavo.graph.shapes.dims import rank_of
from octavo.graph.shapes.evaluate import ELEMENTWISE, evaluate
from octavo.rewrite.match.quantized import CODES, float_constant

IDENTITY = np.arange(256, dtype=np.uint8)
_WITH_PARAMETERS = {"Clip", "DequantizeLinear", "QuantizeLinear"}  # Those are not broadcast, so they add no axis.
_MOST_VALUES = 48  # A GELU with every node quantized has 27.


@dataclass(frozen=True)
class Table:
    entries: Array  # The byte of `result` for each byte of the input.
    result: ir.Value
    takes_all: bool  # Whether nothing else reads the input.


def _one_number(value: ir.Value, rank: int) -> Array | None:
    if value.const_value is not None and value.const_value.size != 1:
        return None
    array = constant(value) if value.const_value is not None else float_constant(value, most_elements=1)
    return array.reshape(()) if array is not None and array.ndim <= rank else None


def find_tables(codes: ir.Value) -> list[Table]:
    """The 8-bit values that follow from `codes` alone, through nodes that serve nothing else, furthest first."""
    assert codes.dtype is not None
    known = {codes: IDENTITY.view(codes.dtype.numpy())}
    frontier, rank = [codes], rank_of(codes) or 0
    while frontier and len(known) < _MOST_VALUES:
        for node in frontier.pop(0).consumers():
            result = node.outputs[0]
            if (
                kind(node) not in ELEMENTWISE
                or result in known
                or result.dtype not in {FLOAT, UINT8, INT8}
                or node.graph is not codes.graph
            ):
                continue
            axes = max(rank, 1) if kind(node) in _WITH_PARAMETERS else rank
            inputs = [None if x is None else known[x] if x in known else _one_number(x, axes) for x in node.inputs]
            if any(x is not None and array is None for x, array in zip(node.inputs, inputs, strict=True)):
                continue
            if (
                (entries := evaluate(node, inputs)) is not None
                and entries.shape == (256,)
                and np.isfinite(entries).all()
            ):
                known[result] = entries
                frontier.append(result)

    tables = []
    for result in reversed(known):
        if result is codes or result.dtype not in CODES:
            continue
        nodes = ancestors(result, known.keys() - {codes})
        # Others may go on reading the input, also through its DequantizeLinear.
        readers = {node for node in nodes if kind(node) == "DequantizeLinear" and node.inputs[0] is codes}
        if is_private(nodes - readers, result):
            takes_all = (
                is_private(nodes, result)
                and not codes.is_graph_output()
                and all(use.node in nodes for use in codes.uses())
            )
            tables.append(Table(known[result].view(np.uint8), result, takes_all))
    return tables
