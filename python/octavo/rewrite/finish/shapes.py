"""Chooses which shapes the rewritten model declares, for onnxruntime's own inference to go on from."""

import onnx_ir as ir

from octavo.graph.editor import Editor
from octavo.graph.queries import MICROSOFT, kind, subgraphs, walk
from octavo.graph.shapes.dims import dims_of, fixed_dims
from octavo.rewrite.drafts import is_new

_UNKNOWN = ir.SymbolicDim(None)


def declare_shapes(editor: Editor) -> None:
    nodes = list(walk(editor.model.graph))
    # What a model declares for inner values may be the shapes of one sample. onnxruntime would fold them into the nodes
    # that rules have changed, and it infers the true ones by itself.
    for value in (value for node in nodes if node.domain in {"", MICROSOFT} for value in node.outputs):
        if not value.is_graph_output():
            value.shape = None
    if editor.opset < 11 and any(map(_has_unlike_branches, nodes)):
        return  # Back then they had to be alike, so the model opens only as long as onnxruntime cannot tell.
    for value in (value for node in filter(is_new, nodes) for value in node.outputs):
        _declare_shape(value)
    for graph in editor.model.graphs():
        _declare_outputs(graph)


def _has_unlike_branches(node: ir.Node) -> bool:
    return kind(node) == "If" and len({tuple(map(dims_of, branch.outputs)) for branch in subgraphs(node)}) > 1


def _declare_shape(value: ir.Value) -> None:
    """So that onnxruntime's inference goes on past our node."""
    dims = dims_of(value)
    if dims is not None and (not value.is_graph_output() or fixed_dims(value) is not None):
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in dims])


def _declare_outputs(graph: ir.Graph) -> None:
    """Stock reports sizes that it learns by folding constants. It cannot through our nodes, so we add those we know.

    A Loop that never runs takes the ranks of its results from those of its body.
    """
    names = {
        dim: declared
        for value in graph.inputs
        for dim, declared in zip(dims_of(value) or (), value.shape or (), strict=False)
    }
    for value in graph.outputs:
        dims = dims_of(value)
        if dims is None or value.producer() is None or value.type is None:
            continue
        shape = value.shape if value.shape is not None and len(value.shape) == len(dims) else [_UNKNOWN] * len(dims)
        value.shape = ir.Shape(
            dim if isinstance(dim, int) else names.get(dim) if declared == _UNKNOWN else declared
            for dim, declared in zip(dims, shape, strict=True)
        )
