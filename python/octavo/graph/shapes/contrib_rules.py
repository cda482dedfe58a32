"""Types and dims after those of onnxruntime's own operators that often stay in a rewritten model."""

import onnx_ir as ir

from octavo.graph.queries import FLOAT, UINT8, attribute, operand, source
from octavo.graph.shapes import dims as algebra
from octavo.graph.shapes.dims import Symbol, describe, dims_of

_LIKE_THEIR_INPUT = {
    *("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding"),
    *("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"),
    *("LayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
}


def infer_contrib(node: ir.Node) -> None:
    x, result, name = operand(node, 0), node.outputs[0], node.op_type
    if x is None:
        return
    dims = dims_of(x)
    if name in _LIKE_THEIR_INPUT:
        describe(result, x.dtype, dims)
        for total in node.outputs[3:4]:  # A skip norm's sum.
            describe(total, x.dtype, dims)
    elif name == "SimplifiedLayerNormalization" and (gain := operand(node, 1)):
        describe(result, gain.dtype, dims)
    elif name in {"Attention", "GroupQueryAttention", "MultiHeadAttention"}:
        describe(result, x.dtype, dims and (*dims[:2], Symbol()))
    elif name == "DynamicQuantizeLSTM":
        frames, batch = dims[:2] if dims and len(dims) == 3 else (Symbol(), Symbol())
        directions = 2 if attribute(node, "direction") == "bidirectional" else 1
        state = directions, batch, attribute(node, "hidden_size") or Symbol()
        for output, shape in zip(node.outputs, ((frames, *state), state, state), strict=False):
            describe(output, FLOAT, shape)
    elif name == "MatMulNBits":
        describe(result, x.dtype, dims and (*dims[:-1], attribute(node, "N") or Symbol()))
    elif name == "GatherBlockQuantized" and (scale := operand(node, 2)):
        describe(result, scale.dtype, _gathered(node))
    elif name in {"EmbedLayerNormalization", "QEmbedLayerNormalization"} and (table := operand(node, 2)):
        width = dims_of(table)
        describe(result, FLOAT if name[0] == "Q" else table.dtype, dims and width and (*dims, width[-1]))
        for lengths in node.outputs[1:2]:
            describe(lengths, ir.DataType.INT32, dims and dims[:1])


def _gathered(node: ir.Node) -> algebra.Dims | None:
    table, ids = dims_of(source(node)), dims_of(operand(node, 1))
    axis, bits = attribute(node, "gather_axis", 0), attribute(node, "bits", 4)
    if not table or ids is None or not -len(table) <= axis < len(table) or bits not in {2, 4, 8}:
        return None
    axis %= len(table)
    if source(node).dtype == UINT8:  # Several numbers share each byte of the last axis.
        if axis == len(table) - 1:
            return None
        table = (*table[:-1], algebra.product([table[-1], 8 // bits]))
    return (*table[:axis], *ids, *table[axis + 1 :])
