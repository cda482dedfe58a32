"""The small fused operators that onnxruntime's optimizers leave, spelled as plain ones."""

import numpy as np

from octavo.graph.queries import FLOAT, MICROSOFT, attribute, is_used, operand, source
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.dialects.spelling import Speller, Spelling


def _spell_skip_norm(speller: Speller) -> Spelling:
    node, build = speller.node, speller.build
    x, skip, gain = (source(node, i) for i in range(3))
    # The operator's result always has the shape of x, where an Add could grow it.
    sizes = zip((dims_of(x) or ())[::-1], (dims_of(skip) or ())[::-1], strict=False)
    if x.dtype != FLOAT or any(map(is_used, node.outputs[1:3])) or any(own == 1 != other for own, other in sizes):
        return None
    centered = node.op_type == "SkipLayerNormalization"
    shift, bias = ([operand(node, 3)], operand(node, 4)) if centered else ([], operand(node, 3))
    total = build.op("Add", x if bias is None else build.op("Add", x, bias), skip)
    twin, epsilon = node.op_type.removeprefix("Skip"), attribute(node, "epsilon", 1e-12)
    result = speller.named(speller.temporary.node(twin, total, gain, *shift, epsilon=epsilon))
    return dict(zip(node.outputs[::3], (result, total), strict=False))


def _spell_matmul(speller: Speller) -> Spelling:
    node, build = speller.node, speller.build
    ranks = [rank_of(value) or 0 for value in node.inputs]
    if source(node).dtype != FLOAT:
        return Reason("it is not quantized, and is not float32", Remedy.EXPORT_FLOAT32)
    if min(ranks) < 2:
        return Reason("an input may have fewer than two axes", Remedy.DECLARE_SHAPES)
    if attribute(node, "transBatchA", 0) or attribute(node, "transBatchB", 0):
        return Reason("it transposes its batch", Remedy.EXPORT_UNFUSED)
    sides = [
        build.op("Transpose", value, perm=[*range(rank - 2), rank - 1, rank - 2]) if attribute(node, flag, 0) else value
        for value, rank, flag in zip(node.inputs, ranks, ("transA", "transB"), strict=True)
    ]
    product, alpha = speller.named(speller.temporary.node("MatMul", *sides)), attribute(node, "alpha", 1.0)
    return {node.outputs[0]: product if alpha == 1 else build.op("Mul", product, np.float32(alpha))}


EXPANSIONS = {
    f"{MICROSOFT}.FusedMatMul": _spell_matmul,
    f"{MICROSOFT}.SkipLayerNormalization": _spell_skip_norm,
    f"{MICROSOFT}.SkipSimplifiedLayerNormalization": _spell_skip_norm,
}
