"""Clears away what the rules left unused."""

import onnx_ir as ir

from octavo.graph.editor import Editor
from octavo.graph.queries import DOMAIN, is_used, walk


def remove_unused(editor: Editor) -> None:
    for node in walk(editor.model.graph):
        editor.prune(*node.outputs)


def tidy(model: ir.Model) -> None:
    """onnxruntime warns of unused initializers, and refuses two nodes of one name."""
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            if not is_used(value) and not value.is_graph_input():
                del graph.initializers[name]
        names: set[str] = set()
        for index, node in enumerate(graph):
            if node.name in names:
                node.name = f"{node.name}/{index}"
            names.add(node.name or "")
    if not any(node.domain == DOMAIN for node in model.graph.all_nodes()):
        model.opset_imports.pop(DOMAIN, None)
