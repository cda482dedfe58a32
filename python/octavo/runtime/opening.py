"""Chooses what a session opens, the rewritten model or the one it was given, and hands that to onnxruntime."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxruntime as ort

from octavo import _native
from octavo.errors import ModelError, OutsideFolderError, RewriteWarning
from octavo.files.sources import is_ort_format
from octavo.library import RUNTIME_ERRORS, register
from octavo.runtime.session_options import supplies_any
from octavo.text import one_line, squeezed

if TYPE_CHECKING:
    import onnx_ir as ir

_CPU_PROVIDERS = {"CPUExecutionProvider", "AzureExecutionProvider"}


def is_worth_rewriting() -> bool:
    """The portable kernels are slower than onnxruntime's own, so they run only on request."""
    return _native.isa() != "portable" or os.environ.get("OCTAVO_ISA") == "portable"


def require_hook() -> None:
    if not hasattr(ort.InferenceSession, "_create_inference_session"):
        raise RuntimeError(
            f"onnxruntime {ort.__version__} has no InferenceSession._create_inference_session, which Octavo wraps; "
            "upgrade Octavo, or use octavo.optimize and octavo.register"
        )


def _accelerator(options: ort.SessionOptions, providers: Sequence[Any] | None) -> str | None:
    names = [entry[0] if isinstance(entry, tuple) else entry for entry in providers or ()]
    if not names and hasattr(options, "has_providers") and options.has_providers():
        return "a provider from the session options"
    # Azure's provider takes no nodes, so the one after it decides.
    first = next((name for name in names if name != "AzureExecutionProvider"), None)
    return None if first is None or first in _CPU_PROVIDERS else str(first)


@dataclass(frozen=True)
class Choice:
    outcome: str
    path: str | None = None  # Of the rewritten model, if there is one.
    unreadable: Exception | None = None  # Why Octavo could not read the model. onnxruntime still may.
    failed: bool = False  # Whether rewriting was tried, and went wrong.


def _failure(what: str, error: Exception) -> Choice:
    return Choice(f"left alone: {what}: {squeezed(error)[:400]}", failed=True)


class Opener:
    """Lives as long as its session, and keeps the rewritten files: `set_providers` opens them again."""

    def __init__(self, source: str | bytes, strict: bool, quantize: bool = False, has_options: bool = True) -> None:
        self.source, self.strict = source, strict
        self.label = source if isinstance(source, str) else "the model"
        self.supplies_initializers = False
        self.quantize, self._has_options = quantize, has_options
        self._for_cpu: Choice | None = None

    def choose(self, options: ort.SessionOptions, providers: Sequence[Any] | None) -> Choice:
        if accelerator := _accelerator(options, providers):
            return Choice(f"left alone: {accelerator} comes first")
        if not is_worth_rewriting():
            return Choice("left alone: only the portable kernels can be used")
        if is_ort_format(self.source):
            return Choice("left alone: it is in onnxruntime's own format")
        if self._for_cpu is None:
            try:
                self._for_cpu = self._rewrite(options)
            except OutsideFolderError:
                raise
            except Exception as error:
                self._for_cpu = _failure(f"rewriting raised {type(error).__name__}", error)
        return self._for_cpu

    def _rewrite(self, options: ort.SessionOptions) -> Choice:
        from octavo.files import model_files
        from octavo.graph.heavy_nodes import is_optimized, is_quantized
        from octavo.report import summarize
        from octavo.rewrite.pipeline import rewrite
        from octavo.rewrite.reporting import describe

        try:
            model = model_files.load(self.source, self.strict)
        except OutsideFolderError:
            raise
        except (ModelError, OSError) as error:
            return Choice(f"left alone: {error}", unreadable=error)
        if self._has_options and supplies_any(options, (n for graph in model.graphs() for n in graph.initializers)):
            self.supplies_initializers = True
            return Choice("left alone: the session options supply its initializers")
        if is_optimized(model):
            return Choice(f"already optimized: {summarize(describe(model))}")
        quantizes = self.quantize and not is_quantized(model)
        if quantizes:
            from octavo.quantizer import quantize_model

            model = quantize_model(model)
        was_float = not is_quantized(model)
        remark = " (the model is float)" if was_float else ""
        try:
            if not rewrite(model, self.strict):
                return Choice(f"left alone: it has nothing that Octavo rewrites{remark}")
        except ModelError as error:
            refusal = ModelError(f"{self.label} is not a valid ONNX model: {error}")
            return Choice(f"left alone: {refusal}", unreadable=refusal)
        done = "quantized and rewritten" if quantizes and not was_float else "rewritten"
        outcome = f"{done}{remark}: {summarize(describe(model))}"
        # onnxruntime's saved copy must not point into a folder that we remove.
        return Choice(outcome, self._store(model, inline=bool(options.optimized_model_filepath)))

    def _store(self, model: ir.Model, inline: bool) -> str:
        """In a file, whose weights are mapped rather than copied."""
        import shutil
        import tempfile
        from multiprocessing.util import Finalize

        from octavo.files import model_files

        folder = tempfile.mkdtemp(prefix="octavo-")
        # Unlike weakref.finalize, this runs when a worker process ends too, and never in a forked child.
        Finalize(self, shutil.rmtree, (folder, True), exitpriority=0)
        path = Path(folder, "model.onnx")
        model_files.write(model, path, None if inline else "model.onnx.data")
        return str(path)


def _open(session: ort.InferenceSession, choice: Choice, create: Callable[[], None]) -> None:
    """Calls onnxruntime's `create`. Afterwards the session names the original again, since libraries copy that file."""
    session._sess_options = register(session._sess_options or ort.SessionOptions())
    given = session._model_path
    session._model_path = choice.path or given
    try:
        create()
    finally:
        session._model_path = given


def open_choice(session: ort.InferenceSession, label: str, choice: Choice, create: Callable[[], None]) -> Choice:
    """Opens the original if the rewritten model is refused. Returns what was opened."""
    try:
        _open(session, choice, create)
    except RUNTIME_ERRORS as error:
        if choice.path is None:
            raise
        choice = _failure("onnxruntime refused the rewritten model", error)
        _open(session, choice, create)
    if choice.failed:
        warnings.warn(one_line(f"{label}: {choice.outcome}"), RewriteWarning, stacklevel=5)
    return choice
