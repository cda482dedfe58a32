"""The model as it was given, before any rewriting. Nothing here needs onnx."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from octavo.errors import OutsideFolderError
from octavo.files.outline import data_locations

if TYPE_CHECKING:
    import onnx

_PADDLE_SUFFIXES = {".pdmodel", ".json"}


def plain_source(source: str | os.PathLike[str] | bytes | onnx.ModelProto) -> str | bytes:
    """A path or bytes, either of which can be read more than once."""
    if isinstance(source, bytes):
        return source
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes() if Path(source).is_fifo() else os.fspath(source)
    # Whoever has a ModelProto has imported onnx.
    if "onnx" not in sys.modules or not isinstance(source, sys.modules["onnx"].ModelProto):
        raise TypeError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    return bytes(source.SerializeToString())


def label(source: object) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"


def is_ort_format(source: str | bytes) -> bool:
    """onnxruntime tells its own format by a file's suffix, and by the identifier in bytes."""
    return source[4:8] == b"ORTM" if isinstance(source, bytes) else source.lower().endswith(".ort")


def needs_translation(source: object) -> bool:
    """By name alone, so that a damaged PaddlePaddle model is reported as one."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _PADDLE_SUFFIXES


def data_file(model: Path, location: str) -> Path:
    """Where external data lies. It may be beside the model's target too, as in a hub's cache, where both are links."""
    path = (model.parent / location).resolve()
    folders = model.parent.resolve(), model.resolve().parent
    if Path(location).is_absolute() or not any(map(path.is_relative_to, folders)):
        raise OutsideFolderError(f"{model} names external data outside its folder: {location!r}")
    return path


def source_files(source: object) -> list[Path]:
    """The model's file, and those of its weights that exist. Links are not followed, since they may change."""
    if not isinstance(source, str | os.PathLike) or not (path := Path(source).absolute()).is_file():
        return []
    names = [path.with_suffix(".pdiparams").name] if needs_translation(path) else data_locations(path)
    return [path, *(path.parent / name for name in names if (path.parent / name).is_file())]
