"""`python prepare.py WORKLOAD FOLDER`: writes a workload's plan, its feed and its reference answers for the browser."""

import base64
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

import octavo


def encode(arrays: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """As web/tools/tensors.js reads them."""
    return {
        name: {"type": array.dtype.name, "dims": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}
        for name, array in arrays.items()
    }


def prepare(workload: Path, folder: Path) -> None:
    feed = dict(np.load(workload / "inputs.npz"))
    octavo.optimize(workload / "model.onnx", folder / f"{workload.name}.octavo", target="web")
    native = octavo.InferenceSession(workload / "model.onnx")
    names = [output.name for output in native.get_outputs()]
    case = {
        "feed": feed,
        "truth": dict(zip(names, ort.InferenceSession(workload / "float.onnx").run(None, feed), strict=True)),
        "native": dict(zip(names, native.run(None, feed), strict=True)),
    }
    (folder / f"{workload.name}.json").write_text(json.dumps({key: encode(arrays) for key, arrays in case.items()}))


if __name__ == "__main__":
    prepare(*map(Path, sys.argv[1:]))
