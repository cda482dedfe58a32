"""What one core can do at best, measured on the spot."""

import functools
import time
from collections.abc import Callable

import numpy as np

from octavo import _native

PEAK_ROUNDS = 100_000
PEAKS: dict[str, Callable[[int], float]] = {"int8": _native.int8_peak, "fp32": _native.float_peak}


def _best_rate(work: Callable[[], float], repeats: int = 30) -> float:
    rates = []
    for _ in range(repeats):
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return max(rates)


@functools.cache
def peak(arithmetic: str) -> float:
    """Operations a second, from multiply-adds in registers. A multiply-add is two."""
    return _best_rate(lambda: PEAKS[arithmetic](PEAK_ROUNDS), 200)


def peaks_now() -> dict[str, float]:
    """From one brief look, for a caller that takes turns with it. A shared machine's speed drifts within seconds."""
    rates = {name: _best_rate(functools.partial(work, PEAK_ROUNDS), 3) for name, work in PEAKS.items()}
    # Without VNNI, the exact product of bytes widens them to 16 bits anyway.
    return rates | {"int16": rates["int8"] / (1 if _native.isa() in {"avx2", "avx512"} else 2)}


def streamer(size: int) -> Callable[[], float]:
    """Reads that many bytes, with next to no arithmetic, and returns the count."""
    data = np.ones(max(size, 2**19) // 4, np.float32)

    def stream() -> float:
        data.max()
        return data.nbytes

    return stream


@functools.cache
def _bandwidth(size: int) -> float:
    return _best_rate(streamer(size))


def bandwidth(size: int) -> float:
    """Bytes a second for a working set of that size."""
    return _bandwidth(1 << int(size).bit_length())
