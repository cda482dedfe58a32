"""Weights to 4 bits. The rival is rounding to the nearest code of a grid that spans each block."""

import numpy as np
import pytest

import octavo
from octavo.format import rounding
from support.checks import decibels
from support.float_models import build, normal, operators


@pytest.mark.seeds(4)
def test_a_fitted_grid_is_no_worse_in_any_block(seed):
    rng = np.random.default_rng(seed)
    weight = (rng.standard_t(4, (96, 50)) * 10.0 ** rng.integers(-6, 6)).astype(np.float32)
    weight[:32, 0], weight[32:64, 1] = 0, np.abs(weight[32:64, 1])
    nearest, fitted = (
        np.square(method(weight, 32).values() - weight).reshape(3, 32, 50).sum(1)
        for method in (rounding.nearest_in_blocks, rounding.fitted_in_blocks)
    )
    assert (fitted <= nearest * 1.001).all()
    assert fitted.sum() < 0.95 * nearest.sum()


def test_calibrated_rounding_holds_on_inputs_that_it_never_saw(rng):
    mixing = rng.standard_normal((12, 100)) * rng.lognormal(0, 0.5, 100)
    seen, unseen = (rng.standard_normal((2, 600, 12)) @ mixing + rng.standard_normal((2, 600, 100))).astype(np.float32)
    weight = normal(100, 40)
    grids = rounding.fitted_in_blocks(weight, 32)
    plain, calibrated = (
        decibels(unseen @ weight, unseen @ blocks.values())
        for blocks in (grids, rounding.compensated(weight, grids, seen))
    )
    assert calibrated > plain + 4  # The inputs have most of their power in 12 directions of 100.


def test_inputs_that_are_all_zero_change_nothing():
    weight = normal(40, 8)
    grids = rounding.fitted_in_blocks(weight, 16)
    np.testing.assert_array_equal(
        rounding.compensated(weight, grids, np.zeros((5, 40), np.float32)).values(), grids.values()
    )


def test_a_few_layers_get_8_bits_within_a_tenth_of_the_size(tmp_path):
    layers = "".join(f"m{i} = MatMul(t{i}, w{i})  t{i + 1} = Tanh(m{i})\n" for i in range(16))
    weights = {f"w{i}": normal(128, 128, seed=i) / 11 for i in range(16)}
    model = build("(float[n,128] x) => (float[n,128] t16)", f"t0 = Tanh(x) {layers}", **weights)
    octavo.quantize(model, path := tmp_path / "q.onnx", bits=4, portable=True)
    narrow = operators(path).count("DequantizeLinear")
    bytes_for_a_weight = 0.5 + 4.5 / 32  # With a scale and a zero point for each block.
    assert narrow < 16
    assert narrow * bytes_for_a_weight + 16 - narrow < 1.1 * 16 * bytes_for_a_weight
