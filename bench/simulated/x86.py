"""Tests the method on this CPU: the share of the peak that llvm-mca gives an AVX2 loop, beside the measured one."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bench.harness import limits, tables
from bench.simulated.machine_code import Loop, cycles
from octavo import _native, kernels
from octavo.analysis.timing import time_interleaved

# Deep, so that the inner loop takes nearly all the time, and small enough for L2.
_ROWS, _DEPTH, _COLUMNS = 96, 1024, 64


def _simulated_rate(loops: Sequence[Loop], function: str, product: str, multiply_adds: int) -> float:
    """Of the function's shortest loop with a full tile's 12 products."""
    full = [loop for loop in loops if function in loop.function and loop.count(product) == 12]
    loop = min(full, key=lambda found: len(found.instructions))
    return 12 * multiply_adds / cycles([loop.instructions], "x86_64", "native", 300)[0]


def report_x86(loops: Sequence[Loop]) -> None:
    """Both figures are relative to the loop of bare float multiply-adds, since the clock rate is not known."""
    os.environ["OCTAVO_ISA"] = "avx2"
    rng = np.random.default_rng(0)
    floats = kernels.FloatLinear(rng.standard_normal((_DEPTH, _COLUMNS), np.float32))
    # These weights are too small to saturate, which settles the loop that multiplies them.
    integers = kernels.IntegerGemm(rng.integers(-63, 64, (4 * _DEPTH, _COLUMNS), np.int8))
    calls: dict[str, Callable[[], object]] = {
        "peak": partial(_native.float_peak, limits.PEAK_ROUNDS),
        "float": partial(floats, rng.standard_normal((_ROWS, _DEPTH), np.float32)),
        "int8": partial(integers, rng.integers(0, 256, (_ROWS, 4 * _DEPTH), np.uint8)),
    }
    seconds = {name: min(times) for name, times in time_interleaved(calls, 20, 0.02).items()}
    measured_peak = _native.float_peak(limits.PEAK_ROUNDS) / 2 / seconds["peak"]
    simulated_peak = _simulated_rate(loops, "float_peak", "vfmadd231ps", 8)
    tables.header("tile", "multiply-adds over the float peak, simulated", "measured")
    for name, depth, loop in (
        ("float", _DEPTH, ("FloatTiles::run<6, 1>", "vfmadd231ps", 8)),
        ("int8", 4 * _DEPTH, ("ScreenedRows::multiply<6, 1, 2>", "vpmaddubsw", 32)),
    ):
        measured = _ROWS * depth * _COLUMNS / seconds[name] / measured_peak
        tables.row(name, f"{_simulated_rate(loops, *loop) / simulated_peak:.2f}", f"{measured:.2f}")
