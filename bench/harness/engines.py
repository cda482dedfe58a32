"""Octavo and its peers behind one signature, and their times."""

import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

import octavo
from octavo.analysis.engines import quiet_options
from octavo.analysis.timing import time_interleaved

Feed = dict[str, np.ndarray]
Engine = Callable[[Feed], list[np.ndarray]]

_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}


def stock(model: Path | bytes, threads: int = 1) -> Engine:
    session = ort.InferenceSession(model, quiet_options(threads), ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def saved(model: Path) -> Engine:
    session = ort.InferenceSession(model, octavo.register(quiet_options(1)), ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def ours(model: Path | bytes, threads: int = 1, quantize: bool = False) -> Engine:
    session = octavo.InferenceSession(model, quiet_options(threads), ["CPUExecutionProvider"], quantize=quantize)
    return lambda feed: session.run(None, feed)


def baseline(command: str, model: Path, threads: int = 1, quantize: bool = False) -> Engine:
    """The model as another release's `octavo` command saves it, on that release's library."""
    options = quiet_options(threads)
    options.register_custom_ops_library(subprocess.check_output([command, "info", "--library"], text=True).strip())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        subprocess.run([command, "quantize" if quantize else "optimize", model, path], check=True, capture_output=True)
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def _openvino_request(model: Path | bytes, threads: int, **config: object) -> Any:
    import openvino as ov

    core = ov.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    return core.compile_model(core.read_model(model), "CPU", settings | config).create_infer_request()


def openvino(model: Path | bytes, feed: Feed, threads: int = 1, own_precision: bool = False) -> Engine | None:
    """None if it cannot run this model. Its own precision for floats is bfloat16, where the CPU has that."""
    try:
        request = _openvino_request(model, threads, **({} if own_precision else _FLOAT32))
        request.infer(feed)
    except RuntimeError:
        return None
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def openvino_convolution(model: bytes, feed: Feed) -> Callable[[], float]:
    """Runs a model, and gives the mean seconds so far that OpenVINO's profiler counted for its convolution."""
    request = _openvino_request(model, 1, PERF_COUNT=True, **_FLOAT32)

    def run() -> float:
        request.infer(feed, share_inputs=True, share_outputs=True)
        return sum(node.real_time.total_seconds() for node in request.profiling_info if "Convolution" in node.node_type)

    return run


def median_seconds(
    calls: Mapping[str, Callable[[], object]], rounds: int = 7, turn_seconds: float = 0.1
) -> dict[str, float]:
    return {name: statistics.median(times) for name, times in time_interleaved(calls, rounds, turn_seconds).items()}
