"""How close a model's outputs are to the float model's.

Decibels over a whole output can hide a broken model: box coordinates swamp class scores, and an offset that all logits
share swamps their differences. So the worst channel and the top class are judged too.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from octavo.format.packing import Array

LEAST_AGREEMENT = 0.97

_FEWEST_VALUES = 16  # In a channel that is judged by itself.
_MANY_CHANNELS = 16
_CLEAR_LEAD = 0.1  # Of the spread of a position's scores. A position with a smaller lead is not counted.
_NOT_CLASSES = ("embed", "feature", "hidden", "pooler", "present")

Pairs = Sequence[tuple[Array, Array]]  # The float model's output and the other's, for each feed.


@dataclass(frozen=True)
class Fidelity:
    decibels: float
    worst_channel: float  # In decibels too, and never more than the figure above.
    top_class: float | None  # The share of positions whose highest score stays so. None for other outputs than scores.

    def reaches(self, decibels: float, agreement: float = LEAST_AGREEMENT) -> bool:
        return self.worst_channel >= decibels and (self.top_class is None or self.top_class >= agreement)


def in_decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf


def _by_channel(x: Array, axis: int | None) -> Array:
    """As [positions, channels]."""
    return x.reshape(-1, 1) if axis is None else np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])


def _channel_axis(truths: list[Array]) -> int | None:
    """The second axis or the last: of those whose size is fixed, the one along which the magnitudes differ more."""
    first = truths[0]
    if first.ndim < 2 or any(x.ndim != first.ndim for x in truths):
        return None
    axes = [axis for axis in (first.ndim - 1, 1) if all(x.shape[axis] == first.shape[axis] > 1 for x in truths)]

    def spread(axis: int) -> float:
        magnitudes = np.abs(_by_channel(first, axis)).mean(0, dtype=np.float64)
        return float(np.log(magnitudes + 1e-6 * magnitudes.max() + 1e-300).std())

    return max(axes, key=spread, default=None)


def _worst_channel(signal: Array, noise: Array, are_probabilities: Array) -> float:
    """The decibels of the worst channel, given each channel's power.

    A channel with almost no signal would always be the worst. So all probabilities are judged together, as most classes
    are absent. And among many other channels, none counts as weaker than the one at the first quartile.
    """
    figures = (
        [in_decibels(signal[are_probabilities].sum(), noise[are_probabilities].sum())]
        if signal[are_probabilities].any()
        else []
    )
    signal, noise = signal[~are_probabilities], noise[~are_probabilities]
    if signal.size:
        signal = np.maximum(signal, np.quantile(signal, 0.25)) if signal.size >= _MANY_CHANNELS else signal
        worst = np.argmax(noise / signal)
        figures.append(in_decibels(signal[worst], noise[worst]))
    return min(figures, default=math.inf)


def _top_class(pairs: Pairs, are_probabilities: bool) -> float | None:
    agreed = decided = 0
    for want, got in pairs:
        second, first = np.partition(want, -2, axis=1)[:, -2:].T
        is_clear = first - second > _CLEAR_LEAD * (first if are_probabilities else want.std(1))
        is_clear &= (first > 0.1) | (not are_probabilities)  # Most of a detector's positions hold no object.
        top = np.take_along_axis(got, want.argmax(1)[:, None], 1)
        agreed += int((is_clear & ((got >= top).sum(1) == 1)).sum())
        decided += int(is_clear.sum())
    return agreed / decided if decided else None


def _without_infinities(want: Array, got: Array) -> tuple[Array, Array]:
    """Masked logits are infinite by design, and must then be so in both."""
    want, got = (x.astype(np.result_type(x, np.float32), copy=False) for x in (want, got))
    if (finite := np.isfinite(want)).all():
        return want, got
    same = (want == got) | (np.isnan(want) & np.isnan(got))
    return np.where(finite, want, 0), np.where(finite, got, np.where(same, 0, np.nan))


def judge(name: str, pairs: Pairs) -> Fidelity:
    """One output, over all feeds."""
    if any(want.shape != got.shape for want, got in pairs):
        return Fidelity(-math.inf, -math.inf, None)
    if not (pairs := [_without_infinities(want, got) for want, got in pairs if want.size]):
        return Fidelity(math.inf, math.inf, None)
    axis, rank = _channel_axis([want for want, _ in pairs]), pairs[0][0].ndim
    tables = [(_by_channel(want, axis), _by_channel(got, axis)) for want, got in pairs]
    signal = np.sum([np.square(want, dtype=np.float64).sum(0) for want, _ in tables], 0)
    noise = np.sum([np.square(want - got, dtype=np.float64).sum(0) for want, got in tables], 0)
    whole = in_decibels(signal.sum(), noise.sum())
    if not math.isfinite(noise.sum()):
        return Fidelity(whole, whole, None)

    positions, worst = sum(len(want) for want, _ in tables), whole
    if (count := positions * signal.size) >= _FEWEST_VALUES:
        offset = sum(want.sum(dtype=np.float64) for want, _ in tables) ** 2 / count
        worst = in_decibels(max(signal.sum() - offset, 1e-4 * signal.sum()), noise.sum())
    are_probabilities = np.all([(want.min(0) >= 0) & (want.max(0) <= 1) for want, _ in tables], 0)
    if positions >= _FEWEST_VALUES:
        worst = min(worst, _worst_channel(signal, noise, are_probabilities))

    top = None
    if not any(word in name.lower() for word in _NOT_CLASSES):
        if (
            are_probabilities.sum() > 1
            and (are_probabilities.all() or positions >= _FEWEST_VALUES)
            and axis is not None
        ):
            top = _top_class([(want[:, are_probabilities], got[:, are_probabilities]) for want, got in tables], True)
        elif rank in {2, 3} and not are_probabilities.any() and all(want.shape[-1] > 1 for want, _ in pairs):
            top = _top_class([(_by_channel(want, -1), _by_channel(got, -1)) for want, got in pairs], False)
    return Fidelity(whole, min(worst, whole), top)


def worst_of(fidelities: Iterable[Fidelity]) -> Fidelity | None:
    if not (found := list(fidelities)):
        return None
    top = min((x.top_class for x in found if x.top_class is not None), default=None)
    return Fidelity(min(x.decibels for x in found), min(x.worst_channel for x in found), top)


def float_outputs(outputs: Mapping[str, Any]) -> dict[str, Array]:
    return {name: x for name, x in outputs.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"}
