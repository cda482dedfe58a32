"""Heavy nodes are products, convolutions, attention and recurrent layers: where a model spends its time."""

import onnx_ir as ir

from octavo.graph.queries import DOMAIN, attribute, operand

_INTEGER = {
    "ConvInteger",
    "DynamicQuantizeLSTM",
    "DynamicQuantizeMatMul",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "QAttention",
    "QGemm",
    "QLinearConv",
    "QLinearConvTranspose",
    "QLinearMatMul",
}
_HEAVY = _INTEGER | {
    "Attention",
    "BlockConv",
    "BlockLinear",
    "Conv",
    "ConvTranspose",
    "DepthwiseConv",
    "Einsum",
    "FloatLinear",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
    "Gemm",
    "GroupQueryAttention",
    "GRU",
    "Linear",
    "LSTM",
    "MatMul",
    "MatMulBnb4",
    "MatMulNBits",
    "MultiHeadAttention",
    "NhwcFusedConv",
    "RNN",
}
_QUANTIZED = _INTEGER | {"DequantizeLinear", "MatMulBnb4", "MatMulNBits"}
_INT8_ACCURACY_LEVEL = 4


def is_heavy(node: ir.Node) -> bool:
    return node.op_type in _HEAVY


def is_optimized(model: ir.Model) -> bool:
    return any(node.domain == DOMAIN for node in model.graph.all_nodes())


def is_quantized(model: ir.Model) -> bool:
    return any(node.op_type in _QUANTIZED for node in model.graph.all_nodes())


def computes_in_integers(node: ir.Node) -> bool:
    """Of a heavy node that runs as it stands, with no fusion still to come."""
    if node.domain == DOMAIN:
        return (
            node.op_type not in {"Attention", "FloatLinear"}
            and not attribute(node, "float_activations")
            and (node.op_type != "MatMul" or operand(node, 1) is not None)
        )
    if node.op_type == "MatMulNBits":
        return bool(attribute(node, "accuracy_level", 0) == _INT8_ACCURACY_LEVEL)
    return node.op_type in _INTEGER
