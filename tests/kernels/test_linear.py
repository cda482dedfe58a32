import itertools

import numpy as np
import pytest

from octavo import kernels
from support.checks import ROUNDING, decibels
from support.references import ACTIVATIONS, codes, dynamic_grid


@pytest.mark.parametrize("activation", list(ACTIVATIONS))
@pytest.mark.parametrize("strict", [False, True])
def test_linear(isa, rng, activation, strict):
    for (m, k, n), dtype in itertools.product(
        [(1, 5, 3), (4, 64, 64), (7, 33, 81), (29, 130, 47)], [np.int8, np.uint8]
    ):
        weight, zero = codes(rng, dtype, k, n), codes(rng, dtype, n)
        scale = (rng.uniform(0.5, 2, n) / 100 / k**0.5).astype(np.float32)
        x, bias, residual = (rng.standard_normal(shape, np.float32) for shape in [(2, m, k), n, (m, n)])
        steps, step, _ = dynamic_grid(x, None if strict else -1)
        expected = ACTIVATIONS[activation](steps @ (weight.astype(int) - zero) * step * scale + bias)
        layer = kernels.Linear(weight, scale, bias, zero_point=zero, activation=activation, strict=strict)
        assert decibels(expected, layer(x)) > ROUNDING
        assert decibels(expected + residual, layer(x, residual)) > ROUNDING


def test_float_linear_around_every_tile_edge(isa, rng):
    """Small whole numbers make every sum exact, in any order."""
    for n, k in itertools.product([1, 16, 17, 33, 48, 64, 65], [1, 7, 256, 257, 1030]):
        weight, bias = (rng.integers(-8, 8, shape).astype(np.float32) for shape in [(k, n), n])
        layer = kernels.FloatLinear(weight, bias, activation="relu")
        for m in [1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 101]:
            x = rng.integers(-8, 8, (m, k)).astype(np.float32)
            np.testing.assert_array_equal(layer(x), np.maximum(x.astype(float) @ weight + bias, 0))


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 16, 8200), (2, 1000, 200), (3, 1025, 129), (29, 64, 2100), (29, 65, 192), (700, 5, 333)]
)
def test_short_and_shallow_float_products_across_many_columns(isa, rng, m, k, n):
    x, weight, bias, residual = (rng.integers(-8, 8, shape).astype(np.float32) for shape in [(m, k), (k, n), n, (m, n)])
    got = kernels.FloatLinear(weight, bias)(x, residual, threads=2)
    np.testing.assert_array_equal(got, x.astype(float) @ weight + bias + residual)


@pytest.mark.parametrize(("m", "k", "n"), [(260, 9, 8300), (100, 300, 17), (197, 40, 90)])
def test_wide_narrow_and_shared_integer_products(isa, rng, m, k, n):
    x, weight = rng.standard_normal((m, k), np.float32), codes(rng, np.int8, k, n)
    steps, step, _ = dynamic_grid(x, -1)
    assert decibels(steps @ weight.astype(float) * step, kernels.Linear(weight, 1.0)(x, threads=3)) > ROUNDING


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 1, 20), (20, 33)),
        ((5, 1, 20), (1, 20, 32)),
        ((2, 1, 7, 9), (3, 9, 16)),
        ((7, 9), (2, 9, 1)),
        ((700, 300), (300, 150)),
        ((0, 3), (3, 2)),
        ((2, 0), (0, 2)),
    ],
)
def test_matmul_broadcasts(isa, rng, a, b):
    a, b = (rng.integers(-8, 8, shape).astype(np.float32) for shape in (a, b))
    np.testing.assert_array_equal(kernels.matmul(a, b, threads=2), a @ b, strict=True)


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name])
def test_activations_are_within_a_few_roundings(isa, activation):
    sizes = np.concatenate([np.linspace(0, 12, 4001), np.geomspace(1e-20, 1e10, 500)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)[:, None]
    layer = kernels.FloatLinear(np.ones((1, 1), np.float32), activation=activation)
    # Three roundings of the result, or in the tails that vanish, one of the input's order.
    np.testing.assert_allclose(layer(x), ACTIVATIONS[activation](x.astype(float)), rtol=3.6e-7, atol=1.2e-7)
    assert np.isnan(layer(np.float32([[np.nan], [-np.nan]]))).all()


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("activation", [None, "gelu"])
def test_nan_and_infinity_spoil_only_their_row(isa, rng, bad, activation):
    layer = kernels.Linear(codes(rng, np.int8, 70, 40), 0.01, activation=activation)
    x = rng.standard_normal((9, 70), np.float32)
    clean = layer(x)
    x[4, 68] = bad
    spoiled = layer(x)
    assert np.isnan(spoiled[4]).all()
    np.testing.assert_array_equal(np.delete(spoiled, 4, 0), np.delete(clean, 4, 0))


def test_empty_and_strided(isa, rng):
    bias = np.arange(5, dtype=np.float32)
    assert kernels.Linear(np.ones((8, 5), np.int8), 1.0)(np.ones((3, 0, 8), np.float32)).shape == (3, 0, 5)
    np.testing.assert_array_equal(
        kernels.Linear(np.ones((0, 5), np.int8), 1.0, bias)(np.ones((2, 0), np.float32)), [bias] * 2
    )
    layer, x = kernels.Linear(codes(rng, np.int8, 8, 5), 0.1), rng.standard_normal((16, 6), np.float32)
    np.testing.assert_array_equal(layer(x[::2].T), layer(x[::2].T.copy()))
