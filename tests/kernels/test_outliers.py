"""Linear and BlockLinear with `outlier_ratio`. The truth is NumPy's product in float64."""

import numpy as np
import pytest

from octavo import _native
from octavo.format import packing
from octavo.format.block_packing import BlockMatrix, pack_blocks
from octavo.format.packing import Int8Matrix
from support.references import codes

KINDS = [None, (8, 0, False), (8, 32, True), (4, 32, False), (4, 16, True)]  # Bits, block and zero points.


def make_layer(rng, kind, depth, columns, steps="store", ratio=4.0):
    """A function of rows, threads and operands, and the weight that its codes stand for."""
    attributes = {"format": 2, "depth": depth, "columns": [columns], "steps": steps, "outlier_ratio": ratio}
    bits, block, has_zeros = kind or (8, 0, False)
    grid = (-(-depth // block) if block else 1, columns)
    weight = codes(rng, np.uint8, depth, columns) >> (8 - bits)
    zero = codes(rng, np.uint8, *grid) >> (8 - bits) if has_zeros else np.full(grid, 2 ** (bits - 1), np.uint8)
    scale = rng.uniform(0.5, 1, grid).astype(np.float32) / 2**bits
    if kind is None:
        operator = _native.Operator("Linear", attributes)
        inputs = [None, None, *packing.pack_int8([Int8Matrix.of(weight, scale, zero)]).values(), None]
    else:
        matrix = BlockMatrix.of(weight, scale, zero, bits, block)
        operator = _native.Operator("BlockLinear", attributes | matrix.attributes())
        inputs = [*pack_blocks([matrix]).values(), None]
    zero, scale = (part.repeat(block or depth, 0)[:depth] for part in (zero, scale))
    return lambda x, threads=1, *more: operator.run([x, *inputs, *more], threads)[0], (
        weight - zero.astype("f8")
    ) * scale


def rows_with_outliers(rng, rows, depth):
    """Two rows in three have up to three values of about 1000."""
    x = rng.standard_normal((rows, depth), np.float32)
    for row in range(rows):
        x[row, rng.integers(0, depth, 3 * (row % 3 > 0))] = rng.choice([-1000, 1000]) * rng.uniform(0.7, 1)
    return x


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("steps", ["store", "add store", "relu add store"])
def test_an_outlier_does_not_coarsen_its_row(isa, rng, kind, steps):
    for depth, columns in (67, 5), (330, 70):
        layer, weight = make_layer(rng, kind, depth, columns, steps)
        x, residual = rows_with_outliers(rng, 23, depth), rng.standard_normal((23, columns), np.float32)
        truth = (x @ weight).clip(0 if "relu" in steps else None) + residual * ("add" in steps)
        error = layer(x, 2, *[residual] * ("add" in steps)) - truth
        # Values within 4 are rounded by up to 1/64. With the outliers on their grid, it would be 2 or more.
        assert (np.abs(error) < 4 / 64 * np.linalg.norm(weight, axis=0)).all()


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("steps", ["store", "gelu store"])
def test_the_bits_depend_on_the_row_alone(isa, kind, steps, monkeypatch):
    def results():
        rng = np.random.default_rng(0)
        return make_layer(rng, kind, 700, 90, steps)[0], rows_with_outliers(rng, 60, 700)

    layer, x = results()
    whole, alone = layer(x, 5), np.concatenate([layer(row[None]) for row in x[:6]])
    monkeypatch.setenv("OCTAVO_ISA", "portable")
    np.testing.assert_array_equal(whole.view(np.int32), results()[0](x).view(np.int32))
    np.testing.assert_array_equal(whole[:6].view(np.int32), alone.view(np.int32))


@pytest.mark.parametrize("kind", KINDS[:2], ids=str)
def test_awkward_rows(isa, rng, kind):
    layer, weight = make_layer(rng, kind, 256, 20)
    x = np.zeros((6, 256), np.float32)
    x[1, 255] = 3  # Nothing but an outlier.
    x[2, ::16], x[2, 1::16] = 500, rng.standard_normal(16)  # More of them than there is room for.
    x[3] = 1e-38 * rng.standard_normal(256)
    x[4, :2], x[5, :2] = (np.nan, 100), (np.inf, 100)
    y = layer(x)
    np.testing.assert_allclose(y[:4], x[:4] @ weight, atol=2)  # Half a code of the third row, with weights below 1.
    np.testing.assert_allclose(y[:2], x[:2] @ weight, rtol=1e-6)
    assert np.isnan(y[4]).all()
    assert not np.isfinite(y[5]).any()  # Infinite, as in float, or NaN.
    assert layer(x[:0]).shape == (0, 20)


def test_what_is_refused(rng):
    with pytest.raises(ValueError, match="'outlier_ratio' must be 0, or at least 1"):
        make_layer(rng, None, 64, 16, ratio=0.5)
    weights = packing.pack_int8([Int8Matrix.of(codes(rng, np.uint8, 64, 16), np.ones(1), np.uint8([3]))])
    attributes = {"format": 2, "depth": 64, "columns": [16], "steps": "store", "outlier_ratio": 4.0}
    with pytest.raises(ValueError, match="weights without zero points"):
        _native.Operator("Linear", attributes).run([np.ones((1, 64), np.float32), None, None, *weights.values()], 1)
