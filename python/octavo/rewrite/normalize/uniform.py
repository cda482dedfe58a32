"""The first and the last step of a rewrite."""

from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir.passes import common

from octavo.errors import ModelError
from octavo.graph.editor import Editor
from octavo.graph.queries import DOMAIN, is_used
from octavo.text import squeezed

MOST_NODES = 2_000_000
DEEPEST_CALL = 64


def _count_inlined(model: ir.Model) -> int:
    counts: dict[ir.OperatorIdentifier, int] = {}

    def count(nodes: Iterable[ir.Node], depth: int) -> int:
        if depth > DEEPEST_CALL:
            raise ModelError(f"its functions call each other more than {DEEPEST_CALL} deep")
        total = 0
        for node in nodes:
            called = node.op_identifier()
            if called in model.functions and called not in counts:
                counts[called] = count(model.functions[called].all_nodes(), depth + 1)
            total += max(1, counts.get(called, 1))
        return total

    return count(model.graph.all_nodes(), 0)


def make_uniform(model: ir.Model) -> None:
    """Afterwards nodes are in order, no local function hides any, and every value has a name of its own."""
    imports = model.opset_imports
    if "ai.onnx" in imports:
        imports.setdefault("", imports.pop("ai.onnx"))
    if model.ir_version < 4:
        # Back then every initializer had to be listed as an input, and was constant all the same.
        common.RemoveInitializersFromInputsPass()(model)
        model.ir_version = 4
    try:
        if _count_inlined(model) > MOST_NODES:
            raise ModelError(f"it has more than {MOST_NODES:,} nodes, counting each call of a function")
        if model.functions:
            common.InlinePass()(model)
        model.graph.sort()
    except ValueError as error:
        raise ModelError(squeezed(error)) from error
    common.NameFixPass()(model)


def remove_unused(editor: Editor, node: ir.Node) -> bool:
    editor.prune(*node.outputs)
    return node.graph is None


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
