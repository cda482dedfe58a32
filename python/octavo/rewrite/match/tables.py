"""Whatever follows from one 8-bit tensor, element by element, is a table of 256 entries."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import FLOAT, INT8, UINT8, ancestors, constant, is_private, kind, sole_consumer
from octavo.graph.shapes.dims import rank_of
from octavo.graph.shapes.evaluate import ELEMENTWISE, evaluate
from octavo.rewrite.match.quantized import CODES, float_constant

IDENTITY = np.arange(256, dtype=np.uint8)
_WITH_PARAMETERS = {"Clip", "DequantizeLinear", "QuantizeLinear"}  # Those are not broadcast, so they add no axis.
_MOST_VALUES = 48  # A GELU with every node quantized has 27.


@dataclass(frozen=True)
class Table:
    entries: Array  # For each byte of the input: the byte of `result`, or its float.
    result: ir.Value
    nodes: list[ir.Node]  # Those that compute it, in order.
    takes_all: bool  # Whether nothing else reads the input, or any value on the way.


def _one_number(value: ir.Value, rank: int) -> Array | None:
    if value.const_value is not None and value.const_value.size != 1:
        return None
    array = constant(value) if value.const_value is not None else float_constant(value, most_elements=1)
    return array.reshape(()) if array is not None and array.ndim <= rank else None


def _evaluate(node: ir.Node, known: Mapping[ir.Value, Array], rank: int) -> Array | None:
    """The entries of an element-wise node's result, if it reads only known values and numbers."""
    axes = max(rank, 1) if kind(node) in _WITH_PARAMETERS else rank
    inputs = [None if x is None else known[x] if x in known else _one_number(x, axes) for x in node.inputs]
    if any(x is not None and array is None for x, array in zip(node.inputs, inputs, strict=True)):
        return None
    entries = evaluate(node, inputs)
    return entries if entries is not None and entries.shape[-1:] == (256,) and np.isfinite(entries).all() else None


def find_tables(codes: ir.Value, types: Collection[ir.DataType] = CODES) -> list[Table]:
    """The values of these types that follow from `codes` alone, furthest first."""
    assert codes.dtype is not None
    known = {codes: IDENTITY.view(codes.dtype.numpy())}
    frontier, rank = [codes], rank_of(codes) or 0
    while frontier and len(known) < _MOST_VALUES:
        for node, _ in islice(frontier.pop(0).uses(), _MOST_VALUES):
            result = node.outputs[0]
            if (
                kind(node) not in ELEMENTWISE
                or result in known
                or result.dtype not in {FLOAT, UINT8, INT8}
                or node.graph is not codes.graph
            ):
                continue
            if (entries := _evaluate(node, known, rank)) is not None:
                known[result] = entries
                frontier.append(result)

    tables = []
    for result in reversed(known):
        if result is codes or result.dtype not in types:
            continue
        nodes = ancestors(result, known.keys() - {codes})
        is_only_reader = not codes.is_graph_output() and all(use.node in nodes for use in codes.uses())
        in_order = [maker for value in known if (maker := value.producer()) is not None and maker in nodes]
        entries = known[result] if result.dtype == FLOAT else known[result].view(np.uint8)
        tables.append(Table(entries, result, in_order, is_only_reader and is_private(nodes, result)))
    return tables


def continued(value: ir.Value, entries: Array) -> tuple[ir.Value, Array] | None:
    """If one function of a float alone is all that reads it: its result, and what it makes of these entries."""
    node = sole_consumer(value, *ELEMENTWISE)
    if node is None or node.outputs[0].dtype != FLOAT:
        return None
    mapped = _evaluate(node, {value: entries}, rank_of(value) or 0)
    return None if mapped is None else (node.outputs[0], mapped)
