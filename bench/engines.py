"""Octavo and its peers behind one signature, and their times."""

import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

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


def openvino(model: Path | bytes, feed: Feed, threads: int = 1) -> Engine | None:
    """None if it cannot run this model."""
    import openvino as ov

    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    try:
        core = ov.Core()
        request = core.compile_model(core.read_model(model), "CPU", config).create_infer_request()
        request.infer(feed)
    except RuntimeError:
        return None
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def median_seconds(
    calls: Mapping[str, Callable[[], object]], rounds: int = 7, turn_seconds: float = 0.1
) -> dict[str, float]:
    return {name: statistics.median(times) for name, times in time_interleaved(calls, rounds, turn_seconds).items()}
