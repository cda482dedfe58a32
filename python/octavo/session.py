"""onnxruntime's session, on a model that is rewritten as it opens."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxruntime as ort

from octavo import _native
from octavo.library import register
from octavo.optimizer import rewrite_named

if TYPE_CHECKING:
    from octavo.model_files import ModelSource


def is_worth_rewriting() -> bool:
    """The portable kernels are slower than onnxruntime's own, so they run only on request."""
    return _native.isa() != "portable" or os.environ.get("OCTAVO_ISA") == "portable"


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must not take the files from its parent.
        shutil.rmtree(folder, ignore_errors=True)


class InferenceSession(ort.InferenceSession):  # type: ignore[misc]
    """Takes what onnxruntime's session takes, and an `onnx.ModelProto` too.

    With `strict`, every tensor is quantized exactly where and how the graph says. docs/numerics.md has the details.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: ort.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        strict: bool = False,
        **kwargs: Any,
    ) -> None:
        options = register(ort.SessionOptions() if sess_options is None else sess_options)
        super().__init__(self._prepare(path_or_bytes, strict), options, providers, provider_options, **kwargs)

    def _prepare(self, source: ModelSource, strict: bool) -> str | os.PathLike[str] | bytes:
        from octavo import model_files

        model = model_files.load(source)
        if not is_worth_rewriting() or not rewrite_named(model, model_files.label(source), strict):
            return source if isinstance(source, str | os.PathLike | bytes) else source.SerializeToString()
        # Weights in a file are mapped rather than copied. The file stays, since set_providers opens it again.
        folder = tempfile.mkdtemp(prefix="octavo-")
        weakref.finalize(self, _remove, folder, os.getpid())
        path = Path(folder, "model.onnx")
        model_files.write(model, path, "model.onnx.data")
        return path
