"""What stages require and ensure. Each condition yields the nodes that break it."""

from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from octavo.graph.annotations import IS_FOLDABLE, IS_NEW, IS_OPAQUE, STANDS_FOR
from octavo.graph.queries import (
    FLOAT,
    INT8,
    follows_from_constants,
    is_used,
    kind,
    present,
    producer,
    source,
    subgraphs,
    walk,
)
from octavo.graph.reasons import REASON
from octavo.rewrite.drafts import drafts_of, is_new
from octavo.rewrite.match.quantized import Grid, grid_of


def _nodes(model: ir.Model, *kinds: str) -> Iterator[ir.Node]:
    """Those of these kinds that rules are offered."""
    return (node for node in walk(model.graph) if kind(node) in kinds and not IS_FOLDABLE[node])


def in_order(model: ir.Model) -> Iterator[ir.Node]:
    """Each node reads only values that exist by then, in its own graph or one around it."""

    def check(graph: ir.Graph, outer: set[ir.Value]) -> Iterator[ir.Node]:
        known = {*outer, *graph.inputs, *graph.initializers.values()}
        for node in graph:
            if not known.issuperset(present(node.inputs)):
                yield node
            for body in subgraphs(node):
                yield from check(body, known)
            known.update(node.outputs)

    return check(model.graph, set())


def names_are_unique(model: ir.Model) -> Iterator[ir.Node]:
    """No two values of one graph have the same name."""
    for graph in model.graphs():
        counts = Counter([*graph.initializers, *(value.name for node in graph for value in node.outputs)])
        yield from (node for node in graph if any(value.name and counts[value.name] > 1 for value in node.outputs))


def new_nodes_are_valid(model: ir.Model) -> Iterator[ir.Node]:
    """ONNX accepts each node that a rule has made. Temporary ones are undone instead."""
    return (node for node in walk(model.graph) if IS_NEW[node] and IS_OPAQUE[node] and STANDS_FOR[node] is None)


def constants_are_initializers(model: ir.Model) -> Iterator[ir.Node]:
    """No Constant node hides a float32 tensor from the rules."""
    constants = (node for node in walk(model.graph) if kind(node) == "Constant" and "value" in node.attributes)
    return (node for node in constants if node.outputs[0].dtype == FLOAT and not node.outputs[0].is_graph_output())


def dialects_are_expanded(model: ir.Model) -> Iterator[ir.Node]:
    """Each integer product is in the Q/DQ form, or has a reason to stay as it is."""
    contrib = (f"com.microsoft.{name}" for name in ("DynamicQuantizeMatMul", "MatMulNBits", "QGemm"))
    dialects = _nodes(model, "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul", *contrib)
    return (node for node in dialects if REASON[node] is None)


def activations_are_unsigned(model: ir.Model) -> Iterator[ir.Node]:
    """What is dequantized on one grid has unsigned codes, except for constants and rows gathered from a table."""
    for node in _nodes(model, "DequantizeLinear"):
        codes = source(node)
        is_activation = not follows_from_constants(codes) and not producer(codes, "Gather")
        if codes.dtype == INT8 and is_activation and isinstance(grid_of(node), Grid):
            yield node


def products_are_plain(model: ir.Model) -> Iterator[ir.Node]:
    """No product is lowered yet, so that attention's can still be recognized."""
    return (node for node in walk(model.graph) if is_new(node, "BlockLinear", "FloatLinear", "Linear", "MatMul"))


def products_are_decided(model: ir.Model) -> Iterator[ir.Node]:
    """Each product and convolution is lowered, or has a reason to stay."""
    return (node for node in _nodes(model, "Conv", "ConvTranspose", "Gemm", "MatMul") if REASON[node] is None)


def one_draft_each(model: ir.Model) -> Iterator[ir.Node]:
    """No node computes several projections yet, so that each can grow its epilogue alone."""
    return (node for node in walk(model.graph) if len(drafts_of(node)) > 1)


def nothing_is_temporary(model: ir.Model) -> Iterator[ir.Node]:
    """Each expansion has been lowered or undone."""
    return (node for node in walk(model.graph) if STANDS_FOR[node] is not None)


def nothing_is_unused(model: ir.Model) -> Iterator[ir.Node]:
    return (node for node in walk(model.graph) if not any(map(is_used, node.outputs)) and not subgraphs(node))


def nodes_are_packed(model: ir.Model) -> Iterator[ir.Node]:
    """Octavo's nodes are as they will be saved, and declare the types of their outputs."""
    for node in filter(is_new, walk(model.graph)):
        if drafts_of(node) or "format" not in node.attributes or any(value.dtype is None for value in node.outputs):
            yield node
