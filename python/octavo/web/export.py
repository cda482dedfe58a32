"""`optimize` for the web."""

import dataclasses
from collections import Counter

import onnx_ir as ir

from octavo.errors import ModelError
from octavo.files import model_files
from octavo.files.model_files import ModelSource
from octavo.files.sources import label
from octavo.graph.heavy_nodes import is_heavy
from octavo.graph.reasons import Remedy
from octavo.report import NodeReport
from octavo.rewrite.normalize.declare import declare_like_onnxruntime
from octavo.rewrite.normalize.uniform import make_uniform
from octavo.rewrite.pipeline import rewrite
from octavo.rewrite.reporting import describe
from octavo.web.bodies import seal_bodies
from octavo.web.plan import make_plan

_IN_A_BODY = "on the web, the body of an If, Loop or Scan runs in onnxruntime-web"


class PlanReports(list[NodeReport]):
    def __init__(self, reports: list[NodeReport], crossings: list[list[str]]) -> None:
        super().__init__(reports)
        self.crossings = crossings  # For each call to onnxruntime-web, the operators of its nodes.

    def describe_crossings(self) -> list[str]:
        if not self.crossings:
            return ["No crossings: the plan runs without onnxruntime-web."]
        count = f"{len(self.crossings)} crossing{'s' * (len(self.crossings) > 1)}"
        lines = (
            "  " + ", ".join(op if n == 1 else f"{n} {op}" for op, n in Counter(operators).most_common())
            for operators in self.crossings
        )
        return [f"{count}: the plan needs onnxruntime-web, for these nodes.", *lines]


def export(source: ModelSource, strict: bool, skip_padding: bool) -> tuple[bytes, PlanReports]:
    """The plan's bytes, and what became of the heavy nodes."""
    model = model_files.load(source, strict)
    try:
        in_bodies = _prepare(model)
        gained = rewrite(model, strict, skip_padding=skip_padding)
        reports = describe(model) + in_bodies
        if not gained:
            _prepare(model := model_files.load(source, strict))
        plan, crossings = make_plan(model)
    except ModelError as error:
        raise ModelError(f"{label(source)} cannot be prepared for the web: {error}") from error
    return plan, PlanReports(reports, crossings)


def _prepare(model: ir.Model) -> list[NodeReport]:
    """Returns the reports of the heavy nodes that it hid from the rewriter."""
    make_uniform(model)
    declare_like_onnxruntime(model)  # It cannot see through sealed nodes.
    heavy = filter(is_heavy, model.graph.all_nodes())
    in_bodies = [
        dataclasses.replace(described, reason=_IN_A_BODY, advice=Remedy.NONE.value)
        for node, described in zip(heavy, describe(model), strict=True)
        if node.graph is not model.graph
    ]
    seal_bodies(model.graph)
    return in_bodies
