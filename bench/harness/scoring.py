"""A model's time and accuracy in each engine, and Octavo's lead."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.harness import engines, tables
from octavo.analysis.accuracy import decibels, spectral_decibels

ENGINES = ("float", "stock", "openvino", "octavo")


@dataclass(frozen=True)
class Score:
    milliseconds: float
    decibels: float  # Of the first output against the float model.


def measure(folder: Path, feed: engines.Feed, threads: int, rounds: int = 7) -> dict[str, Score]:
    model = folder / "model.onnx"
    opened = (
        engines.stock(folder / "float.onnx", threads),
        engines.stock(model, threads),
        engines.openvino(model, feed, threads),
        engines.ours(model, threads),
    )
    running = {name: engine for name, engine in zip(ENGINES, opened, strict=True) if engine}
    outputs = {name: engine(feed)[0].copy() for name, engine in running.items()}
    # Speech comes out with a length and a phase that any rounding changes.
    is_speech = spectral_decibels(outputs["float"], outputs["stock"]) is not None
    compare = spectral_decibels if is_speech else decibels
    seconds = engines.median_seconds({name: partial(engine, feed) for name, engine in running.items()}, rounds)
    return {name: Score(1e3 * seconds[name], compare(outputs["float"], outputs[name]) or 0) for name in running}


def rival(scores: dict[str, Score]) -> str:
    """The fastest way to a right answer without Octavo. A peer more than 6 dB below stock is wrong."""
    floor = min(scores["stock"].decibels, 80) - 6
    right = [name for name, score in scores.items() if name != "octavo" and score.decibels >= floor]
    return min(right, key=lambda name: scores[name].milliseconds)


def lead(scores: dict[str, Score]) -> float:
    return scores[rival(scores)].milliseconds / scores["octavo"].milliseconds


def print_header() -> None:
    tables.header("model", "float", "stock", "OpenVINO", "Octavo", "lead", "over", "dB: stock, OpenVINO, Octavo")


def print_scores(name: str, scores: dict[str, Score]) -> None:
    times = (f"{scores[engine].milliseconds:.2f}" if engine in scores else "fails" for engine in ENGINES)
    accuracy = ", ".join(f"{scores[engine].decibels:.1f}" if engine in scores else "-" for engine in ENGINES[1:])
    tables.row(name, *times, f"{lead(scores):.2f}", rival(scores), accuracy)
