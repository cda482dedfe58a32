import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from octavo import kernels
from support.graphs import Graph
from support.references import codes, dynamic_grid

SIZES = [1, 15, 16, 17, 63, 64, 65, 200, 70001]


def reference(op_type, *inputs, outputs=1, **attributes):
    g = Graph()
    names = g.node(op_type, *map(g.given, map(np.asarray, inputs)), outputs=outputs, **attributes)
    return ReferenceEvaluator(g.model(names, opset=21)).run(None, g.feed)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_match_onnx_bit_for_bit(isa, rng, dtype):
    for size in SIZES:
        scale, zero = np.float32(rng.uniform(0.01, 2)), codes(rng, dtype)
        # Ties, their neighbours, and values past both ends.
        ties = (rng.integers(-600, 600, size) / 2).astype(np.float32) * scale
        x = np.nextafter(ties, ties + rng.integers(-1, 2, size).astype(np.float32))
        (expected,) = reference("QuantizeLinear", x, scale, zero)
        np.testing.assert_array_equal(kernels.quantize(x, scale, zero, threads=2), expected, strict=True)
        np.testing.assert_array_equal(
            kernels.dequantize(expected, scale, zero),
            reference("DequantizeLinear", expected, scale, zero)[0],
            strict=True,
        )


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_grid_for_each_channel(isa, rng, axis):
    x = rng.standard_normal((3, 5, 37), np.float32)
    grid = rng.uniform(0.005, 0.05, x.shape[axis]).astype(np.float32), codes(rng, np.int8, x.shape[axis])
    (expected,) = reference("QuantizeLinear", x, *grid, axis=axis)
    np.testing.assert_array_equal(kernels.quantize(x, *grid, axis=axis), expected)
    np.testing.assert_array_equal(
        kernels.dequantize(expected, *grid, axis=axis), reference("DequantizeLinear", expected, *grid, axis=axis)[0]
    )


def test_ties_go_to_even_and_extremes_saturate(isa):
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 1e30, -1e30, np.inf, -np.inf, np.nan], np.float32)
    assert kernels.quantize(x, 1.0, np.int8(1)).tolist() == [1, 3, 3, 1, -1, 127, -128, 127, -128, -128]


@pytest.mark.parametrize(("shift", "spread"), [(0, 1), (9, 1), (-9, 1), (0, 0), (0, 1e-30), (0, 1e30)])
def test_dynamic_matches_onnx(isa, rng, shift, spread):
    for size in [*SIZES, 200000]:
        x = (rng.standard_normal(size) * spread + shift).astype(np.float32)
        for got, expected in zip(
            kernels.dynamic_quantize(x, threads=2), reference("DynamicQuantizeLinear", x, outputs=3), strict=True
        ):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("magnitude", [1e-30, 1e-15, 1, 1e15, 1e30])
@pytest.mark.parametrize("width", [3, 9, 16, 17, 103, 400])
def test_rows_round_as_a_division_would(isa, rng, magnitude, width):
    """The kernel multiplies by a reciprocal, which would show at the ties."""
    ends = (rng.uniform(0.5, 2, (2000, 2)) * [-magnitude, magnitude]).astype(np.float32)
    _, scale, zero = dynamic_grid(ends, -1)
    ties = (rng.integers(2, 252, (2000, width - 2)) + 0.5 - zero).astype(np.float32) * scale
    x = np.hstack([ends, np.nextafter(ties, ties * rng.integers(0, 3, ties.shape).astype(np.float32))])
    steps, scale, zero = dynamic_grid(x, -1)
    for got, expected in zip(kernels.dynamic_quantize(x, per_row=True), (steps + zero, scale, zero), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_empty(isa):
    x = np.zeros((0, 4), np.float32)
    assert kernels.dequantize(kernels.quantize(x, 1.0), 1.0).shape == (0, 4)
    assert [part.tolist() for part in kernels.dynamic_quantize(x)] == [[], 1.0, 0]
