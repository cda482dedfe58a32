"""Attention rounds its inputs and multiplies in integers, where the projections that make those inputs already do."""

import functools

import onnx_ir as ir

from octavo.graph.editor import Editor, make_attribute
from octavo.graph.heavy_nodes import computes_in_integers, is_heavy
from octavo.graph.queries import attribute, follows_from_constants, kind, named_inputs, present, producer
from octavo.graph.reasons import Reason, Remedy, refuse
from octavo.rewrite.drafts import is_new

_MOVERS = ("Cast", "Concat", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose")
_MOST_NODES_BETWEEN = 12  # A norm and a rotation take up to 9.


def _is_projected(value: ir.Value) -> bool:
    """Whether a product in integers has just made all of it. A cache is an input, and would be rounded on every run."""

    @functools.cache  # Many ways may lead back to one value.
    def search(value: ir.Value, budget: int) -> bool:
        node = value.producer()
        if node is None or budget == 0 or kind(node) == "Shape":
            return False
        if is_heavy(node):
            return computes_in_integers(node)
        if kind(node) == "Concat":
            return all(search(x, budget - 1) for x in present(node.inputs))
        return any(search(x, budget - 1) for x in present(node.inputs[:2]) if not follows_from_constants(x))

    return search(value, _MOST_NODES_BETWEEN)


def _is_cached(value: ir.Value) -> bool:
    """Whether some of it is an input of the model, or of a loop's body, that has at most been moved."""
    values = {value}
    for _ in range(_MOST_NODES_BETWEEN):
        if any(x.is_graph_input() for x in values):
            return True
        movers = {node for x in values if (node := producer(x, *_MOVERS))}
        values = {x for node in movers for x in present(node.inputs[: None if node.op_type == "Concat" else 1])}
    return False


def round_attention(editor: Editor, node: ir.Node) -> bool:
    if not is_new(node, "Attention", "CachedAttention"):
        return False
    inputs = named_inputs(node)
    if node.op_type == "Attention" and _is_cached(inputs["k"]):
        node.attributes["reads_in_place"] = make_attribute("reads_in_place", True)
    if not _is_projected(inputs["q"]):
        return refuse(node, Reason("the products that make its inputs are in float", Remedy.FOLLOWS_PROJECTIONS))
    if not all(_is_projected(inputs[name]) for name in "kv" if name in inputs):
        return refuse(node, Reason("its keys or values are in float, as a cache is", Remedy.NO_WEIGHT))
    if editor.strict:
        return refuse(node, Reason("strict keeps attention in float", Remedy.DROP_STRICT))
    if node.op_type == "Attention" and not attribute(node, "skips_hidden"):
        return refuse(node, Reason("its mask replaces scores without hiding them", Remedy.NO_WEIGHT))
    node.attributes["integer"] = make_attribute("integer", True)
    return True
