"""Stock onnxruntime, Octavo and the float original, side by side."""

import gc
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort
import psutil

from octavo.analysis import engines
from octavo.analysis.accuracy import overlap_fidelity
from octavo.analysis.timing import time_interleaved
from octavo.files.feeds import Feed
from octavo.library import opening
from octavo.quantizer.fidelity import Fidelity, worst_of


@dataclass(frozen=True)
class Score:
    milliseconds: float  # The median.
    low_milliseconds: float  # The 10th percentile.
    high_milliseconds: float  # The 90th.
    runs: int
    speedup: float  # Over stock.
    megabytes: float
    decibels: float | None  # Of the worst output, against the float model, or without one against stock.
    worst_channel_decibels: float | None
    top_class_agreement: float | None


def _open(engine: str, path: str, threads: int, strict: bool) -> ort.InferenceSession:
    options = engines.quiet_options(threads)
    with opening(path):
        return engines.open_octavo(path, options, strict) if engine == "octavo" else engines.open_stock(path, options)


def _resident_growth(engine: str, path: str, threads: int, strict: bool, feed: Feed) -> int:
    importlib.import_module("octavo.rewrite.pipeline")  # Python modules are not the model's memory.
    before = psutil.Process().memory_info().rss
    session = _open(engine, path, threads, strict)
    engines.run(session, feed, path)
    gc.collect()
    return max(0, int(psutil.Process().memory_info().rss - before))


def _megabytes(engine: str, path: str, threads: int, strict: bool, feed: Feed) -> float:
    """In a new process, since this one would reuse what other sessions have freed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_resident_growth, engine, path, threads, strict, feed).result() / 1e6


def _worst_output(truth: dict[str, Any], results: dict[str, Any]) -> Fidelity | None:
    names = [(name, name) for name in truth if name in results] or zip(truth, results, strict=False)
    pairs = {name: (truth[name], results[other]) for name, other in names}
    tensors = {name: pair for name, pair in pairs.items() if all(isinstance(x, np.ndarray) for x in pair)}
    return worst_of(overlap_fidelity(name, *pair) for name, pair in tensors.items() if pair[0].dtype.kind == "f")


def benchmark(
    model: str, float_model: str | None, feed: Feed, *, threads: int, strict: bool, rounds: int
) -> dict[str, Score]:
    paths = ({"float": float_model} if float_model else {}) | {"stock": model, "octavo": model}
    sessions = {engine: _open(engine, path, threads, strict) for engine, path in paths.items()}
    outputs = {engine: engines.run(session, feed, paths[engine]) for engine, session in sessions.items()}
    calls = {engine: partial(engines.run, session, feed, paths[engine]) for engine, session in sessions.items()}
    times, reference = time_interleaved(calls, rounds), next(iter(paths))
    scores = {}
    for engine, path in paths.items():
        low, median, high = map(float, 1e3 * np.percentile(times[engine], [10, 50, 90]))
        worst = None if engine == reference else _worst_output(outputs[reference], outputs[engine])
        scores[engine] = Score(
            median,
            low,
            high,
            runs=len(times[engine]),
            speedup=1e3 * float(np.median(times["stock"])) / median,
            megabytes=_megabytes(engine, path, threads, strict, feed),
            decibels=worst.decibels if worst else None,
            worst_channel_decibels=worst.worst_channel if worst else None,
            top_class_agreement=worst.top_class if worst else None,
        )
    return scores
