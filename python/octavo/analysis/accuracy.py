"""Signal-to-noise ratios."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def decibels(truth: NDArray[Any], result: NDArray[Any]) -> float:
    """Infinite if they are equal; minus infinity if their shapes differ, or where they are not finite."""
    if truth.shape != result.shape:
        return -math.inf
    finite = np.isfinite(truth) & np.isfinite(result)
    if not np.array_equal(truth[~finite], result[~finite], equal_nan=True):  # Masks hold infinities by design.
        return -math.inf
    wanted = truth[finite].astype(np.float64)
    signal, noise = np.square(wanted).sum(), np.square(wanted - result[finite]).sum()
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal else -math.inf


def overlap_decibels(truth: NDArray[Any], result: NDArray[Any]) -> float:
    """Compares the leading part that both have, for outputs whose length the model chooses."""
    if truth.ndim != result.ndim or (truth.size == 0) != (result.size == 0):
        return -math.inf
    common = tuple(slice(min(sizes)) for sizes in zip(truth.shape, result.shape, strict=True))
    return decibels(np.asarray(truth[common]), np.asarray(result[common]))


def _mean_spectrum(sound: NDArray[Any], window: int = 512) -> NDArray[np.float64]:
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), window)[:: window // 2]
    spectrum: NDArray[np.float64] = np.sqrt(np.square(np.abs(np.fft.rfft(frames * np.hanning(window)))).mean(axis=0))
    return spectrum


def spectral_decibels(truth: NDArray[Any], result: NDArray[Any]) -> float | None:
    """Compares two waveforms' long-term spectra, which a shift in time leaves alone. None if they are no waveforms."""
    if not all(sound.size >= 2048 and sound.size == sound.shape[-1] for sound in (truth, result)):
        return None
    return decibels(_mean_spectrum(truth), _mean_spectrum(result))
