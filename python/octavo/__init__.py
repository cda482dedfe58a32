"""Makes quantized ONNX models compute in integers, inside onnxruntime."""

import importlib
from typing import TYPE_CHECKING, Any

from octavo.dependencies import importing_the_rewriter
from octavo.errors import ModelError, RewriteWarning
from octavo.release import VERSION

if TYPE_CHECKING:
    from octavo import kernels
    from octavo.analysis.explanation import explain
    from octavo.library import library_path, register
    from octavo.optimizer import optimize
    from octavo.quantizer import quantize
    from octavo.runtime.patching import patch
    from octavo.session import InferenceSession

__version__ = VERSION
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

# Each name is imported at its first use. A start then pays only for what it needs, and a command can set the
# environment before onnxruntime reads it.
_HOMES = {
    "InferenceSession": "session",
    "explain": "analysis.explanation",
    "library_path": "library",
    "optimize": "optimizer",
    "patch": "runtime.patching",
    "quantize": "quantizer",
    "register": "library",
}
_MODULES = {"kernels", "quantizer", "report", "session"}
_NEED_ONNX = {"explain", "optimize", "quantize", "quantizer"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _MODULES:
        raise AttributeError(f"module 'octavo' has no attribute {name!r}")
    home = f"octavo.{_HOMES.get(name, name)}"
    if name in _NEED_ONNX:
        with importing_the_rewriter():
            importlib.import_module(home)
    module = importlib.import_module(home)
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
