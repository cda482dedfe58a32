"""Halves a decoder's cache of keys and values, for a caller that makes it in whatever type the model declares."""

from collections.abc import Callable

import onnx_ir as ir

from octavo.graph.editor import make_attribute
from octavo.graph.queries import DOMAIN, FLOAT, FLOAT16, kind, named_inputs


def _only_carries(value: ir.Value, node: ir.Node) -> bool:
    return value.dtype == FLOAT and all(use.node is node or kind(use.node) == "Shape" for use in value.uses())


def narrow_cache(model: ir.Model, is_cache: Callable[[str], bool]) -> None:
    """All of the cache becomes float16, or none of it: the caller has one type for all layers."""
    wanted = {value for value in model.graph.inputs if is_cache(value.name or "")}
    layers: dict[ir.Node, list[ir.Value]] = {}
    for node in (node for node in model.graph if kind(node) == f"{DOMAIN}.CachedAttention"):
        past = [value for name, value in named_inputs(node).items() if name in {"past_key", "past_value"}]
        if len(past) == 2 and wanted.issuperset(past) and all(value.is_graph_output() for value in node.outputs[1:]):
            layers[node] = [*past, *node.outputs[1:]]
    carried = [value for node, values in layers.items() for value in values if _only_carries(value, node)]
    if len(carried) != 4 * len(layers) or not wanted.issubset(carried):
        return
    for value in carried:
        value.type = ir.TensorType(FLOAT16)
    for node in layers:
        node.attributes["float16_cache"] = make_attribute("float16_cache", True)
