"""The small fused operators that onnxruntime's optimizers leave, spelled as what the other passes know."""

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Editor
from octavo.graph.queries import FLOAT, MICROSOFT, attribute, is_used, operand
from octavo.graph.shapes.dims import rank_of
from octavo.rewrite.drafts import is_new
from octavo.rewrite.fuse.norm import emit_norm, read_norm_operator


def _expand_norm(editor: Editor, node: ir.Node, x: ir.Value) -> bool:
    """Early versions of both norms live in ONNX's own domain, which has no schema for them."""
    centered = "Simplified" not in node.op_type
    norm = read_norm_operator(node, x, operand(node, 1), operand(node, 2), centered, 1e-5)
    if norm is None or any(map(is_used, node.outputs[1:])):
        return False
    editor.substitute(node, emit_norm(editor.before(node), norm))
    return True


def _expand_skip_norm(editor: Editor, node: ir.Node, x: ir.Value) -> bool:
    centered = node.op_type == "SkipLayerNormalization"
    skip, gain = operand(node, 1), operand(node, 2)
    shift, bias = (operand(node, 3), operand(node, 4)) if centered else (None, operand(node, 3))
    if (
        skip is None
        or any(map(is_used, node.outputs[1:3]))
        or not read_norm_operator(node, x, gain, shift, centered, 0)
    ):
        return False
    build = editor.before(node)
    total = build.op("Add", x if bias is None else build.op("Add", x, bias), skip)
    norm = read_norm_operator(node, total, gain, shift, centered, 1e-12)
    if norm is None:
        editor.prune(total)
        return False
    fused = emit_norm(build, norm)
    for old, new in zip(node.outputs[::3], (fused.outputs[0], total), strict=False):
        if is_used(old):
            editor.replace(old, new)
    return True


def _expand_activation(editor: Editor, node: ir.Node, x: ir.Value) -> bool:
    """Worth it only after a product, whose epilogue will take the pieces in."""
    maker = x.producer()
    if maker is None or not (is_new(maker) or maker.op_type in {"Add", "Gemm", "MatMul", "Mul"}):
        return False
    build, bias = editor.before(node), operand(node, 1)
    if node.op_type == "QuickGelu":
        slope = np.float32(attribute(node, "alpha", 1.702))
        last = build.node("Mul", x, build.op("Sigmoid", build.op("Mul", x, slope)))
    elif bias is not None:
        last = build.node(
            "Gelu" if node.op_type == "BiasGelu" else "FastGelu", build.op("Add", x, bias), domain=MICROSOFT
        )
    else:
        return False
    editor.substitute(node, last)
    return True


def _expand_matmul(editor: Editor, node: ir.Node, x: ir.Value) -> bool:
    ranks = [rank_of(value) or 0 for value in node.inputs]
    if len(ranks) != 2 or min(ranks) < 2 or attribute(node, "transBatchA", 0) or attribute(node, "transBatchB", 0):
        return False
    build = editor.before(node)
    sides = [
        build.op("Transpose", value, perm=[*range(rank - 2), rank - 1, rank - 2]) if attribute(node, flag, 0) else value
        for value, rank, flag in zip(node.inputs, ranks, ("transA", "transB"), strict=True)
    ]
    product, alpha = build.node("MatMul", *sides), attribute(node, "alpha", 1.0)
    product.name = node.name or product.name
    editor.replace(
        node.outputs[0], product.outputs[0] if alpha == 1 else build.op("Mul", product.outputs[0], np.float32(alpha))
    )
    return True


_EXPANSIONS = {
    ("", "SimplifiedLayerNormalization"): _expand_norm,
    (MICROSOFT, "SkipLayerNormalization"): _expand_skip_norm,
    (MICROSOFT, "SkipSimplifiedLayerNormalization"): _expand_skip_norm,
    (MICROSOFT, "BiasGelu"): _expand_activation,
    (MICROSOFT, "FastGelu"): _expand_activation,
    (MICROSOFT, "QuickGelu"): _expand_activation,
    (MICROSOFT, "FusedMatMul"): _expand_matmul,
}


def expand_contrib(editor: Editor, node: ir.Node) -> bool:
    is_early_norm = (node.domain, node.op_type) == ("", "LayerNormalization") and (node.version or 0) < 17
    expand, x = _expand_norm if is_early_norm else _EXPANSIONS.get((node.domain, node.op_type)), operand(node, 0)
    return expand is not None and x is not None and x.dtype == FLOAT and expand(editor, node, x)
