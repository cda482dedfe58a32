"""What became of a model's heavy nodes."""

from dataclasses import dataclass

import onnx_ir as ir

from octavo.rewrite.graph import DOMAIN, attribute, operand

_INTEGER = {
    "ConvInteger",
    "DynamicQuantizeMatMul",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "QAttention",
    "QGemm",
    "QLinearConv",
    "QLinearMatMul",
}
_HEAVY = _INTEGER | {
    "Attention",
    "Conv",
    "ConvTranspose",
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
    "MatMulNBits",
    "MultiHeadAttention",
    "DynamicQuantizeLSTM",
}


@dataclass(frozen=True)
class NodeReport:
    name: str
    operator: str
    runs_in: str  # "octavo" or "onnxruntime"
    arithmetic: str  # "int8", "float", or "as written" where that is onnxruntime's choice
    fused: str  # The steps of its epilogue.
    reason: str  # Why it is not in Octavo's integers. Empty if it is.


def _describe_ours(node: ir.Node) -> NodeReport:
    in_integers = node.op_type not in {"Attention", "FloatLinear"} and (
        node.op_type != "MatMul" or operand(node, 1) is not None
    )
    reason = "" if in_integers else node.meta.get("reason") or "the model does not quantize it"
    steps = " ".join(word for word in attribute(node, "steps", "").split() if word != "store")
    return NodeReport(node.name or "", node.op_type, "octavo", "int8" if in_integers else "float", steps, reason)


def describe(model: ir.Model) -> list[NodeReport]:
    return [
        _describe_ours(node)
        if node.domain == DOMAIN
        else NodeReport(
            node.name or "",
            node.op_type,
            "onnxruntime",
            "int8" if node.op_type in _INTEGER else "as written",
            "",
            node.meta.get("reason") or "Octavo has no operator for it",
        )
        for node in model.graph.all_nodes()
        if node.op_type in _HEAVY
    ]


def summarize(reports: list[NodeReport]) -> str:
    ours = [report for report in reports if report.runs_in == "octavo"]
    integer = sum(report.arithmetic == "int8" for report in ours)
    return (
        f"of {len(reports)} heavy nodes, {integer} in Octavo's integers, {len(ours) - integer} in its float, "
        f"{len(reports) - len(ours)} left to onnxruntime"
    )
