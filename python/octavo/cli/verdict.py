"""What `bench` found, in plain words."""

import math
import shlex

from octavo.analysis.benchmark import Benchmark, Score
from octavo.analysis.timing import TOLERANCE
from octavo.cli.lineup import Lineup
from octavo.cli.output import format_cosine, format_decibels
from octavo.files.lookup import FoundModel
from octavo.quantizer.fidelity import LEAST_AGREEMENT
from octavo.runtime.settings import Settings
from octavo.text import format_share

_LEAST_GAIN = 1.05
_SAME_DECIBELS = 1.5  # Two roundings of one model differ by about this much from one input to the next.
_POOR_DECIBELS = 15


def _is_crowded(result: Benchmark) -> bool:
    return result.timing.threads > 1 and result.timing.is_busy


def is_reliable(result: Benchmark) -> bool:
    return not _is_crowded(result) and result.timing.speedup("octavo", "stock").doubt <= TOLERANCE


def _is_faster(ours: Score) -> bool:
    return ours.speedup >= _LEAST_GAIN and ours.low_speedup > 1


def _why_unreliable(result: Benchmark) -> str:
    ours, threads = result.scores["octavo"], result.timing.threads
    if _is_crowded(result):
        return f"{threads} threads did not have {threads} cores to themselves. Use fewer threads, or a quiet machine."
    if math.isinf(ours.high_speedup):
        return "there were too few rounds. Leave out --rounds."
    spread = f"it may be anything from {ours.low_speedup:.2f} to {ours.high_speedup:.2f}"
    return f"the times varied so much that {spread}. Try again when the machine is quiet."


def on_speed(result: Benchmark) -> list[str]:
    ours = result.scores["octavo"]
    if not is_reliable(result):
        return [f"The speed-up of {ours.speedup:.2f} cannot be trusted: {_why_unreliable(result)}"]
    if _is_faster(ours):
        said = f"Octavo is {ours.speedup:.2f} times as fast as stock onnxruntime"
    elif ours.speedup <= 1 / _LEAST_GAIN:
        said = f"Octavo is slower than stock onnxruntime here: it takes {1 / ours.speedup:.2f} times as long"
    else:
        said = "Octavo is about as fast as stock onnxruntime here"
    if "float" in result.scores:
        over_float = result.timing.speedup("octavo", "float").middle
        if over_float >= 1:
            said += f", and {over_float:.2f} times as fast as the float model"
        else:
            said += f". The float model is {1 / over_float:.2f} times as fast as Octavo"
    busy = ["The machine was busy, so the times leave out the waits for a core."] if result.timing.is_busy else []
    return [f"{said}.", *busy]


def _closeness(score: Score) -> str:
    top = "" if score.top_class_agreement is None else f", same top class {format_share(score.top_class_agreement)}"
    return f"cosine {format_cosine(score.cosine)}, {format_decibels(score.decibels)}{top}"


def _is_poor(score: Score) -> bool:
    loses_classes = score.top_class_agreement is not None and score.top_class_agreement < LEAST_AGREEMENT
    return loses_classes or (score.decibels is not None and score.decibels < _POOR_DECIBELS)


def _beside_stock(ours: Score, stock: Score) -> list[str]:
    assert ours.decibels is not None and stock.decibels is not None
    lead = 0 if ours.decibels == stock.decibels else ours.decibels - stock.decibels
    relation = "closer to" if lead > 0 else "further from"
    comparison = f"{relation} the float model's than stock's are"
    if abs(lead) <= _SAME_DECIBELS:
        comparison = "about as close to the float model's as stock's are"
    said = [f"Its answers are {comparison} (Octavo: {_closeness(ours)}; stock: {_closeness(stock)})."]
    if lead < -_SAME_DECIBELS:
        said.append("With --strict, Octavo rounds only what the model itself rounds.")
    elif _is_poor(ours):
        said.append("The quantized file itself loses much. 'octavo compare' shows in which layers.")
    return said


def on_accuracy(result: Benchmark, lineup: Lineup, has_real_inputs: bool) -> list[str]:
    ours, stock = result.scores["octavo"], result.scores["stock"]
    if ours.decibels is None:
        return []
    if stock.decibels is not None:
        said = _beside_stock(ours, stock)
    elif ours.decibels == math.inf:
        return ["Its answers equal stock's."]
    elif lineup.is_float:
        said = [f"Its answers against the float model's: {_closeness(ours)}."]
        said += ["That is a large loss. 'octavo quantize --samples' can keep more."] if _is_poor(ours) else []
    else:
        said = [
            f"Its answers agree with stock's to {_closeness(ours)}. The two round differently, and this does not say "
            "which is the more accurate. To learn that, name the float original with --float."
        ]
    return said if has_real_inputs else [*said, "The inputs were invented. Check accuracy on real ones, with --inputs."]


def _opening_lines(model: FoundModel, keywords: str) -> list[str]:
    if not model.repository:
        return [f"    session = octavo.InferenceSession({model.argument!r}{keywords})"]
    return [
        f"    path = huggingface_hub.hf_hub_download({model.repository!r}, {model.file!r})",
        f"    session = octavo.InferenceSession(path{keywords})",
    ]


def what_to_do_next(result: Benchmark, lineup: Lineup, settings: Settings) -> list[str]:
    ours, model = result.scores["octavo"], lineup.saved or lineup.original
    quantizes, argument = settings.quantize and lineup.is_float, shlex.quote(model.argument)
    if _is_faster(ours) or (ours.speedup >= _LEAST_GAIN and not is_reliable(result)):
        keywords = ", strict=True" * (settings.strict and not lineup.saved) + ", quantize=True" * quantizes
        lines = ["To use it, open the model with this in place of onnxruntime.InferenceSession:"]
        lines += _opening_lines(model, keywords)
    elif result.outcome.startswith("left alone"):
        lines = [f"The model was {result.outcome}."]
    else:
        lines = [f"To see where the time goes, run: octavo explain {argument}"]
    if lineup.is_float and not quantizes and not lineup.saved:
        lines.append(f"This is a float model. To try it in integers, run: octavo bench {argument} --quantize")
    return lines
