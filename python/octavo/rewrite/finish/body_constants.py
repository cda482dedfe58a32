"""Rules put their constants in the main graph. In two places, onnxruntime does not find them there."""

import onnx_ir as ir

from octavo.graph.contrib import SEARCHES
from octavo.graph.editor import Editor
from octavo.graph.queries import kind, subgraphs, walk


def copy_constants_into_bodies(editor: Editor) -> None:
    main, nodes = editor.model.graph, list(walk(editor.model.graph))
    # Up to onnxruntime 1.26, the bodies of BeamSearch and its kind cannot read the main graph's constants.
    searches = [body for node in nodes if kind(node) in SEARCHES for body in subgraphs(node)]
    homes = {node: body for body in searches for node in walk(body)}
    # Its fusions look for a weight only in the graph that dequantizes it.
    homes |= {node: node.graph for node in nodes if kind(node) == "DequantizeLinear" and node.graph is not None}
    copies: dict[tuple[ir.Graph, ir.Value], ir.Value] = {}
    for node, home in homes.items():
        for index, value in enumerate(node.inputs):
            if home is main or value is None or not value.is_initializer() or not editor.has_named(value):
                continue
            if (home, value) not in copies:
                copy = ir.Value(name=editor.fresh_name("constant"), type=value.type, const_value=value.const_value)
                home.register_initializer(copy)
                copies[home, value] = copy
            node.replace_input_with(index, copies[home, value])
