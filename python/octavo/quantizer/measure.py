"""How close a quantized model's outputs are to the float model's."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnxruntime as ort

from octavo.files.feeds import Feed
from octavo.format.packing import Array
from octavo.library import RUNTIME_ERRORS, StockSession, opening, register
from octavo.text import squeezed


def float_outputs(path: Path, feeds: Iterable[Feed]) -> list[list[Array]]:
    """For each feed, the model's outputs of floating type."""
    options = register(ort.SessionOptions())
    options.log_severity_level = 4  # Failures arrive as exceptions.
    with opening("the model"):
        session = StockSession(path, options, ["CPUExecutionProvider"], enable_fallback=0)
    results = []
    for number, feed in enumerate(feeds, 1):
        try:
            outputs = session.run(None, feed)
        except RUNTIME_ERRORS as error:
            raise ValueError(f"the model cannot run sample {number}: {squeezed(error)}") from error
        results.append([x for x in outputs if isinstance(x, np.ndarray) and x.dtype.kind == "f"])
    return results


def decibels(truth: list[list[Array]], answer: list[list[Array]]) -> float:
    """Signal to noise of the worst output, over all samples."""
    by_output = zip(zip(*truth, strict=True), zip(*answer, strict=True), strict=True)
    return min(_decibels(want, got) for want, got in by_output)


def _decibels(truth: Iterable[Array], answer: Iterable[Array]) -> float:
    signal = noise = 0.0
    for want, got in zip(truth, answer, strict=True):
        if want.shape != got.shape:
            return -math.inf
        finite = np.isfinite(want)  # Masked logits are infinite by design.
        signal += np.square(want[finite], dtype=np.float64).sum()
        noise += np.square(want[finite].astype(np.float64) - got[finite]).sum()
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal and math.isfinite(noise) else -math.inf
