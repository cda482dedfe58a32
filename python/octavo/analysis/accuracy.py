"""Signal-to-noise ratios."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.quantizer.fidelity import Fidelity, in_decibels, judge


def decibels(truth: NDArray[Any], result: NDArray[Any]) -> float:
    """Infinite if they are equal; minus infinity if their shapes differ, or where they are not finite."""
    if truth.shape != result.shape:
        return -math.inf
    finite = np.isfinite(truth) & np.isfinite(result)
    if not np.array_equal(truth[~finite], result[~finite], equal_nan=True):  # Masks hold infinities by design.
        return -math.inf
    wanted = truth[finite].astype(np.float64)
    return in_decibels(np.square(wanted).sum(), np.square(wanted - result[finite]).sum())


def _overlap(truth: NDArray[Any], result: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The leading part that both have, for outputs whose length the model chooses. If there is none, both whole."""
    if truth.ndim != result.ndim or (truth.size == 0) != (result.size == 0):
        return truth, result
    common = tuple(slice(min(sizes)) for sizes in zip(truth.shape, result.shape, strict=True))
    return np.asarray(truth[common]), np.asarray(result[common])


def overlap_decibels(truth: NDArray[Any], result: NDArray[Any]) -> float:
    return decibels(*_overlap(truth, result))


def overlap_cosine(truth: NDArray[Any], result: NDArray[Any]) -> float:
    """Of the two as flat vectors. 1 if they are equal, and 0 if they cannot be compared."""
    truth, result = _overlap(truth, result)
    if not math.isfinite(ratio := decibels(truth, result)):
        return float(ratio > 0)
    wanted, got = (array[np.isfinite(truth)].astype(np.float64) for array in (truth, result))
    return float(wanted @ got / (np.linalg.norm(wanted) * np.linalg.norm(got) or 1))


def overlap_fidelity(name: str, truth: NDArray[Any], result: NDArray[Any]) -> Fidelity:
    """Integers, such as labels, have neither channels nor classes."""
    if truth.dtype.kind != "f":
        return Fidelity(whole := overlap_decibels(truth, result), whole, None)
    return judge(name, [_overlap(truth, result)])


def _mean_spectrum(sound: NDArray[Any], window: int = 512) -> NDArray[np.float64]:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), window)[:: window // 2]
    spectrum: NDArray[np.float64] = np.sqrt(np.square(np.abs(np.fft.rfft(frames * np.hanning(window)))).mean(axis=0))
    return spectrum


def spectral_decibels(truth: NDArray[Any], result: NDArray[Any]) -> float | None:
    """Compares two waveforms' long-term spectra, which a shift in time leaves alone. None for other outputs."""
    if not all(sound.size >= 2048 and sound.size == sound.shape[-1] for sound in (truth, result)):
        return None
    return decibels(_mean_spectrum(truth), _mean_spectrum(result))
