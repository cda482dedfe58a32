"""Recognizes DeBERTa's relative position terms, which multiply each token by a whole table and then pick from that.

    GatherElements(MatMul(tokens, Transpose(Tile(table))), Expand(index))

The batch and the heads are one axis there. A term of the keys is transposed afterwards.
"""

from dataclasses import dataclass

import onnx_ir as ir

from octavo.graph.queries import attribute, follows_from_constants, producer, sole_consumer, source
from octavo.graph.shapes.dims import Dims, dims_of, fixed_dims
from octavo.rewrite.match.head_views import DEPTH, View, earliest_view, scalar_factor


@dataclass(frozen=True)
class Lookup:
    side: str  # "query" or "key"
    table: ir.Value
    is_transposed: bool  # Whether the table is [heads, depth, rows].
    index: ir.Value
    scale: float


def addends(value: ir.Value, factor: float = 1.0, depth: int = 4) -> list[tuple[ir.Value, float]]:
    """A value as a sum of others times numbers, as far as nothing else reads the nodes between."""
    node = producer(value, "Add", "Mul", "Div") if depth and sole_consumer(value) else None
    if node is not None and node.op_type == "Add":
        return [term for i in range(2) for term in addends(source(node, i), factor, depth - 1)]
    scaled = None if node is None else scalar_factor(node)
    return [(value, factor)] if scaled is None else addends(scaled[0], factor * scaled[1], depth - 1)


def _untransposed(value: ir.Value) -> tuple[ir.Value, bool]:
    node = producer(value, "Transpose")
    return (source(node), True) if node and list(attribute(node, "perm", ())) == [0, 2, 1] else (value, False)


def match_lookup(value: ir.Value, factor: float, q: View, k: View, scores: Dims) -> Lookup | None:
    picked, is_of_keys = _untransposed(value)
    gather = producer(picked, "GatherElements")
    product = None if gather is None else producer(source(gather), "MatMul")
    if gather is None or product is None or attribute(gather, "axis", 0) not in {2, -1} or dims_of(value) != scores:
        return None
    wanted, tokens = k if is_of_keys else q, earliest_view(View.of(source(product), merged=True), {DEPTH}, True, False)
    if tokens is None or (tokens.value, tokens.recipe(), tokens.group) != (wanted.value, wanted.recipe(), wanted.group):
        return None

    table, is_upright = _untransposed(source(product, 1))
    if (tile := producer(table, "Tile")) and (dims_of(table) or ())[1:] == (dims_of(source(tile)) or ())[1:]:
        table = source(tile)
    sizes, index = fixed_dims(table), source(gather, 1)
    if not follows_from_constants(table) or not sizes or len(sizes) != 3 or not q.split or sizes[0] != q.split[1]:
        return None
    if expand := producer(index, "Expand"):
        index = source(expand)
    dims = dims_of(index) or ()
    if index.dtype != ir.DataType.INT64 or dims[-2:] != (dims_of(picked) or ())[-2:] or set(dims[:-2]) - {1}:
        return None
    return Lookup("key" if is_of_keys else "query", table, not is_upright, index, factor * tokens.factor)
