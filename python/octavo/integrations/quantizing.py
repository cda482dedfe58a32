"""The quantizing step of `patch(quantize=True)`."""

import tempfile
from pathlib import Path

import onnx_ir as ir

from octavo import model_files


def quantize_for_session(model: ir.Model) -> ir.Model:
    """A float model in its int8 dynamic form."""
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory(prefix="octavo-") as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        model_files.write(model, source, "float.onnx.data")  # The quantizer writes beside its input.
        quantize_dynamic(source, result, op_types_to_quantize=["MatMul", "Gemm"], per_channel=True)
        return model_files.load(result.read_bytes())
