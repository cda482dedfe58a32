"""What became of a model's heavy nodes."""

import onnx_ir as ir

from octavo.graph.heavy_nodes import computes_in_integers, is_heavy, is_quantized
from octavo.graph.queries import DOMAIN, attribute
from octavo.report import NodeReport
from octavo.rewrite.reasons import advise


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
