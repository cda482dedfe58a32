"""Rewriting ahead of time. The rewriter is imported on first use, which keeps `import octavo` quick."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from octavo.errors import ModelError

if TYPE_CHECKING:
    import onnx_ir as ir
    from numpy.typing import NDArray

    from octavo.model_files import ModelSource
    from octavo.report import NodeReport


def rewrite_named(model: ir.Model, name: str, strict: bool) -> bool:
    from octavo.rewrite import rewrite

    try:
        return rewrite(model, strict)
    except ModelError as error:
        raise ModelError(f"{name} is not a valid ONNX model: {error}") from error


def optimize(
    source: ModelSource,
    destination: str | os.PathLike[str],
    *,
    strict: bool = False,
    target: Literal["native", "web"] = "native",
) -> list[NodeReport]:
    """Saves a rewritten model, which any onnxruntime session can open once it has registered the library.

    With `target="web"` it saves a plan for the octavo-web package instead.
    The destination is written whole or not at all, and the source is never changed. Returns what `explain` would.
    """
    from octavo import model_files, report

    if target == "web":
        from octavo.web.export import export

        return export(source, Path(destination), strict)
    if target != "native":
        raise ValueError(f"target must be 'native' or 'web', not {target!r}")
    model, path = model_files.load(source, strict), Path(destination)
    model_files.check_destination(path, model, source)
    external = bool(model_files.external_tensors(model))
    lowered = rewrite_named(model, model_files.label(source), strict)
    reports = report.describe(model)
    model_files.save(model if lowered else model_files.load(source, strict), path, external)
    return reports


def explain(
    source: ModelSource,
    *,
    strict: bool = False,
    measure: bool = False,
    inputs: Mapping[str, NDArray[Any]] | None = None,
) -> list[NodeReport]:
    """Each heavy node: how it computes under Octavo, and if it is not in integers, why.

    With `measure` or `inputs`, the model is also run and profiled, in stock onnxruntime and under Octavo. That gives
    each node's share of the time and what stock makes of it. Inputs that are not given are invented.
    """
    from octavo import model_files
    from octavo.analysis.explanation import explain_model
    from octavo.analysis.inputs import make_feed

    model = model_files.load(source, strict)
    feed = make_feed(model, given=inputs) if measure or inputs is not None else None
    return explain_model(model, model_files.label(source), strict, feed).nodes
