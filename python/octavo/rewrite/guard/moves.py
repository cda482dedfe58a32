"""Keeps onnxruntime from moving a quantizer, a Transpose or a Reshape to where it does harm."""

import numpy as np
import onnx_ir as ir

from octavo.graph.annotations import IS_NEW
from octavo.graph.editor import Builder, Editor, like
from octavo.graph.queries import (
    FLOAT,
    FLOAT16,
    MICROSOFT,
    UINT8,
    attribute,
    follows_from_constants,
    kind,
    operand,
    producer,
    source,
    subgraphs,
    walk,
)
from octavo.graph.shapes.dims import Symbol, dims_of, is_size
from octavo.graph.shapes.size_values import sizes_in
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import hide_dequantizer, quantizer_inputs
from octavo.rewrite.guard.paths import reaches_a_body, reaches_a_fork, reaches_ours, separate
from octavo.rewrite.match.quantized import Grid, grid_of, has_blocks, has_four_bits
from octavo.rewrite.match.tables import IDENTITY
from octavo.rewrite.normalize.move_quantizers import RESHAPING


def guard_quantizers(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime copies a QuantizeLinear back through movers. Where that reaches one of our nodes, it gives our output
    no type, and the session fails to open. Where it reaches a graph's output, it rounds that too."""
    if kind(node) != "QuantizeLinear" or not (reaches_ours(x := source(node)) or reaches_a_fork(x, IS_NEW[node])):
        return False
    build, result = editor.before(node), node.outputs[0]
    if isinstance(grid := grid_of(node), Grid) and x.dtype == FLOAT:
        editor.substitute(node, build.ours("Quantize", quantizer_inputs(x, grid, result.dtype), [like(result)]))
    elif x.dtype in {FLOAT, FLOAT16}:
        separate(editor, node)
    return True


def guard_bodies(editor: Editor) -> None:
    """onnxruntime copies a DequantizeLinear forward through movers too, and crashes if a body reads their result."""
    nodes = list(walk(editor.model.graph))
    branches = [(node, branch) for node in nodes if kind(node) == "If" for branch in subgraphs(node)]
    results = {own: outer for node, body in branches for own, outer in zip(body.outputs, node.outputs, strict=False)}
    for node in nodes:
        if kind(node) != "DequantizeLinear" or follows_from_constants(source(node)):
            continue
        if reaches_a_body(node.outputs[0], results):
            hide_dequantizer(editor, node.outputs[0])


def guard_unusual_codes(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime moves a Transpose of ours onto the codes before it: even in an opset that cannot transpose 4 bits,
    and without transposing the scales of blocks."""
    dequantizer = producer(source(node), "DequantizeLinear") if kind(node) == "Transpose" and IS_NEW[node] else None
    if dequantizer is None or not (has_four_bits(source(dequantizer)) or has_blocks(dequantizer)):
        return False
    separate(editor, node)
    return True


def guard_traced_outputs(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime merges a run of reshapes into one to the declared shape, which may be that of only one sample."""
    result = node.outputs[0] if kind(node) in RESHAPING else None
    if result is None or not result.is_graph_output() or result.dtype not in {FLOAT, FLOAT16}:
        return False
    sizes = zip(result.shape or (), dims_of(result) or (), strict=False)
    is_traced = any(isinstance(declared, int) and declared != known for declared, known in sizes)
    if not is_traced or not producer(source(node), *RESHAPING):
        return False
    separate(editor, node)
    return True


def guard_empty_reshapes(editor: Editor, node: ir.Node) -> bool:
    """Once we have folded a target's other sizes, onnxruntime writes -1 for the last that it cannot copy from the
    input. That fails where a copied size is 0."""
    if kind(node) != "Reshape" or not producer(operand(node, 1), "Concat"):
        return False
    before, target = dims_of(source(node)) or (), sizes_in(source(node, 1)) or ()
    is_copied = [before[axis : axis + 1] == (size,) for axis, size in enumerate(target) if isinstance(size, Symbol)]
    if is_copied.count(False) != 1 or not any(is_copied) or not all(map(is_size, target)):
        return False
    editor.set_input(node, 1, editor.before(node).op("Abs", source(node, 1)))
    return True


def _minds_the_layout(node: ir.Node) -> bool:
    """Whether onnxruntime goes wrong when it pushes a Transpose through this node."""
    name = kind(node)
    return (
        (name == "Resize" and "axes" in node.attributes)
        # With channels last, it rounds interpolated integers another way.
        or (name == "Resize" and attribute(node, "mode", "nearest") != "nearest" and source(node).dtype != FLOAT)
        or (name == "QuantizeLinear" and (has_four_bits(node.outputs[0]) or has_blocks(node)))
        or (name == "Resize" and attribute(node, "mode") == "cubic")
        or (name == "Pad" and operand(node, 3) is not None)
        or (name == f"{MICROSOFT}.QLinearSoftmax" and attribute(node, "opset", 1) < 13)
    )


def _behind_a_barrier(build: Builder, x: ir.Value) -> ir.Value:
    """No Transpose passes a sequence. In an opset that has none, a node of ours that only copies must do."""
    if build.editor.opset >= 11:
        return build.op("SequenceAt", build.op("SequenceConstruct", x), np.int64(0))
    if x.dtype == UINT8:
        return build.ours("Lookup", {"x": x, "table": IDENTITY}, [like(x)]).outputs[0]
    return with_drafts(build.ours("Elementwise", {"x": x}, [like(x)]), Draft()).outputs[0] if x.dtype == FLOAT else x


def guard_transposes(editor: Editor) -> None:
    """Ours must not reach such a node, and may travel far."""
    nodes = list(walk(editor.model.graph))
    if not any(kind(node) == "Transpose" and IS_NEW[node] for node in nodes):
        return
    for node in filter(_minds_the_layout, nodes):
        if not follows_from_constants(x := source(node)):
            editor.set_input(node, 0, _behind_a_barrier(editor.before(node), x))
