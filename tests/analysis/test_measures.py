import itertools
import math

import numpy as np
import pytest

from octavo.analysis.accuracy import decibels, overlap_decibels, spectral_decibels
from octavo.analysis.timing import time_interleaved


@pytest.mark.parametrize(
    ("truth", "result", "expected"),
    [
        ([1, 1], [1.1, 0.9], 20),
        ([1, -math.inf], [1.01, -math.inf], 40),
        ([0, 0], [0, 0], math.inf),
        ([], [], math.inf),
        ([0], [1], -math.inf),
        ([1], [math.nan], -math.inf),
        ([1], [1, 1], -math.inf),
    ],
)
def test_decibels(truth, result, expected):
    assert decibels(np.array(truth), np.array(result)) == pytest.approx(expected)


def test_a_late_tone_keeps_its_spectrum():
    tone = np.sin(0.3 * np.arange(9000))[None]
    assert overlap_decibels(tone, tone[:, :8000]) == math.inf
    assert overlap_decibels(tone, tone[:, 10:]) < 0
    assert spectral_decibels(tone, tone[:, 10:]) > 40
    assert spectral_decibels(tone, np.sin(0.9 * np.arange(8000))[None]) < 0


def test_engines_take_turns():
    order = []
    times = time_interleaved({name: lambda name=name: order.append(name) for name in "ab"}, 3, turn_seconds=0)
    assert "".join(name for name, _ in itertools.groupby(order)) == "ababab"
    assert [len(found) for found in times.values()] == [3, 3]
