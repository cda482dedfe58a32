"""Stock onnxruntime, Octavo and the float original, side by side."""

import gc
import importlib
import multiprocessing
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
import psutil

from octavo.analysis import engines
from octavo.analysis.accuracy import overlap_cosine, overlap_fidelity
from octavo.analysis.timing import Timing, time_until_sure
from octavo.files.feeds import Feed
from octavo.library import opening
from octavo.quantizer.fidelity import worst_of
from octavo.runtime.settings import Settings


@dataclass(frozen=True)
class Score:
    milliseconds: float  # The median.
    low_milliseconds: float  # The 10th percentile.
    high_milliseconds: float  # The 90th.
    runs: int
    speedup: float  # Over stock: the median of the rounds' ratios.
    low_speedup: float  # With the next, a range that holds the true figure with 95% confidence.
    high_speedup: float
    megabytes: float
    # Of the worst output, against the float model, or without one against stock.
    decibels: float | None = None
    worst_channel_decibels: float | None = None
    top_class_agreement: float | None = None
    cosine: float | None = None


@dataclass(frozen=True)
class Benchmark:
    scores: dict[str, Score]  # The first engine is the reference for accuracy.
    timing: Timing
    outcome: str  # What Octavo's session did to the model.


def _open(engine: str, path: str, threads: int, settings: Settings) -> ort.InferenceSession:
    options = engines.quiet_options(threads)
    with opening(path):
        if engine == "octavo":
            return engines.open_octavo(path, options, settings.strict, settings.quantize)
        return engines.open_stock(path, options)


def _resident_growth(engine: str, path: str, threads: int, settings: Settings, feed: Feed) -> int:
    importlib.import_module("octavo.rewrite.pipeline")  # Python modules are not the model's memory.
    before = psutil.Process().memory_info().rss
    session = _open(engine, path, threads, settings)
    engines.run(session, feed, path)
    gc.collect()
    return max(0, int(psutil.Process().memory_info().rss - before))


def _megabytes(engine: str, path: str, threads: int, settings: Settings, feed: Feed) -> float:
    """In a new process, since this one would reuse what other sessions have freed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_resident_growth, engine, path, threads, settings, feed).result() / 1e6


def _accuracy(truth: dict[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    """The last fields of a score, or none if no output is a float tensor."""
    names = [(name, name) for name in truth if name in results] or zip(truth, results, strict=False)
    pairs = {name: (truth[name], results[other]) for name, other in names}
    tensors = {name: pair for name, pair in pairs.items() if all(isinstance(x, np.ndarray) for x in pair)}
    floats = {name: pair for name, pair in tensors.items() if pair[0].dtype.kind == "f"}
    if not (worst := worst_of(overlap_fidelity(name, *pair) for name, pair in floats.items())):
        return {}
    return {
        "decibels": worst.decibels,
        "worst_channel_decibels": worst.worst_channel,
        "top_class_agreement": worst.top_class,
        "cosine": min(overlap_cosine(*pair) for pair in floats.values()),
    }


def benchmark(
    paths: Mapping[str, str], feed: Feed, settings: Settings, *, threads: int, rounds: int | None, judges_accuracy: bool
) -> Benchmark:
    """`paths` has the model that each engine runs: "float" if there is one, then "stock" and "octavo"."""
    sessions = {engine: _open(engine, path, threads, settings) for engine, path in paths.items()}
    outputs = {engine: engines.run(session, feed, paths[engine]) for engine, session in sessions.items()}
    calls = {engine: engines.bare_call(session, feed) for engine, session in sessions.items()}
    timing, reference = time_until_sure(calls, ("octavo", "stock"), threads, rounds), next(iter(paths))
    scores = {}
    for engine, path in paths.items():
        times = np.concatenate(timing.seconds(engine))
        low, median, high = map(float, 1e3 * np.percentile(times, [10, 50, 90]))
        speedup = timing.speedup(engine, "stock")
        scores[engine] = Score(
            median,
            low,
            high,
            runs=len(times),
            speedup=speedup.middle,
            low_speedup=speedup.low,
            high_speedup=speedup.high,
            megabytes=_megabytes(engine, path, threads, settings, feed),
            **(_accuracy(outputs[reference], outputs[engine]) if judges_accuracy and engine != reference else {}),
        )
    return Benchmark(scores, timing, sessions["octavo"].outcome)
