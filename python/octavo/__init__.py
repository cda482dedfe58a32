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
