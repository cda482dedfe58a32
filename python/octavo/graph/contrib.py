"""The operators of onnxruntime's own that rules read. They gain inputs and attributes from release to release."""

from typing import NamedTuple

import onnx_ir as ir

from octavo.graph.queries import MICROSOFT, opset

# They generate text by running their bodies in a loop of their own.
SEARCHES = {f"{MICROSOFT}.{name}" for name in ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")}


class _Signature(NamedTuple):
    required: tuple[int, ...]  # The inputs that it must have.
    most_inputs: int | None
    attributes: str = ""


_WINDOW = "auto_pad channels_last kernel_shape pads strides"
_ATTENTION = "mask_filter_value num_heads scale unidirectional"
_SIGNATURES = {
    "Attention": _Signature(
        (0, 1), 7, f"{_ATTENTION} do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim"
    ),
    "BiasGelu": _Signature((0, 1), 2),
    "DequantizeLinear": _Signature((0, 1), 3, "axis"),
    "DynamicQuantizeLSTM": _Signature(
        (0, 1, 2, 8, 9, 10, 11),
        12,
        "activation_alpha activation_beta activations clip direction hidden_size input_forget",
    ),
    "DynamicQuantizeMatMul": _Signature((0, 1, 2), 5),
    "FastGelu": _Signature((0,), 2),
    "FusedMatMul": _Signature((0, 1), 2, "alpha transA transB transBatchA transBatchB"),
    "GatherBlockQuantized": _Signature((0, 1, 2), 4, "bits block_size gather_axis quantize_axis"),
    "Gelu": _Signature((0,), 1),
    "GroupQueryAttention": _Signature(
        (0, 5, 6),
        16,
        "causal do_rotary k_norm_epsilon k_quant_type kv_num_heads local_window_size num_heads q_norm_epsilon"
        " qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type",
    ),
    "LayerNormalization": _Signature((0, 1), 3, "axis epsilon stash_type"),
    "MatMulIntegerToFloat": _Signature((0, 1, 2, 3), 7),
    "MatMulNBits": _Signature((0, 1, 2), 6, "K N accuracy_level bits block_size"),
    "MultiHeadAttention": _Signature((0,), 10, _ATTENTION),
    "QAttention": _Signature((0, 1, 2, 3, 4), 9, f"{_ATTENTION} do_rotary past_present_share_buffer"),
    "QGemm": _Signature((0, 1, 2, 3, 4, 5), 9, "alpha transA transB"),
    "QLinearAdd": _Signature((0, 1, 3, 4, 6), 8),
    "QLinearAveragePool": _Signature((0, 1, 3), 5, f"{_WINDOW} ceil_mode count_include_pad"),
    "QLinearConcat": _Signature((0, 1, 2), None, "axis"),
    "QLinearConv": _Signature(tuple(range(8)), 9, f"{_WINDOW} dilations group"),
    "QLinearGlobalAveragePool": _Signature((0, 1, 3), 5, "channels_last"),
    "QLinearLeakyRelu": _Signature((0, 1, 3), 5, "alpha"),
    "QLinearMul": _Signature((0, 1, 3, 4, 6), 8),
    "QLinearReduceMean": _Signature((0, 1, 3), 5, "axes keepdims"),
    "QLinearSigmoid": _Signature((0, 1, 3), 5),
    "QLinearSoftmax": _Signature((0, 1, 3), 5, "axis opset"),
    "QuantizeLinear": _Signature((0, 1), 3, "axis"),
    "QuickGelu": _Signature((0,), 1, "alpha"),
    "RotaryEmbedding": _Signature(
        (0, 1, 2, 3), 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"
    ),
    "SimplifiedLayerNormalization": _Signature((0, 1), 2, "axis epsilon stash_type"),
    "SkipLayerNormalization": _Signature((0, 1, 2), 5, "epsilon"),
    "SkipSimplifiedLayerNormalization": _Signature((0, 1, 2), 4, "epsilon"),
}


def is_contrib(node: ir.Node) -> bool:
    """Two norms live in ONNX's domain, although ONNX has no schema for them."""
    if node.domain:
        return node.domain == MICROSOFT
    return node.op_type == "SimplifiedLayerNormalization" or (node.op_type == "LayerNormalization" and opset(node) < 17)


def unknown_part(node: ir.Node) -> str | None:
    """What a contrib node has that the rules for its operator were not written for."""
    signature = _SIGNATURES.get(node.op_type)
    if signature is None:
        return None
    given = {index for index, value in enumerate(node.inputs) if value is not None}
    if strange := sorted(node.attributes.keys() - signature.attributes.split()):
        return f"an attribute, {strange[0]!r},"
    too_many = signature.most_inputs is not None and max(given, default=0) >= signature.most_inputs
    return "a set of inputs" if too_many or not given.issuperset(signature.required) else None
