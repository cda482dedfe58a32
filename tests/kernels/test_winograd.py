"""Winograd's algorithm gives the exact sums, and so the same bits as the direct way."""

import numpy as np
import pytest

from octavo import _native, kernels
from support.references import codes, convolve

SQUARES_LIMIT, LINES_LIMIT = (2**25 - 1) // 255, (2**28 - 1) // 255  # For a column's weights of one sign.


@pytest.fixture(autouse=True)
def _needs_winograd(isa):
    if not isa.startswith("avx"):
        pytest.skip(f"{isa} has no Winograd")


class Layer:
    """The operator of a `kernels.Conv`, to be run either way and with any epilogue."""

    def __init__(self, *arguments, **keywords):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_native, "Operator", self._record)
            self._conv = kernels.Conv(*arguments, **keywords)

    def _record(self, name, attributes):
        assert name == "Conv"
        self._attributes = attributes
        return self

    def keep(self, index, array):
        self._kept = index, array

    def run(self, inputs, threads, out):
        return [inputs]

    def both_ways(self, *x, operands=(), threads=1, **epilogue):
        """Asserts that they agree. Afterwards, `growth` is the prepared data's size over the weights'."""
        inputs, attributes = [*self._conv(*x), *operands], self._attributes | epilogue
        direct, winograd = (_native.Operator("Conv", attributes, always_winograd=flag) for flag in (False, True))
        winograd.keep(*self._kept)
        (expected,), (got,) = direct.run(inputs), winograd.run(inputs, threads)
        assert direct.prepared_bytes == 0
        np.testing.assert_array_equal(got.view(np.uint8), expected.view(np.uint8))
        self.growth = winograd.prepared_bytes / self._kept[1].nbytes
        return got


@pytest.mark.seeds(60)
def test_random_layers(seed):
    rng = np.random.default_rng(seed)
    kernel = [(3, 3), (3, 3), (1, rng.integers(2, 12)), rng.integers(2, 8, 2)][seed % 4]
    channels, columns = rng.integers(2, [70, 90]).tolist()
    geometry = {
        "strides": [int(rng.choice([1, 1, 1, 2])), 1],
        "dilations": rng.choice([1, 1, 1, 2, 5], 2).tolist(),
        "pads": rng.integers(0, 4, 4).tolist(),
        "groups": 1,
    }
    reach = (np.array(kernel) - 1) * geometry["dilations"] + 1
    size = np.maximum(1, reach - geometry["pads"][:2] - geometry["pads"][2:] + rng.integers(0, 19, 2))
    dtype = rng.choice([np.int8, np.uint8])
    weight = codes(rng, dtype, columns, channels, *kernel)
    zero = codes(rng, dtype, columns) * dtype(rng.integers(2))
    layer, threads = Layer(weight, 1.0, zero_point=zero, **geometry), int(rng.choice([1, 2, 7]))

    x = codes(rng, rng.choice([np.int8, np.uint8]), rng.integers(1, 4), *size, channels)
    sums = convolve(x - 9.0, weight - zero[:, None, None, None].astype(float), **geometry)
    np.testing.assert_array_equal(layer.both_ways(x, 1.0, 9, threads=threads), sums.astype(np.float32))
    assert layer.growth > 1
    floats = rng.standard_normal(x.shape, np.float32) * rng.uniform(1, 50, (len(x), 1, 1, 1)).astype(np.float32)
    layer.both_ways(floats, threads=threads)


@pytest.mark.parametrize(("kernel", "dilation"), [((3, 3), 1), ((3, 3), 2), ((1, 7), 1), ((1, 3), 3)])
@pytest.mark.parametrize("columns", [7, 32, 83])
def test_every_kind_of_epilogue(rng, kernel, dilation, columns):
    bias = rng.standard_normal(columns, np.float32)
    layer = Layer(codes(rng, np.int8, columns, 21, *kernel), 0.001, bias, dilations=[dilation] * 2)
    x = codes(rng, np.uint8, 2, 13, 27, 21), 0.02, 120
    shape = layer.both_ways(*x).shape
    floats, table = rng.standard_normal(shape, np.float32), codes(rng, np.uint8, 256)
    grid, other = [0.03, 110.0, 5.0, 250.0], [0.02, 99.0]
    for steps, constants, operands in [
        ("relu store", [], []),
        ("add relu store", [], [floats]),
        ("add store", [], [bias]),
        ("silu mul store", [], [floats[0]]),
        ("quantize", grid, []),
        ("quantize_table", grid, [table]),
        ("hard_swish quantize_table", grid, [table]),
        ("round add_codes quantize", grid + other + grid, [codes(rng, np.uint8, *shape)]),
        ("round add_codes quantize_table", grid + other + grid, [codes(rng, np.uint8, columns), table]),
    ]:
        layer.both_ways(*x, steps=steps, constants=constants, operands=operands, threads=3)
        assert layer.growth > 1


@pytest.mark.parametrize("threads", [1, 2, 3, 64])
@pytest.mark.parametrize(
    ("size", "channels", "columns"), [((70, 90), 16, 24), ((14, 14), 130, 150), ((1, 9000), 24, 40)]
)
def test_images_that_take_many_tasks(rng, threads, size, channels, columns):
    height = min(3, size[0])
    layer = Layer(codes(rng, np.int8, columns, channels, height, 3), 1.0, pads=[height // 2, 1] * 2)
    layer.both_ways(codes(rng, np.uint8, 1, *size, channels), 1.0, 3, threads=threads)
    assert layer.growth > 1


def test_the_largest_transformed_values():
    """The signs of these codes and weights are those that make each point greatest, and least."""
    signs = np.array([[1, 0, -1, 0, 1, 0], [0, -1, -1, 1, 1, 0], [0, 1, -1, -1, 1, 0], [0, 1, 0, -1, 0, 1], [1] * 6])
    squares = [sign * np.outer(down, across) for down in signs for across in signs for sign in (1, -1)]
    x = np.repeat(np.uint8(255) * (np.array(squares) > 0)[..., None], 4, 3)
    taps = np.array([[1, 1, 1], [1, -1, 1]])
    filters = [sign * np.outer(down, across) for down in taps for across in taps for sign in (1, -1)]
    weight = np.repeat(np.where(np.array(filters) > 0, 127, -128).astype(np.int8)[:, None], 4, 1)
    expected = convolve(x.astype(int), weight.astype(int), [1, 1], [0] * 4, [1, 1], 1)
    np.testing.assert_array_equal(Layer(weight, 1.0).both_ways(x, 1.0, 0), expected)


def weights_that_sum_to(total, height):
    """As many weights of -128 or 127 as it takes, in the last of 17 columns."""
    largest = 127 if total > 0 else -128
    channels = total // largest // (3 * height) + 1
    weight = np.zeros((17, channels * height * 3), np.int8)
    weight[-1, : total // largest], weight[-1, -1] = largest, total % largest
    return weight.reshape(17, channels, height, 3)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("total", "height", "growth"),
    [(SQUARES_LIMIT, 3, 8), (SQUARES_LIMIT + 1, 3, 4), (LINES_LIMIT, 1, 4), (LINES_LIMIT + 1, 1, 0)],
)
def test_both_sides_of_the_bound_on_the_sum(sign, total, height, growth):
    """Squares give way to lines, which need half the memory, and lines to the direct way."""
    weight = weights_that_sum_to(sign * total, height)
    layer = Layer(weight, 1.0)
    x = np.full((1, 6, 7, weight.shape[1]), 255, np.uint8)
    # A zero point of 254 leaves the wrapped sums as large, and the result small enough for a float to hold exactly.
    assert (layer.both_ways(x, 1.0, 254)[..., -1] == sign * total).all()
    assert round(layer.growth) == growth


def test_all_codes_255_against_all_weights_minus_128():
    for channels, growth in (114, 8), (116, 4):
        layer = Layer(np.full((20, channels, 3, 3), -128, np.int8), 1.0)
        result = layer.both_ways(np.full((1, 9, 9, channels), 255, np.uint8), 1.0, 0)
        assert (result == -255 * 128 * 9 * channels).all()
        assert round(layer.growth) == growth
