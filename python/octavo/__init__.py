"""Makes quantized ONNX models compute in integers, inside onnxruntime."""

import importlib
from typing import TYPE_CHECKING, Any

from octavo import kernels
from octavo.errors import ModelError, RewriteWarning
from octavo.library import library_path, register
from octavo.runtime.patching import patch
from octavo.session import InferenceSession

if TYPE_CHECKING:
    from octavo.analysis.explanation import explain
    from octavo.optimizer import optimize
    from octavo.quantizer import quantize

__all__ = [
    "InferenceSession",
    "ModelError",
    "RewriteWarning",
    "explain",
    "kernels",
    "library_path",
    "optimize",
    "patch",
    "quantize",
    "register",
]

# These need onnx, which is slow to import, so they are loaded on first use.
_HOMES = {"explain": "octavo.analysis.explanation", "optimize": "octavo.optimizer", "quantize": "octavo.quantizer"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in {"quantizer", "report"}:
        return importlib.import_module(f"octavo.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("octavo")
    raise AttributeError(f"module 'octavo' has no attribute {name!r}")
