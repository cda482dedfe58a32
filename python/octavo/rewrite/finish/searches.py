"""Up to onnxruntime 1.26, the bodies of BeamSearch and its kind cannot read the constants of the main graph."""

import onnx_ir as ir

from octavo.graph.contrib import SEARCHES
from octavo.graph.editor import Editor
from octavo.graph.queries import kind, subgraphs, walk


def copy_constants_into_searches(editor: Editor) -> None:
    """Gives each such body its own initializer for the constants that rules have made."""
    searches = [node for node in walk(editor.model.graph) if kind(node) in SEARCHES]
    for body in (body for search in searches for body in subgraphs(search)):
        copies: dict[ir.Value, ir.Value] = {}
        for node in walk(body):
            for index, value in enumerate(node.inputs):
                if value is None or not value.is_initializer() or not editor.has_named(value):
                    continue
                if value not in copies:
                    name = editor.fresh_name("constant")
                    copies[value] = ir.Value(name=name, type=value.type, const_value=value.const_value)
                    body.register_initializer(copies[value])
                node.replace_input_with(index, copies[value])
