"""A model's time and accuracy in each engine, and Octavo's lead."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.harness import engines, tables
from bench.models.folder import given_to_octavo
from octavo.analysis.accuracy import decibels, spectral_decibels

PEERS = {"float": "float", "stock": "stock", "openvino": "OpenVINO", "openvino-float": "OpenVINO on float"}
HEADINGS = PEERS | {"octavo": "Octavo"}


@dataclass(frozen=True)
class Score:
    milliseconds: float
    decibels: float  # Of the first output against the float model.


def open_engines(folder: Path, feed: engines.Feed, threads: int, baseline: str | None) -> dict[str, engines.Engine]:
    """The engines that can run the model."""
    original, model = folder / "float.onnx", folder / "model.onnx"
    given, quantize = given_to_octavo(folder)
    may_choose = "ONEDNN_MAX_CPU_ISA" not in os.environ  # Under that cap, OpenVINO fails if it chooses bfloat16.
    opened = {
        "float": engines.stock(original, threads),
        "stock": engines.stock(model, threads),
        "openvino": engines.openvino(model, feed, threads),
        "openvino-float": engines.openvino(original, feed, threads, own_precision=may_choose),
        "baseline": engines.baseline(baseline, given, threads, quantize) if baseline else None,
        "octavo": engines.ours(given, threads, quantize),
    }
    return {name: engine for name, engine in opened.items() if engine}


def measure(
    folder: Path, feed: engines.Feed, threads: int, rounds: int = 7, baseline: str | None = None
) -> dict[str, Score]:
    running = open_engines(folder, feed, threads, baseline)
    outputs = {name: engine(feed)[0].copy() for name, engine in running.items()}
    # Speech comes out with a length and a phase that any rounding changes.
    is_speech = spectral_decibels(outputs["float"], outputs["stock"]) is not None
    compare = spectral_decibels if is_speech else decibels
    seconds = engines.median_seconds({name: partial(engine, feed) for name, engine in running.items()}, rounds)
    return {name: Score(1e3 * seconds[name], compare(outputs["float"], outputs[name]) or 0) for name in running}


def rival(scores: dict[str, Score]) -> str:
    """The fastest way to a right answer without Octavo. A peer more than 6 dB below stock is wrong."""
    floor = min(scores["stock"].decibels, 80) - 6
    right = [name for name, score in scores.items() if name in PEERS and score.decibels >= floor]
    return min(right, key=lambda name: scores[name].milliseconds)


def lead(scores: dict[str, Score]) -> float:
    return scores[rival(scores)].milliseconds / scores["octavo"].milliseconds


def print_header(has_baseline: bool = False) -> None:
    gain = ["baseline", "gain"] * has_baseline
    tables.header("model", *HEADINGS.values(), "lead", "over", "stock dB", "OpenVINO dB", "Octavo dB", *gain)


def print_scores(name: str, scores: dict[str, Score]) -> None:
    times = (f"{scores[engine].milliseconds:.2f}" if engine in scores else "fails" for engine in HEADINGS)
    accuracy = (
        f"{scores[engine].decibels:.1f}" if engine in scores else "-" for engine in ("stock", "openvino", "octavo")
    )
    cells = [*times, f"{lead(scores):.2f}", rival(scores), *accuracy]
    if before := scores.get("baseline"):
        cells += [f"{before.milliseconds:.2f}", f"{before.milliseconds / scores['octavo'].milliseconds:.2f}"]
    tables.row(name, *cells)
