"""Names by which a report, or the user, can tell the nodes of a model apart."""

from itertools import count

import onnx_ir as ir


def name_nodes_apart(model: ir.Model) -> None:
    """ONNX needs a name to be unique only within its graph, and the branches of an If often repeat each other's."""
    nodes = list(model.graph.all_nodes())
    in_use, seen = {node.name for node in nodes}, set[str | None]()
    for node in nodes:
        if node.name in seen:
            node.name = next(name for n in count(2) if (name := f"{node.name}_{n}") not in in_use)
            in_use.add(node.name)
        seen.add(node.name)
