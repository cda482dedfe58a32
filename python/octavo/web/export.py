"""`optimize` for the web."""

import dataclasses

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


def export(source: ModelSource, strict: bool, skip_padding: bool) -> tuple[bytes, list[NodeReport]]:
    """The plan's bytes, and what became of the heavy nodes."""
    model = model_files.load(source, strict)
    try:
        in_bodies = _prepare(model)
        gained = rewrite(model, strict, skip_padding=skip_padding)
        reports = describe(model) + in_bodies
        if not gained:
            _prepare(model := model_files.load(source, strict))
        plan = make_plan(model)
    except ModelError as error:
        raise ModelError(f"{label(source)} cannot be prepared for the web: {error}") from error
    return plan, reports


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
