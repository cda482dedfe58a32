"""What became of a model's heavy nodes."""

import onnx_ir as ir

from octavo.graph.annotations import IS_FOLDABLE
from octavo.graph.heavy_nodes import computes_in_integers, is_heavy, is_quantized
from octavo.graph.queries import DOMAIN, attribute
from octavo.graph.reasons import REASON, Reason, Remedy
from octavo.report import NodeReport

_NOT_QUANTIZED = Reason("the model does not quantize it", Remedy.QUANTIZE)
_NO_OPERATOR = "Octavo has no operator for it"
_REMEDY_WITHOUT_OPERATOR = {
    "Einsum": Remedy.EXPORT_MATMUL,
    "MatMulBnb4": Remedy.REQUANTIZE_BLOCKS,
    **dict.fromkeys(("FusedConv", "FusedGemm", "NhwcFusedConv"), Remedy.EXPORT_UNFUSED),
}


def _reason(node: ir.Node, in_float_model: bool) -> Reason | None:
    if node.domain == DOMAIN and computes_in_integers(node):
        return REASON[node] if node.op_type == "Attention" else None  # Why it computes padding.
    if IS_FOLDABLE[node]:
        return Reason("it follows from constants, so onnxruntime computes it once", Remedy.NONE_NEEDED)
    if recorded := REASON[node]:
        return recorded
    if node.domain == DOMAIN:
        multiplies_activations = node.op_type in {"Attention", "CachedAttention", "MatMul"}
        return Reason("it is computed in float", Remedy.NO_WEIGHT) if multiplies_activations else _NOT_QUANTIZED
    if in_float_model and node.op_type in {"Conv", "ConvTranspose", "Gemm", "MatMul"}:
        return _NOT_QUANTIZED
    return Reason(_NO_OPERATOR, _REMEDY_WITHOUT_OPERATOR.get(node.op_type, Remedy.NONE))


def _describe(node: ir.Node, in_float_model: bool) -> NodeReport:
    is_ours, reason = node.domain == DOMAIN, _reason(node, in_float_model)
    steps = attribute(node, "steps", "").split() if is_ours else []
    return NodeReport(
        name=node.name or "",
        operator=node.op_type,
        runs_in="octavo" if is_ours else "onnxruntime",
        arithmetic="int8" if computes_in_integers(node) else "float" if is_ours else "as written",
        fused=" ".join(step for step in steps if step != "store"),
        reason=reason.text if reason else "",
        advice=reason.remedy.value if reason else "",
    )


def describe(model: ir.Model) -> list[NodeReport]:
    heavy = list(filter(is_heavy, model.graph.all_nodes()))
    in_float_model = not is_quantized(model) and not any(map(computes_in_integers, heavy))
    return [_describe(node, in_float_model) for node in heavy]
