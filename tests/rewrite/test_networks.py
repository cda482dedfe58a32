"""The blocks of detectors and mobile networks stay in Octavo's operators, and keep their answers."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import uint8 as u8

from support.checks import ROUNDING, STEP, compare
from support.graphs import IN, MID, OUT, Graph, Grid

WEIGHT_ONLY = 35.0  # dB. Octavo rounds a weight-only layer's input to 8 bits, which leaves about 42.
FLOATS = 100.0  # dB, after several float32 layers.
UNIT = Grid(f32(1 / 256), u8(0))


def silu(g, x):
    return g.Mul(x, g.Sigmoid(x))


def unit(g, x, inputs, outputs, kernel=1):
    """With quantizers only around the convolution."""
    return silu(g, g.qdq(g.conv(g.qdq(x, *IN), IN, outputs, inputs, kernel, kernel, pads=[kernel // 2] * 4), *MID))


def exact_image(g, channels, *size):
    """Floats with their channels last, after an integer layer that rounds nothing and outweighs any float one."""
    x = g.free(g.normal(2, channels, *size), 0, *range(2, 2 + len(size)))
    weight = np.zeros((channels, channels, *[1] * (len(size) - 1), 61), np.int8)
    weight[..., 30] = np.eye(channels).reshape(weight.shape[:-1])
    pads = [0] * (len(size) - 1) + [30]
    return g.Conv(g.qdq(x, f32(1 / 32), u8(128)), g.dq(weight, f32(1), np.int8(0)), pads=pads * 2)


@pytest.mark.seeds(40)
def test_float_convolutions(seed):
    g = Graph(str(seed))
    axes, (groups, inputs, outputs) = (
        1 + (seed % 4 > 0),
        [(1, 3, 5), (1, 20, 17), (2, 6, 9), (24, 1, 1), (300, 1, 1)][seed % 5],
    )
    draw = lambda low, high, count=axes: g.rng.integers(low, high + 1, count).tolist()  # noqa: E731
    x, columns = exact_image(g, groups * inputs, *draw(9, 22)), groups * outputs
    window = {"strides": draw(1, 3), "pads": draw(0, 5, 2 * axes), "dilations": draw(1, 2)}
    y = g.Conv(x, g.normal(columns, inputs, *draw(1, 5)), g.bias(columns), group=groups, **window)
    result = compare(g, g.PRelu(g.Mul(y, g.normal(columns, *[1] * axes)), g.normal(columns, *[1] * axes)))
    assert result.attribute("steps")[-1] == "prelu store"
    assert result.ours["FloatConv"] == 1
    assert result.db > ROUNDING


def test_a_float_network_keeps_its_convolutions():
    g = Graph()
    y = g.Conv(g.qdq(g.input(1, 8, 9, 9), *IN), g.dq_weight(8, 8, 1, 1, axis=0))
    result = compare(g, g.Conv(y, g.normal(8, 8, 3, 3)))
    assert (result.ours["FloatConv"], result.theirs["Conv"]) == (0, 1)


def test_a_weight_only_mobile_network_keeps_one_layout():
    g = Graph()
    y = g.Clip(g.Conv(g.input(2, 3, 20, 20), g.normal(16, 3, 3, 3) / f32(5), strides=[2, 2]), f32(0), f32(6))
    y = g.Relu(g.Conv(y, g.dq_weight(64, 16, 1, 1, axis=0)))
    y = g.Add(g.Mul(f32(1.5), g.Conv(y, g.dq_weight(64, 1, 5, 5, axis=0), group=64, pads=[2] * 4)), f32(0.25))
    y = g.Add(g.Mul(f32(0.5), g.Div(g.Mul(y, g.Clip(g.Add(y, f32(3)), f32(0), f32(6))), f32(6))), f32(0.1))
    gate = g.HardSigmoid(g.Conv(g.GlobalAveragePool(y), g.dq_weight(64, 64, 1, 1, axis=0)))
    result = compare(g, g.Conv(g.Mul(y, gate), g.dq_weight(32, 64, 1, 1, axis=0)))
    assert result.theirs == {"Transpose": 2}
    assert "hard_swish affine store" in result.attribute("steps")
    assert result.db > WEIGHT_ONLY


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_a_refused_weight_is_folded(kind):
    g = Graph()
    weight = g.dq_weight(16, 16, 3, axis=0)
    result = compare(g, g.node(kind, g.node(kind, g.input(1, 16, 9), weight), weight), strict=True)
    assert result.theirs == {kind: 2}
    assert len(result.model.graph.initializer) == 1
    assert result.db > ROUNDING


def test_a_block_with_quantizers_only_around_its_convolutions():
    g = Graph()
    a, b = g.Split(unit(g, g.input(2, 8, 9, 10), 8, 32), axis=1, outputs=2)
    more = g.Add(g.qdq(b, *IN), unit(g, b, 16, 16, 3))
    pooled = [y := unit(g, g.Concat(a, b, more, axis=1), 48, 8)]
    pooled += [y := g.MaxPool(y, kernel_shape=[3, 3], pads=[1] * 4) for _ in range(2)]
    larger = g.Resize(g.Concat(*pooled, axis=1), "", f32([1, 1, 2, 2]))
    result = compare(g, g.q(unit(g, larger, 24, 8), *OUT))
    assert result.theirs == {"Transpose": 1}
    assert result.ours.keys() == {"ChannelsLast", "Conv", "PointwiseConv", "MaxPool", "Concat", "ResizeNearest"}
    assert "round silu add_codes quantize" in result.attribute("steps")
    assert result.db > STEP


def test_an_activation_with_several_readers_is_a_table_for_each():
    g = Graph()
    y = silu(g, g.qdq(g.input(3, 50), *IN))
    result = compare(g, [g.q(y, *MID), g.q(y, *OUT), y])
    assert (result.ours, result.theirs) == ({"Lookup": 3}, {"QuantizeLinear": 1})
    np.testing.assert_array_equal(result.answer[:2], result.truth[:2])
    assert result.db > ROUNDING


@pytest.mark.parametrize("sizes", [(8, 3), (4, 7)], ids=["at the seam", "elsewhere"])
def test_a_detector_head(sizes):
    g = Graph()
    rows = []
    for side in 6, 3:
        x = g.qdq(g.input(2, 4, side, side), *IN)
        pair = [g.qdq(g.conv(x, IN, n, 4, 1, 1), f32(0.02 + 0.0002 * n * side), u8(120)) for n in (8, 3)]
        rows.append(g.Reshape(g.Concat(*pair, axis=1), np.array([0, 11, -1])))
    boxes, scores = g.Split(g.Concat(*rows, axis=2), np.array(sizes), axis=1, outputs=2)
    bins = g.Softmax(g.Transpose(g.Reshape(boxes, np.array([0, 2, sizes[0] // 2, -1])), perm=[0, 2, 1, 3]), axis=1)
    result = compare(g, [g.conv(g.qdq(bins, *UNIT), UNIT, 1, sizes[0] // 2, 1, 1), g.Sigmoid(scores)])
    assert result.theirs.keys() - {"Reshape", "Transpose"} == (
        set() if sizes == (8, 3) else {"Concat", "Sigmoid", "Split"}
    )
    assert "quantize" in result.attribute("steps")[-2]
    assert result.db > STEP


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((2, 16, 300), 1), ((5, 3, 7), 0), ((2, 700, 3, 23), -3), ((1, 1, 4), 1)])
def test_softmax_along_any_axis(shape, axis, quantized):
    g = Graph()
    x = g.given(g.normal(*shape) * f32(1 if quantized else 40))
    result = compare(g, g.Softmax(g.qdq(x, *IN) if quantized else x, axis=axis))
    assert result.ours == {"Softmax": 1}
    assert result.db > ROUNDING


def test_softmax_of_what_is_not_finite():
    g = Graph()
    x = g.normal(1, 3, 8)
    x[0, 0, :3], x[0, :, 3] = (np.nan, np.inf, -np.inf), -np.inf
    answer = compare(g, g.Softmax(g.given(x), axis=1)).answer[0][0]
    assert np.isnan(answer).all(0).tolist() == [True, True, False, True] + [False] * 4
    assert answer[0, 2] == 0


def test_transposes_around_a_softmax_go():
    g = Graph()
    y = g.Transpose(g.Softmax(g.Transpose(g.input(2, 5, 6, 7), perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])
    result = compare(g, y)
    assert (result.ours, result.theirs) == ({"Softmax": 1}, {})
    assert result.db > ROUNDING


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("unsigned", [False, True])
def test_a_batch_norm_and_an_activation_before_a_convolution(kernel, unsigned):
    g = Graph()
    x = g.qdq(g.input(2, 5, 30, 21), *IN)
    y = g.qdq(g.Concat(x, g.qdq(g.conv(x, IN, 18, 5, 3, 3, pads=[1] * 4), *MID), axis=1), *OUT)
    y = g.qdq(g.Elu(g.BatchNormalization(y, g.spread(23), g.bias(23), g.bias(23), g.spread(23))), *IN)
    result = compare(g, g.q(g.Conv(y, g.dq_weight(70, 23, kernel, kernel, axis=0, unsigned=unsigned)), *OUT))
    assert result.ours.keys() & {"Concat", "Elementwise"} == (set() if kernel == 1 else {"Concat", "Elementwise"})
    assert result.theirs == {"Transpose": 1}
    assert result.most_steps <= 2  # One where its input tips, and one more where its result does.


@pytest.mark.parametrize("group", [1, 24])
def test_a_slope_for_each_channel_between_quantizers(group):
    g = Graph()
    y = g.qdq(g.conv(g.qdq(g.input(2, 24, 9, 7), *IN), IN, 24, 24 // group, 3, 3, group=group), *MID)
    result = compare(g, g.q(g.PRelu(y, g.rng.uniform(-1, 1, (24, 1, 1)).astype(f32)), *OUT))
    assert result.attribute("steps") == ["round prelu quantize"]
    assert result.most_steps <= 1


@pytest.mark.parametrize(
    ("activate", "step"),
    [
        (lambda g, x: g.Elu(x, alpha=0.7), "elu"),
        (lambda g, x: g.Mish(x), "mish"),
        (lambda g, x: g.Mul(g.Tanh(g.Softplus(x)), x), "mish"),
        (lambda g, x: g.PRelu(x, f32([0.3])), "leaky_relu"),
    ],
)
@pytest.mark.parametrize("spread", [1, 100])
def test_more_activations(activate, step, spread):
    g = Graph()
    result = compare(g, activate(g, g.linear(g.given(g.normal(9, 8) * f32(spread)), 8, 40)), opset=18)
    assert (result.attribute("steps"), result.theirs) == ([f"{step} store"], {})
    assert result.db > ROUNDING


@pytest.mark.parametrize(("channels", "size"), [(5, (40, 33)), (24, (7, 5)), (1100, (2,))])
def test_a_gate_for_each_sample(channels, size):
    g = Graph()
    x = exact_image(g, channels, *size) if channels < 100 else g.Concat(*[exact_image(g, 100, *size)] * 11, axis=1)
    result = compare(g, g.Tanh(g.Add(g.Mul(g.GlobalAveragePool(x), x), x)))
    assert result.attribute("steps")[-1] == "mul add tanh store"
    assert result.db > FLOATS


@pytest.mark.parametrize("channels", [3, 24, 96])
def test_a_quantized_gate_with_a_shortcut(channels):
    g = Graph()
    x, gate = g.qdq(g.input(2, 41, 37, channels), *IN), g.qdq(g.given(g.rng.random((2, 1, 1, channels), f32)), *UNIT)
    result = compare(g, g.q(g.Add(g.qdq(g.Mul(x, gate), *MID), x), *OUT))
    assert result.attribute("steps") == ["round add_codes quantize"]
    assert result.most_steps <= 2  # One at each rounding, and the first grid is the coarser.
    assert (result.answer[0] != result.truth[0]).mean() < 0.01


@pytest.mark.parametrize(("columns", "is_joined"), [(1, True), (24, True), (32, False)])
@pytest.mark.parametrize(("kernel", "pad"), [(2, 0), (4, 1), (3, 2)])
def test_narrow_phases_are_joined(columns, is_joined, kernel, pad):
    g = Graph()
    weight = g.dq_weight(12, columns, kernel, kernel, axis=1)
    y = g.ConvTranspose(g.qdq(g.input(2, 12, 5, 6), *IN), weight, g.bias(columns), strides=[2, 2], pads=[pad] * 4)
    result = compare(g, g.q(g.Mul(g.qdq(y, *MID), g.spread(columns).reshape(-1, 1, 1) / f32(2)), *OUT))
    assert result.ours["Interleave"] == is_joined
    assert result.most_steps <= 1


def test_a_quantized_pool_does_not_hide_its_codes():
    g = Graph()
    y = g.MaxPool(g.qdq(g.conv(g.qdq(g.input(1, 16, 8, 8), *IN), IN, 16, 16, 1, 1), *MID), kernel_shape=[2, 2])
    result = compare(g, g.Conv(y, g.dq_weight(16, 16, 3, 3, axis=0)))
    assert (result.ours["Conv"], result.ours["BlockConv"]) == (2, 0)
