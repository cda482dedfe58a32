"""`optimize` for the web."""

import dataclasses
import tempfile
from pathlib import Path

import onnx_ir as ir

from octavo.errors import ModelError
from octavo.files import model_files
from octavo.files.model_files import ModelSource
from octavo.graph.heavy_nodes import is_heavy
from octavo.report import NodeReport
from octavo.rewrite.normalize.uniform import make_uniform
from octavo.rewrite.pipeline import rewrite
from octavo.rewrite.reporting import describe
from octavo.web.bodies import seal_bodies
from octavo.web.plan import make_plan


def export(source: ModelSource, destination: Path, strict: bool) -> list[NodeReport]:
    """Saves the plan whole or not at all."""
    model = model_files.load(source, strict)
    model_files.check_destination(destination, model, source)
    try:
        in_bodies = _prepare(model)
        gained = rewrite(model, strict)
        reports = describe(model) + in_bodies
        if not gained:
            _prepare(model := model_files.load(source, strict))
        plan = make_plan(model)
    except ModelError as error:
        raise ModelError(f"{model_files.label(source)} cannot be prepared for the web: {error}") from error
    with tempfile.TemporaryDirectory(prefix=".octavo-", dir=destination.parent) as folder:
        staged = Path(folder, destination.name)
        staged.write_bytes(plan)
        staged.replace(destination)
    return reports


def _prepare(model: ir.Model) -> list[NodeReport]:
    """Returns the reports of the heavy nodes that it hid from the rewriter."""
    make_uniform(model)
    heavy = filter(is_heavy, model.graph.all_nodes())
    in_bodies = [
        dataclasses.replace(described, reason="on the web, the body of an If, Loop or Scan runs in onnxruntime-web")
        for node, described in zip(heavy, describe(model), strict=True)
        if node.graph is not model.graph
    ]
    seal_bodies(model.graph)
    return in_bodies
