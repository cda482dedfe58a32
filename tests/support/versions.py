import onnxruntime as ort
import pytest


def need_onnxruntime(minor, reason):
    """Skips a test whose reference, stock onnxruntime, is missing or wrong before release 1.`minor`."""
    if tuple(map(int, ort.__version__.split(".")[:2])) < (1, minor):
        pytest.skip(f"onnxruntime {ort.__version__} {reason}")
