import numpy as np
import pytest

from octavo import kernels
from support.checks import ROUNDING, decibels
from support.references import codes, convolve, dynamic_grid


@pytest.mark.seeds(40)
def test_random_convolutions(isa, seed):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = [
        (1, 3, 20),
        (1, rng.integers(1, 40), rng.integers(1, 70)),
        (3, 5, 7),
        (rng.integers(1, 100), 1, 1),
    ][seed % 4]
    kernel, strides, dilations = (rng.integers(1, top, 2).tolist() for top in (5, 4, 3))
    pads, dtype = rng.integers(0, 3, 4).tolist(), [np.int8, np.uint8][rng.integers(2)]
    weight, zero = (
        codes(rng, dtype, groups * outputs, inputs, *kernel),
        codes(rng, dtype, groups * outputs) * dtype(rng.integers(2)),
    )
    scale, bias = rng.uniform(0.001, 0.002, (2, len(weight))).astype(np.float32)
    shape = (2, *rng.integers(7, 20, 2), groups * inputs)
    geometry = {"strides": strides, "pads": pads, "dilations": dilations, "groups": int(groups)}

    def expected(steps, step):
        return (
            convolve(steps, weight.astype(int) - zero[:, None, None, None], **geometry) * scale.astype(float) * step
            + bias
        )

    conv, x = kernels.Conv(weight, scale, bias, zero_point=zero, **geometry), rng.standard_normal(shape, np.float32)
    x[1] *= 50
    for got, want in zip(conv(x, threads=2), expected(*dynamic_grid(x, (1, 2, 3))[:2]), strict=True):
        assert decibels(want, got) > ROUNDING

    x = codes(rng, [np.int8, np.uint8][rng.integers(2)], *shape)
    truth = expected(x.astype(int) - 9, 0.5)
    assert decibels(truth, conv(x, 0.5, 9)) > ROUNDING
    step = float(np.abs(truth).max() / 200)
    conv = kernels.Conv(
        weight, scale, bias, zero_point=zero, activation="relu", output_scale=step, output_zero_point=100, **geometry
    )
    # Half a step, and what float32 can move a value of 255 steps.
    assert np.abs(conv(x, 0.5, 9) - np.clip(truth / step + 100, 100, 255)).max() < 0.5001


@pytest.mark.parametrize("groups", [1, 24])
@pytest.mark.parametrize("shape", [(1, 90, 70, 24), (1, 1, 9000, 24)])
def test_images_that_take_many_tasks(isa, rng, groups, shape):
    x, weight = codes(rng, np.uint8, *shape), codes(rng, np.int8, 24, 24 // groups, 3, 3)
    geometry = {"strides": [1, 1], "pads": [1, 1, 1, 1], "dilations": [1, 1], "groups": groups}
    np.testing.assert_array_equal(
        kernels.Conv(weight, 1.0, **geometry)(x, 1.0, 3, threads=3), convolve(x - 3.0, weight.astype(float), **geometry)
    )


@pytest.mark.parametrize("small", ["weights", "codes"])
def test_a_few_large_values_among_small_ones(isa, rng, small):
    """Without VNNI, these take vpmaddubsw. The stride keeps them from Winograd's algorithm."""
    x, weight = codes(rng, np.uint8, 1, 9, 11, 30), codes(rng, np.int8, 70, 30, 3, 3)
    x, weight = (x, weight >> 1) if small == "weights" else (x >> 1, weight)
    x[0, ::2, ::3, 28:] = 255
    for output, row, column in zip(rng.integers(70, size=25), *rng.integers(3, size=(2, 25)), strict=True):
        weight[output, 28:, row, column] = rng.choice([-128, 127])
    geometry = {"strides": [1, 2], "pads": [1, 1, 1, 1], "dilations": [1, 1], "groups": 1}
    np.testing.assert_array_equal(
        kernels.Conv(weight, 1.0, **geometry)(x, 1.0, 3), convolve(x - 3.0, weight.astype(float), **geometry)
    )


@pytest.mark.parametrize("dilation", [1, 2])
def test_codes_near_their_zero_point(isa, rng, dilation):
    """Without VNNI, such patches are centered. Their runs end in the middle of a quad."""
    x, weight = rng.normal(140, 23, (2, 9, 11, 63)).clip(0, 255).astype(np.uint8), codes(rng, np.int8, 150, 63, 3, 3)
    geometry = {"strides": [1, 2], "pads": [1, 1, 1, 1], "dilations": [1, dilation], "groups": 1}
    np.testing.assert_array_equal(
        kernels.Conv(weight, 1.0, zero_point=5, **geometry)(x, 1.0, 140), convolve(x - 140.0, weight - 5.0, **geometry)
    )


@pytest.mark.parametrize("channels", [1, 24, 64, 75, 144])
@pytest.mark.parametrize("strides", [(1, 1), (2, 2), (1, 2), (2, 1), (3, 1)])
def test_a_sliding_depthwise_window(isa, rng, channels, strides):
    weight, bias = codes(rng, np.int8, channels, 1, 3, 3), rng.integers(-999, 999, channels).astype(np.float32)
    for height, dilation, threads in (3, 1, 1), (7, 2, 1), (41, 1, 1), (41, 1, 4):
        x = codes(rng, np.uint8, 2, height, 21, channels)
        geometry = {"strides": strides, "pads": [1, 0, 1, 2], "dilations": [1, dilation], "groups": channels}
        conv = kernels.Conv(weight, 1.0, bias, output_scale=256.0, output_zero_point=120, **geometry)
        # With a power of two for the scale, float32 is exact.
        expected = np.rint((convolve(x - 100.0, weight.astype(float), **geometry) + bias) / 256) + 120
        np.testing.assert_array_equal(conv(x, 1.0, 100, threads=threads), expected.clip(0, 255))


@pytest.mark.parametrize("channels", [1, 24, 75, 128])
@pytest.mark.parametrize("kernel", [(1, 7), (2, 3), (5, 5), (8, 16), (3, 43)])
def test_other_depthwise_windows_from_codes_to_codes(isa, rng, channels, kernel):
    weight, x = codes(rng, np.int8, channels, 1, *kernel), codes(rng, np.uint8, 2, 9, 47, channels)
    for strides in (1, 1), (2, 2):
        geometry = {"strides": strides, "pads": [1, 0, 1, 2], "dilations": [1, 1], "groups": channels}
        conv = kernels.Conv(weight, 1.0, output_scale=512.0, output_zero_point=120, **geometry)
        expected = np.rint(convolve(x - 100.0, weight.astype(float), **geometry) / 512) + 120
        np.testing.assert_array_equal(conv(x, 1.0, 100), expected.clip(0, 255))


def test_shapes_that_cannot_be_convolved():
    conv = kernels.Conv(np.ones((4, 3, 5), np.int8), 1.0)
    assert conv(np.ones((0, 9, 3), np.float32)).shape == (0, 5, 4)
    with pytest.raises(ValueError, match="spans 5 does not fit an input width of 4"):
        conv(np.ones((1, 4, 3), np.float32))
    with pytest.raises(ValueError, match="x has 2 channels, but the weights take 3"):
        conv(np.ones((1, 9, 2), np.float32))
