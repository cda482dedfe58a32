"""What became of a model's heavy nodes."""

from dataclasses import dataclass

import onnx_ir as ir

from octavo.advice import advise
from octavo.rewrite.graph import DOMAIN, attribute, operand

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


@dataclass(frozen=True)
class NodeReport:
    name: str
    operator: str
    runs_in: str  # "octavo" or "onnxruntime"
    arithmetic: str  # "int8", "float", or "as written" where that is onnxruntime's choice
    fused: str  # The steps of its epilogue.
    reason: str  # Why it is not in Octavo's integers. Empty if it is.
    advice: str = ""  # What to change about that.
    # The rest is measured, and only with `explain(..., measure=True)`.
    covers: tuple[str, ...] = ()  # The heavy nodes of the original that it computes.
    share: float | None = None  # Of the time under Octavo, from 0 to 1.
    stock_share: float | None = None  # Of the time in stock onnxruntime.
    stock_operator: str = ""  # What stock onnxruntime runs for those nodes.
    stock_arithmetic: str = ""  # "int8", "float" or "mixed"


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


def _describe(node: ir.Node, in_float_model: bool) -> NodeReport:
    name, in_integers = node.name or "", computes_in_integers(node)
    if node.domain == DOMAIN:
        runs_in, arithmetic = "octavo", "int8" if in_integers else "float"
        reason = "" if in_integers else node.meta.get("reason") or "the model does not quantize it"
        steps = " ".join(word for word in attribute(node, "steps", "").split() if word != "store")
    else:
        runs_in, arithmetic = "onnxruntime", "int8" if in_integers else "as written"
        default = "the model does not quantize it" if in_float_model else "Octavo has no operator for it"
        reason, steps = node.meta.get("reason") or default, ""
    return NodeReport(name, node.op_type, runs_in, arithmetic, steps, reason, advise(node.op_type, reason))


def describe(model: ir.Model) -> list[NodeReport]:
    heavy = list(filter(is_heavy, model.graph.all_nodes()))
    in_float_model = not is_quantized(model) and not any(map(computes_in_integers, heavy))
    return [_describe(node, in_float_model) for node in heavy]


def summarize(reports: list[NodeReport]) -> str:
    ours = [report for report in reports if report.runs_in == "octavo"]
    integer = sum(report.arithmetic == "int8" for report in ours)
    return (
        f"of {len(reports)} heavy nodes, {integer} in Octavo's integers, {len(ours) - integer} in its float, "
        f"{len(reports) - len(ours)} left to onnxruntime"
    )
