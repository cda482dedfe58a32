"""Rewriting ahead of time."""

import os
from functools import partial
from pathlib import Path
from typing import Literal

import onnx_ir as ir

from octavo.errors import ModelError, RewriteError
from octavo.files import model_files
from octavo.files.model_files import ModelSource
from octavo.files.sources import as_given
from octavo.library import refusal
from octavo.report import NodeReport
from octavo.rewrite.pipeline import rewrite
from octavo.rewrite.reporting import describe
from octavo.text import squeezed
from octavo.web.export import export


def rewrite_named(model: ir.Model, name: str, strict: bool) -> bool:
    try:
        return rewrite(model, strict)
    except ModelError as error:
        raise ModelError(f"{name} is not a valid ONNX model: {error}") from error
    except Exception as error:
        raise RewriteError(f"Octavo failed to rewrite {name}: {type(error).__name__}: {squeezed(error)}") from error


def _check_opens(source: ModelSource, strict: bool, result: Path) -> None:
    """An original that does not open either, for want of its own custom operators perhaps, excuses the result."""
    if (cause := refusal(str(result))) and not refusal(as_given(source, strict)):
        name = model_files.label(source)
        raise RewriteError(f"onnxruntime opens {name}, but not what Octavo made of it: {cause}")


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
    if target == "web":
        return export(source, Path(destination), strict)
    if target != "native":
        raise ValueError(f"target must be 'native' or 'web', not {target!r}")
    model, path = model_files.load(source, strict), Path(destination)
    model_files.check_destination(path, model, source)
    external = bool(model_files.external_tensors(model))
    lowered = rewrite_named(model, model_files.label(source), strict)
    reports = describe(model)
    model_files.save(
        model if lowered else model_files.load(source, strict), path, external, partial(_check_opens, source, strict)
    )
    return reports
