import numpy as np
import pytest

from octavo import kernels
from support.checks import ROUNDING, decibels
from support.references import ACTIVATIONS


def standardized(x, epsilon=1e-5):
    x = x.astype(float)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)


@pytest.mark.parametrize("width", [2, 15, 16, 65, 384, 5000])
def test_layer_norm_and_rms_norm(isa, rng, width):
    x, residual, gain, bias = (
        rng.standard_normal(shape, np.float32) for shape in [(3, 7, width), (7, width), width, width]
    )
    total = x + residual
    assert (
        decibels(
            standardized(total, 0.1) * gain + bias, kernels.layer_norm(x, gain, bias, residual=residual, epsilon=0.1)
        )
        > ROUNDING
    )
    assert (
        decibels(
            x / np.sqrt(np.square(x, dtype=float).mean(-1, keepdims=True) + 1e-5) * gain, kernels.rms_norm(x, gain)
        )
        > ROUNDING
    )


@pytest.mark.parametrize(("shape", "groups"), [((2, 6, 5), 3), ((40, 8, 3, 7), 8), ((3, 4), 1), ((1, 6, 30011), 2)])
@pytest.mark.parametrize("mean", [0, 10000])
def test_group_norm_is_stable(isa, rng, shape, groups, mean):
    x = rng.standard_normal(shape, np.float32) + np.float32(mean)
    gain, bias = rng.standard_normal((2, shape[1]), np.float32)
    plain = standardized(x.reshape(shape[0], groups, -1)).reshape(*shape[:2], -1)
    expected = ACTIVATIONS["silu"](plain * gain[:, None] + bias[:, None]).reshape(shape)
    assert decibels(expected, kernels.group_norm(x, groups, gain, bias, activation="silu", threads=2)) > ROUNDING


@pytest.mark.parametrize("activation", list(ACTIVATIONS))
def test_group_norm_with_each_activation(isa, rng, activation):
    for length in 2, 16, 49, 64, 147:
        x = rng.standard_normal((2, 3, length), np.float32)
        gain, bias = rng.standard_normal((2, 3), np.float32)
        expected = ACTIVATIONS[activation](standardized(x) * gain[:, None] + bias[:, None])
        assert decibels(expected, kernels.group_norm(x, 3, gain, bias, activation=activation)) > ROUNDING


def test_empty(isa):
    ones = np.ones(4, np.float32)
    assert kernels.layer_norm(np.ones((0, 4), np.float32), ones).shape == (0, 4)
    assert kernels.group_norm(np.ones((2, 4, 0), np.float32), 2, ones, ones).shape == (2, 4, 0)
