"""Octavo and its peers behind one signature, and their times."""

import statistics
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


def stock(model: Path | bytes, threads: int = 1) -> Engine:
    session = ort.InferenceSession(model, quiet_options(threads), ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def saved(model: Path) -> Engine:
    session = ort.InferenceSession(model, octavo.register(quiet_options(1)), ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def ours(model: Path | bytes, threads: int = 1) -> Engine:
    session = octavo.InferenceSession(model, quiet_options(threads), ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def _openvino_request(model: Path | bytes, threads: int, **config: bool) -> Any:
    import openvino as ov

    core = ov.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    return core.compile_model(core.read_model(model), "CPU", settings | config).create_infer_request()


def openvino(model: Path | bytes, feed: Feed, threads: int = 1) -> Engine | None:
    """None if it cannot run this model."""
    try:
        request = _openvino_request(model, threads)
        request.infer(feed)
    except RuntimeError:
        return None
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def openvino_convolution(model: bytes, feed: Feed) -> Callable[[], float]:
    """Runs a model, and gives the mean seconds so far that OpenVINO's profiler counted for its convolution."""
    request = _openvino_request(model, 1, PERF_COUNT=True)

    def run() -> float:
        request.infer(feed, share_inputs=True, share_outputs=True)
        return sum(node.real_time.total_seconds() for node in request.profiling_info if "Convolution" in node.node_type)

    return run


def median_seconds(
    calls: Mapping[str, Callable[[], object]], rounds: int = 7, turn_seconds: float = 0.1
) -> dict[str, float]:
    return {name: statistics.median(times) for name, times in time_interleaved(calls, rounds, turn_seconds).items()}
