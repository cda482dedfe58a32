"""The model as it was given, before any rewriting."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from octavo.files.model_files import ModelSource

_TRANSLATED_SUFFIXES = {".pdmodel", ".json"}


def as_given(source: ModelSource, strict: bool = False) -> str | bytes:
    """The model as given, in a form that onnxruntime opens."""
    if isinstance(source, bytes):
        return source
    if isinstance(source, str | os.PathLike):
        if Path(source).suffix.lower() not in _TRANSLATED_SUFFIXES:
            return os.fspath(source)
        import onnx_ir as ir

        from octavo.files import model_files

        return ir.to_proto(model_files.load(source, strict)).SerializeToString()
    import onnx

    if not isinstance(source, onnx.ModelProto):
        raise TypeError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    return source.SerializeToString()


def is_ort_format(source: str | bytes) -> bool:
    """onnxruntime tells its own format by a file's suffix, and by the identifier in bytes."""
    return source[4:8] == b"ORTM" if isinstance(source, bytes) else source.lower().endswith(".ort")
