"""Attention rounds its inputs and multiplies in integers, where the projections that make those inputs already do."""

import onnx_ir as ir

from octavo.graph.editor import Editor, make_attribute
from octavo.graph.heavy_nodes import computes_in_integers, is_heavy
from octavo.graph.queries import attribute, follows_from_constants, kind, named_inputs, present, producer
from octavo.graph.reasons import Reason, Remedy, refuse
from octavo.rewrite.drafts import is_new

_MOST_NODES_BETWEEN = 12  # A norm and a rotation take up to 9.


def _is_projected(value: ir.Value, budget: int = _MOST_NODES_BETWEEN) -> bool:
    """Whether a product in integers has just made all of it. A cache is an input, and would be rounded on every run."""
    node = value.producer()
    if node is None or budget == 0 or kind(node) == "Shape":
        return False
    if is_heavy(node):
        return computes_in_integers(node)
    if kind(node) == "Concat":
        return all(_is_projected(x, budget - 1) for x in present(node.inputs))
    flowing = [x for x in present(node.inputs[:2]) if not follows_from_constants(x)]
    return any(_is_projected(x, budget - 1) for x in flowing)


def _is_cached(value: ir.Value) -> bool:
    """Whether some of it is an input of the model, or of a loop's body, that has at most been moved."""
    node = producer(value, "Cast", "Concat", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Transpose")
    if node is None:
        return value.is_graph_input()
    return any(map(_is_cached, present(node.inputs if node.op_type == "Concat" else node.inputs[:1])))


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
