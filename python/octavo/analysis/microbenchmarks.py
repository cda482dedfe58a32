"""Times single layers in stock onnxruntime and on this CPU's kernels."""

import os
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import numpy as np

from octavo import _native
from octavo.analysis import layers
from octavo.analysis.engines import open_octavo, open_stock, quiet_options
from octavo.analysis.layers import Case
from octavo.analysis.timing import time_interleaved

_MATRIX_ISAS = "amx", "i8mm"
_TURN_SECONDS = 0.02


@dataclass(frozen=True)
class LayerTimes:
    layer: str
    milliseconds: dict[str, float]
    """The median for "stock", and for each instruction set."""
    same_bits: bool
    """Whether all instruction sets gave the same result, as they must."""


def _cases() -> Iterator[Case]:
    yield layers.integer_gemm(128, 512, 2048)
    yield layers.integer_gemm(1024, 1024, 1024)
    yield layers.dynamic_linear(128, 1536, 384)
    yield layers.dynamic_linear(1, 2048, 2048)
    yield layers.block_linear(128, 1024, 2048)
    yield layers.block_linear(1, 2048, 4096)
    yield layers.conv((224, 224), 3, 64, 7, 2)
    yield layers.conv((56, 56), 64, 64, 3)
    yield layers.conv((14, 14), 256, 1024, 1)
    yield layers.conv((56, 56), 144, 144, 3, groups=144)
    yield layers.conv((28, 28), 240, 240, 5, groups=240)
    yield layers.conv_transpose((56, 56), 128, 64, 2, 2)
    yield layers.float_gemm(128, 512, 2048)
    yield layers.attention(4, 512, 64)
    yield layers.projected_attention(4, 512, 64)


def instruction_sets() -> list[str]:
    """The one in use, or else a CPU's matrix instructions beside the best set without them."""
    supported, chosen = _native.supported_isas(), _native.isa()
    if supported[-1] not in _MATRIX_ISAS or chosen not in supported[-2:]:
        return [chosen]
    with patch.dict(os.environ, OCTAVO_ISA=supported[-1]):
        return list(dict.fromkeys([supported[-2], _native.isa()]))  # The system may refuse AMX.


def _time(case: Case, isas: list[str], threads: int, rounds: int, strict: bool) -> LayerTimes:
    sessions = {"stock": open_stock(case.model, quiet_options(threads))}
    for isa in isas:
        with patch.dict(os.environ, OCTAVO_ISA=isa, OCTAVO_CACHE="off"):
            sessions[isa] = open_octavo(case.model, quiet_options(threads), strict)
    calls = {name: partial(session.run, None, case.feed) for name, session in sessions.items()}
    first, *others = (calls[isa]()[0] for isa in isas)
    times = time_interleaved(calls, rounds, _TURN_SECONDS)
    medians = {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}
    return LayerTimes(case.name, medians, all(np.array_equal(first, other) for other in others))


def time_layers(isas: list[str], threads: int, rounds: int, strict: bool) -> list[LayerTimes]:
    return [_time(case, isas, threads, rounds, strict) for case in _cases()]
