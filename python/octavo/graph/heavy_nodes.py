"""Heavy nodes are products, convolutions, attention and recurrent layers: where a model spends its time."""

import onnx_ir as ir

from octavo.format.operators import SCHEMAS, Product
from octavo.graph.queries import DOMAIN, attribute, named_input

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
    "Conv",
    "ConvTranspose",
    "Einsum",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
    "Gemm",
    "GroupQueryAttention",
    "GRU",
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


def product_of(node: ir.Node) -> Product:
    """What one of Octavo's nodes multiplies. A file may name an operator that this release lacks."""
    return SCHEMAS[node.op_type].product if node.op_type in SCHEMAS else Product.NONE


def is_heavy(node: ir.Node) -> bool:
    return product_of(node) != Product.NONE if node.domain == DOMAIN else node.op_type in _HEAVY


def is_optimized(model: ir.Model) -> bool:
    return any(node.domain == DOMAIN for node in model.graph.all_nodes())


def _widens_a_weight(node: ir.Node) -> bool:
    """Weight-only models may dequantize by a Cast and a Mul."""
    codes = node.inputs[0].const_value if node.op_type == "Cast" and node.inputs and node.inputs[0] else None
    is_matrix = codes is not None and codes.dtype == ir.DataType.INT8 and len(codes.shape) > 1
    return is_matrix and any(reader.op_type == "Mul" for reader in node.successors())


def is_quantized(model: ir.Model) -> bool:
    return any(node.op_type in _QUANTIZED or _widens_a_weight(node) for node in model.graph.all_nodes())


def computes_in_integers(node: ir.Node) -> bool:
    """Of a heavy node that runs as it stands, with no fusion still to come."""
    if node.domain == DOMAIN:
        if node.op_type in {"Attention", "CachedAttention"}:
            return bool(attribute(node, "integer"))
        if node.op_type == "MatMul":
            return named_input(node, "a_scale") is not None
        return product_of(node) != Product.FLOATS and not attribute(node, "float_activations")
    if node.op_type == "MatMulNBits":
        return bool(attribute(node, "accuracy_level", 0) == _INT8_ACCURACY_LEVEL)
    return node.op_type in _INTEGER
