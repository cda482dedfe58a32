import math

import numpy as np
import pytest

from octavo.quantizer.fidelity import judge, worst_of
from support.checks import decibels


def noisy(rng, x, level=0.01):
    """Each value is off by this share of itself, so every channel is at 40 dB."""
    return (x * (1 + level * rng.standard_normal(x.shape))).astype(np.float32)


def detections(rng):
    """[1, 4 + classes, anchors]: boxes in pixels, and scores that are near 0 except at a few objects."""
    scores = rng.uniform(0, 1e-3, (20, 500))
    scores[rng.integers(0, 20, 30), rng.choice(500, 30, replace=False)] = rng.uniform(0.4, 0.6, 30)
    return np.concatenate([rng.uniform(0, 640, (4, 500)), scores])[None].astype(np.float32)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_boxes_do_not_hide_broken_scores(rng, order):
    truth = detections(rng)
    working, broken = noisy(rng, truth), truth.copy()
    broken[:, 4:] = np.rint(truth[:, 4:] / 1.25) * 1.25
    working, broken = (judge("output0", [(truth.transpose(order), x.transpose(order))]) for x in (working, broken))
    assert broken.decibels > working.decibels == pytest.approx(40, abs=1)
    assert (broken.worst_channel, broken.top_class) == (pytest.approx(0, abs=0.1), 0)
    assert working.worst_channel > 36
    assert working.top_class == 1


def test_an_offset_does_not_hide_scrambled_logits(rng):
    truth, other = rng.standard_normal((2, 1, 50, 300), np.float32) - 100
    fidelity = judge("logits", [(truth, other)])
    assert fidelity.decibels == pytest.approx(decibels(truth, other))
    assert fidelity.decibels > 35 > 0 > fidelity.worst_channel
    assert fidelity.top_class < 0.1


def test_one_small_output_column_is_judged_by_itself(rng):
    truth = (rng.standard_normal((100, 3)) * [1000, 1000, 2]).astype(np.float32)
    answer = truth * np.float32([1, 1, 1.1])
    assert judge("y", [(truth, answer)]).worst_channel == pytest.approx(20, abs=0.01)


def test_a_nearly_dead_channel_among_many_is_no_finding(rng):
    truth = (rng.standard_normal((100, 64)) * [1e-4, *[3] * 63]).astype(np.float32)
    fidelity = judge("last_hidden_state", [(truth, truth + 0.03 * rng.standard_normal(truth.shape))])
    assert fidelity.worst_channel > 36
    assert fidelity.top_class is None


def test_a_close_race_has_no_top_class_to_lose():
    truth = np.float32([[5, 4.99, -3], [5, -2, -3]])
    assert judge("logits", [(truth, truth + np.float32([0, 0.1, 0]))]).top_class == 1


def test_feeds_of_different_lengths_are_pooled(rng):
    truths = [rng.standard_normal((1, tokens, 32), np.float32) for tokens in (5, 40)]
    assert judge("y", [(x, noisy(rng, x)) for x in truths]).decibels == pytest.approx(40, abs=1)


def test_outputs_that_cannot_be_compared_value_by_value():
    x, masked = np.ones((2, 3), np.float32), np.float32([[1, -np.inf, 2]])
    assert judge("y", [(x, x[:1])]).decibels == judge("y", [(x, x * np.nan)]).worst_channel == -math.inf
    assert judge("y", [(masked, np.float32([[1, 0, 2]]))]).decibels == -math.inf
    for same in masked, x[:0], x * 0, np.float32(3).reshape(()), x.astype(np.float16):
        assert judge("y", [(same, same)]).worst_channel == math.inf
    assert worst_of([]) is None
