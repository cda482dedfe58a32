import itertools

import numpy as np
import pytest

from octavo import kernels
from support.references import codes

PAIRINGS = list(itertools.product([np.uint8, np.int8], repeat=2))


@pytest.mark.parametrize(("left", "right"), PAIRINGS)
def test_sums_are_exact_around_every_tile_edge(isa, rng, left, right):
    for n, k in itertools.product([1, 15, 16, 17, 33, 48, 63, 64, 65, 130], [1, 3, 4, 7, 64, 67]):
        b, b_zero = codes(rng, right, k, n), codes(rng, right, n)
        gemm = kernels.IntegerGemm(b, b_zero)
        for m in [*range(1, 15), 25]:
            a, a_zero = codes(rng, left, m, k), codes(rng, left, m if m % 2 else 1)
            expected = (a.astype(np.int64) - a_zero[:, None]) @ (b.astype(np.int64) - b_zero)
            np.testing.assert_array_equal(gemm(a, a_zero), expected)


@pytest.mark.parametrize("depth", [60, 64, 68, 92, 128, 187, 1024])
def test_sums_are_exact_around_the_edges_of_matrix_instructions(isa, rng, depth):
    """AMX takes 16 or 32 rows, and 64 of the depth. It reads aligned rows in place. Arm takes 16, 8 or 4 of it."""
    for rows, columns in (15, 80), (16, 70), (17, 97), (31, 48), (32, 33), (33, 64), (49, 16), (81, 130):
        memory, b = codes(rng, np.uint8, rows * depth + 64), codes(rng, np.int8, depth, columns)
        a = memory[(rows % 3 // 2 - memory.ctypes.data) % 64 :][: rows * depth].reshape(rows, depth)
        for a_zero, b_zero in (np.uint8([9]), np.int8(0)), (codes(rng, np.uint8, rows), codes(rng, np.int8, columns)):
            expected = (a - a_zero[:, None].astype(float)) @ (b.astype(float) - b_zero)
            np.testing.assert_array_equal(kernels.matmul_integer(a, b, a_zero, b_zero), expected)


@pytest.mark.parametrize("depth", [8192, 8196, 9216, 9220])
def test_depths_around_those_that_fit_on_the_stack(isa, rng, depth):
    """i8mm copies a panel there, and AMX some rows."""
    a, b = codes(rng, np.uint8, 33, depth), codes(rng, np.int8, depth, 20)
    np.testing.assert_array_equal(kernels.matmul_integer(a, b, 3), (a - 3.0) @ b.astype(float))


@pytest.mark.parametrize(("left", "right"), PAIRINGS)
def test_extremes_do_not_saturate(isa, left, right):
    ends = [np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype) for dtype in (left, right)]
    a, b = np.tile(ends[0][:, None], (4, 4096)), np.tile(ends[1], (4096, 20))
    np.testing.assert_array_equal(kernels.matmul_integer(a, b), a.astype(np.int64) @ b.astype(np.int64))


@pytest.mark.parametrize("pair", [(64, 64), (65, 64), (-64, -64), (-65, -64), (127, 127), (-128, -128), (127, -128)])
def test_a_few_large_weights_among_small_ones_do_not_saturate(isa, rng, pair):
    """Without VNNI, such weights take vpmaddubsw, up to the columns that are large throughout."""
    a, b = codes(rng, np.uint8, 23, 400), codes(rng, np.int8, 400, 230)
    a[::2] = 255
    b[:, :150] >>= 1
    for k, n in zip(2 * rng.integers(200, size=40), rng.integers(150, size=40), strict=True):
        b[k : k + 2, n] = pair
    for part in b, b[:, :150], b[:, :7]:
        np.testing.assert_array_equal(kernels.matmul_integer(a, part), a.astype(np.int64) @ part.astype(np.int64))


@pytest.mark.parametrize("rows", [*range(1, 9), 56, 57, 110])
def test_weights_that_cannot_saturate(isa, rng, rows):
    """Without VNNI, up to five rows have a loop of their own, and more are staged 48 at a time."""
    for columns in 7, 24, 64, 73, 200:
        a, b = codes(rng, np.uint8, rows, 70), codes(rng, np.int8, 70, columns) >> 1
        for a_zero, b_zero in (np.uint8([9]), np.int8(0)), (codes(rng, np.uint8, rows), codes(rng, np.int8, columns)):
            expected = (a.astype(np.int64) - a_zero[:, None]) @ (b.astype(np.int64) - b_zero)
            np.testing.assert_array_equal(kernels.matmul_integer(a, b, a_zero, b_zero), expected)


@pytest.mark.parametrize("pair", [(128, 128), (128, 129), (255, 1), (2, 255), (255, 255)])
@pytest.mark.parametrize("rows", [1, 5, 23, 700])
def test_a_few_large_codes_among_small_ones_do_not_saturate(isa, rng, pair, rows):
    a, b = codes(rng, np.uint8, rows, 202) >> 1, rng.choice(np.int8([-128, 127]), (202, 70))
    for m, k in zip(rng.integers(rows, size=2 * rows), 2 * rng.integers(101, size=2 * rows), strict=True):
        a[m, k : k + 2] = a[m, -2:] = pair
    np.testing.assert_array_equal(kernels.matmul_integer(a, b), a.astype(np.int64) @ b.astype(np.int64))


@pytest.mark.parametrize("zero", [0, 50, 127, 128, 131, 200, 255])
@pytest.mark.parametrize(("rows", "depth"), [(1, 9001), (5, 202), (23, 64), (150, 1027)])
def test_codes_near_their_zero_point_do_not_saturate(isa, rng, zero, rows, depth):
    """Without VNNI, such rows are centered for vpmaddubsw. The pairs lie on both sides of each of its limits."""
    zeros = np.clip(zero + rng.integers(-2, 3, (rows, 1)), 0, 255)
    steps = rng.normal(0, 15, (rows, depth)).round()
    pairs = np.array([(64, 64), (64, 65), (127, 1), (128, 0), (128, -128), (129, -127), (255, 255), (1, 255)])
    for m, k in zip(*rng.integers((rows, depth // 2), size=(rows * depth // 50, 2)).T, strict=True):
        steps[m, 2 * k : 2 * k + 2] = rng.choice(pairs) * rng.choice([-1, 1])
    a, b = np.clip(zeros + steps, 0, 255).astype(np.uint8), rng.choice(np.int8([-128, 127]), (depth, 70))
    for b_zero in np.int8(0), codes(rng, np.int8, 70):
        expected = (a - zeros) @ (b.astype(np.int64) - b_zero)
        np.testing.assert_array_equal(kernels.matmul_integer(a, b, zeros[:, 0].astype(np.uint8), b_zero), expected)


@pytest.mark.parametrize("zero", [0, 128])
@pytest.mark.parametrize("depth", [100, 3000, 9000])
def test_rows_and_columns_that_turn_large_part_way(isa, rng, zero, depth):
    """Without VNNI, each way to multiply hands what is left to the next."""
    a, b = codes(rng, np.uint8, 60, depth), codes(rng, np.int8, depth, 150)
    a[:30], b[:, :70] = a[:30] // 4 + zero * 3 // 4, b[:, :70] >> 1
    np.testing.assert_array_equal(kernels.matmul_integer(a, b, zero), (a - float(zero)) @ b.astype(float))


@pytest.mark.parametrize("threads", [1, 3, 64])
def test_many_blocks(isa, rng, threads):
    a, b = codes(rng, np.uint8, 2, 350, 520), codes(rng, np.int8, 520, 200)
    # Doubles hold these sums exactly.
    np.testing.assert_array_equal(kernels.matmul_integer(a, b, 7, -3, threads=threads), (a - 7.0) @ (b + 3.0))


def test_sums_past_int32_wrap_as_in_onnx(isa):
    a, b = np.full((1, 70000), 255, np.uint8), np.full((70000, 1), 127, np.int8)
    assert kernels.matmul_integer(a, b).item() == 70000 * 255 * 127 - 2**32


def test_any_strides(isa, rng):
    a, b = codes(rng, np.int8, 20, 60)[::-2, ::3], codes(rng, np.uint8, 37, 20)
    for view in b.T, b[::2].T, np.ascontiguousarray(b.T):
        np.testing.assert_array_equal(kernels.matmul_integer(a, view), a.astype(int) @ view.astype(int))


@pytest.mark.parametrize(("m", "k", "n"), [(0, 8, 5), (3, 0, 5), (3, 8, 0)])
def test_empty(isa, m, k, n):
    result = kernels.matmul_integer(np.ones((m, k), np.uint8), np.ones((k, n), np.int8), 3, 2)
    np.testing.assert_array_equal(result, np.zeros((m, n), np.int32), strict=True)
