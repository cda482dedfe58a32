"""Chooses which shapes the rewritten model declares, for onnxruntime's own inference to go on from."""

import onnx_ir as ir

from octavo.format.operators import MAX_RANK
from octavo.graph.annotations import FAILS_INFERENCE, IS_OPAQUE
from octavo.graph.editor import Builder, Editor
from octavo.graph.queries import (
    MICROSOFT,
    attribute,
    is_constant,
    kind,
    operand,
    opset,
    present,
    source,
    subgraphs,
    walk,
)
from octavo.graph.shapes.dims import dims_of, fixed_dims, rank_of
from octavo.graph.shapes.image_rules import RULES as IMAGE_RULES
from octavo.rewrite.drafts import is_new

_UNKNOWN = ir.SymbolicDim(None)


def declare_shapes(editor: Editor) -> None:
    nodes = list(walk(editor.model.graph))
    _forget_traced_shapes(nodes)
    if any(_misleads_inference(node) or _has_unlike_branches(node) or _has_unguarded_body(node) for node in nodes):
        return  # The less onnxruntime knows of such a node's input, the less it gets wrong.
    for value in (value for node in filter(is_new, nodes) for value in node.outputs):
        _declare_shape(value)
    for graph in editor.model.graphs():
        _declare_outputs(graph)


def _forget_traced_shapes(nodes: list[ir.Node]) -> None:
    """What a model declares for inner values may be the shapes of one sample. onnxruntime would fold them into the
    nodes that rules have changed, and it infers the true ones by itself."""
    # ONNX refuses a Resize whose sizes are of unknown number, and that number is the same for every sample.
    resized_to = {operand(node, 3) for node in nodes if node.op_type == "Resize"}
    for value in (value for node in nodes if node.domain in {"", MICROSOFT} for value in node.outputs):
        if not value.is_graph_output() and value not in resized_to:
            value.shape = None
    for branch in (branch for node in nodes if kind(node) == "If" for branch in subgraphs(node)):
        for value in branch.outputs:
            if value.shape is not None and value.producer() is not None:
                value.shape = ir.Shape([None] * len(value.shape))


def _misleads_inference(node: ir.Node) -> bool:
    """Whether ONNX's inference refuses this node, or may give it other sizes than its kernel does."""
    if kind(node) == "PRelu":
        return (rank_of(source(node, 1)) or 0) > (rank_of(source(node)) or MAX_RANK)
    if kind(node) == "ConvTranspose" and attribute(node, "output_shape"):
        return True
    return _has_disputed_size(node) and kind(node) != "Resize"  # That one's input is hidden instead.


def _has_disputed_size(node: ir.Node) -> bool:
    """Whether a size is fixed before it, and unknown after it although nothing else is fed."""
    if kind(node) not in IMAGE_RULES or not all(map(is_constant, present(node.inputs[1:]))):
        return False
    sizes = zip(dims_of(source(node)) or (), dims_of(node.outputs[0]) or (), strict=False)
    return any(isinstance(before, int) and not isinstance(after, int) for before, after in sizes)


def _has_unguarded_body(node: ir.Node) -> bool:
    """No rule sees into it. With more sizes than stock has, onnxruntime would make more fusions there, some wrong."""
    return any(len(body) > 0 and all(IS_OPAQUE[inner] for inner in body) for body in subgraphs(node))


def _has_unlike_branches(node: ir.Node) -> bool:
    """Before opset 11 they had to be alike, so the model opens only as long as onnxruntime cannot tell."""
    is_old = kind(node) == "If" and opset(node) < 11
    return is_old and len({tuple(map(dims_of, branch.outputs)) for branch in subgraphs(node)}) > 1


def _with_hidden_sizes(build: Builder, value: ir.Value) -> ir.Value:
    """onnxruntime cannot infer how many sizes a Compress leaves."""
    sizes = build.op("Shape", value)
    return build.op("Reshape", value, build.op("Compress", sizes, build.op("Equal", sizes, sizes)))


def hide_sizes(editor: Editor) -> None:
    """Rules fold sizes, from which onnxruntime infers more than it would in the original. That must not reach a node
    that ONNX would then refuse although its kernel runs, or a Resize of 10 by 0.7, which ONNX takes to give 6."""
    nodes = list(walk(editor.model.graph))
    if editor.opset < 9 or any(map(_misleads_inference, nodes)):
        return  # The Shape that hides them could itself be folded, to false sizes.
    for node in nodes:
        if FAILS_INFERENCE[node] or (kind(node) == "Resize" and _has_disputed_size(node)):
            # A Resize's sizes keep their declared number.
            for index, x in enumerate(node.inputs[: 1 if node.op_type == "Resize" else None]):
                if x is not None and isinstance(x.type, ir.TensorType) and rank_of(x) and not is_constant(x):
                    editor.set_input(node, index, _with_hidden_sizes(editor.before(node), x))
        for branch in subgraphs(node) if _has_unlike_branches(node) else ():
            _hide_results(editor, branch)


def _hide_results(editor: Editor, branch: ir.Graph) -> None:
    for index, value in enumerate(branch.outputs):
        if isinstance(value.type, ir.TensorType) and rank_of(value) and value.producer() is not None:
            branch.append(last := ir.node("Identity", [value], name=editor.fresh_name("Identity")))
            branch.outputs[index] = _with_hidden_sizes(editor.before(last), value)
            branch.remove(last, safe=True)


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
