import itertools

import numpy as np
import pytest

from octavo import kernels
from support.checks import ROUNDING, decibels


def make_layer(rng, depth, columns, bits, block, signed, zeros, **options):
    low, dtype = (-(2 ** (bits - 1)), np.int8) if signed else (0, np.uint8)
    weight = rng.integers(low, low + 2**bits, (depth, columns), dtype)
    grid = (-(-depth // block) if block else 1, columns)
    zero = rng.integers(low, low + 2**bits, grid, dtype) if zeros else np.full(grid, low + 2 ** (bits - 1), dtype)
    scale, bias = rng.uniform(-1, 1, grid).astype(np.float32) / 2**bits, rng.standard_normal(columns, np.float32)
    layer = kernels.BlockLinear(weight, scale, bias, zero_point=zero, bits=bits, block_size=block, **options)
    return (
        layer,
        (weight.astype(float) - zero.repeat(block or depth, 0)[:depth]) * scale.repeat(block or depth, 0)[:depth],
        bias,
    )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block", [0, 16, 32, 48, 64, 256])
@pytest.mark.parametrize("strict", [False, True])
def test_products(isa, rng, bits, block, strict):
    for (depth, columns), (signed, zeros) in itertools.product(
        [(1, 1), (100, 33), (530, 70)], [(True, False), (False, True), (True, True)]
    ):
        layer, weight, bias = make_layer(rng, depth, columns, bits, block, signed, zeros, strict=strict)
        # Every 16 values span the same 255 steps, so that quantizing them loses nothing.
        x = rng.integers(-100, 156, (23, depth)).astype(np.float32)
        x[:, 0::16], x[:, 1::16] = 155, -100
        whole = layer(x, threads=2)
        assert decibels(x @ weight + bias, whole) > ROUNDING
        for rows in 1, 2, 3, 4, 7, 8, 9, 13:
            np.testing.assert_array_equal(layer(x[:rows]), whole[:rows])


@pytest.mark.parametrize("block", [16, 32, 64])
@pytest.mark.parametrize("zero", [0, 8, 15])
def test_the_greatest_sums_of_four_bit_weights(isa, block, zero):
    """Some kernels add products in 16 bits. Here every code is 255 or 0, and every weight is at an end of its range."""
    weight = np.tile(np.array([0, 15], np.uint8), (128, 10))
    layer = kernels.BlockLinear(
        weight, np.ones((128 // block, 20), np.float32), zero_point=zero, bits=4, block_size=block
    )
    for rows, value in itertools.product((1, 2, 3, 11), (255, -255)):
        x = np.full((rows, 128), value, np.float32)
        np.testing.assert_array_equal(layer(x), x @ (weight - np.float32(zero)))


def test_an_outlier_coarsens_only_its_block(isa, rng):
    weight = rng.integers(-127, 128, (512, 64), np.int8)
    weight[0] = 0
    x = rng.standard_normal((20, 512), np.float32)
    x[:, 0] = 100
    exact = x.astype(float) @ weight
    # An eighth of the sum has the outlier's step, which is worth 9 dB.
    assert decibels(exact, kernels.BlockLinear(weight, 1.0)(x)) > decibels(exact, kernels.Linear(weight, 1.0)(x)) + 8


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_spoil_only_their_row(isa, rng, bad):
    layer, _, _ = make_layer(rng, 64, 20, 4, 32, False, True)
    x = rng.standard_normal((12, 64), np.float32)
    clean = layer(x)
    x[4, 40] = bad
    assert not np.isfinite(layer(x)[4]).any()
    np.testing.assert_array_equal(np.delete(layer(x), 4, 0), np.delete(clean, 4, 0))


def test_values_must_fit_their_bits():
    with pytest.raises(ValueError, match="weight has values that do not fit in 4 bits"):
        kernels.BlockLinear(np.full((32, 4), 8, np.int8), 1.0, bits=4)
