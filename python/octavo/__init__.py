"""Makes quantized ONNX models compute in integers, inside onnxruntime."""

from octavo import kernels
from octavo.errors import ModelError
from octavo.integrations.patching import patch
from octavo.library import library_path, register
from octavo.optimizer import explain, optimize
from octavo.quantizer import quantize
from octavo.session import InferenceSession

__all__ = [
    "InferenceSession",
    "ModelError",
    "explain",
    "kernels",
    "library_path",
    "optimize",
    "patch",
    "quantize",
    "register",
]


def __getattr__(name: str) -> str:
    """`__version__`, read on request, since the metadata machinery is slow to import."""
    if name != "__version__":
        raise AttributeError(f"module 'octavo' has no attribute {name!r}")
    from importlib.metadata import version

    return version("octavo")
