"""Each 8-bit operator is within one step of the graph as written, over random shapes and attributes."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import uint8 as u8
from onnx import TensorProto

import octavo
from support.checks import HEAVY, ROUNDING, STEP, SUM, compare, decibels, options, plain_session
from support.graphs import IN, MID, MS, OUT, SEVEN_BITS, Graph, Grid
from support.versions import need_onnxruntime


class Random(Graph):
    def __init__(self, seed):
        super().__init__(str(seed))
        self.axes = self.pick(1, 2, 2)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count or self.axes).tolist()

    def grid(self):
        dtype = self.pick(u8, i8)
        return Grid(f32(self.rng.uniform(0.015, 0.04)), dtype(self.rng.integers(60, 190) - 128 * (dtype is i8)))

    def image(self, channels, size=None):
        x = self.free(self.normal(2, channels, *(size or self.sizes(9, 18))), 0, *range(2, 2 + self.axes))
        return self.qdq(x, *self.grid())

    def through_conv(self, channels, size=None):
        """An image that has its channels last, with codes that no rounding can have moved."""
        x = self.qdq(self.given(self.normal(2, channels, *(size or self.sizes(9, 18)))), *IN)
        identity = self.dq(np.eye(channels, dtype=i8).reshape(channels, channels, *[1] * self.axes), f32(1), i8(0))
        return self.qdq(self.Conv(x, identity), *IN)

    def check(self, y, *expected, opset=19):
        result = compare(self, self.q(y, *self.grid()), opset=opset)
        assert result.most_steps <= 1
        assert result.ours.keys() >= set(expected)
        assert not result.theirs.keys() & {*HEAVY, "DequantizeLinear"}
        return result


@pytest.mark.seeds(60)
def test_conv(seed):
    g = Random(seed)
    groups, inputs, outputs = g.pick((1, 3, 17), (1, 20, 1), (1, 8, 70), (2, 5, 3), (19, 1, 1), (5, 1, 3))
    attributes = {"strides": g.sizes(1, 3), "group": groups}
    attributes |= g.pick(
        {"auto_pad": g.pick("VALID", "SAME_UPPER", "SAME_LOWER")},
        *[{"pads": g.sizes(0, 3, 2 * g.axes), "dilations": g.sizes(1, 2)}] * 2,
    )
    weight = g.dq(
        *g.weight(
            groups * outputs,
            inputs,
            *g.sizes(3 if "auto_pad" in attributes else 1, 4),
            axis=g.pick(0, None),
            unsigned=g.pick(False, True),
        ),
        axis=0,
    )
    y = g.Conv(g.image(groups * inputs), weight, g.bias(groups * outputs), **attributes)
    g.check(g.node(g.pick("Identity", "Relu", "HardSwish", "LeakyRelu"), y), "DepthwiseConv" if inputs == 1 else "Conv")


@pytest.mark.seeds(40)
def test_conv_transpose(seed):
    g = Random(seed)
    (groups, inputs, outputs), strides = g.pick((1, 3, 17), (1, 8, 70), (2, 5, 3), (6, 1, 1)), g.sizes(1, 3)
    explicit = {
        "pads": g.sizes(0, 2, 2 * g.axes),
        "dilations": g.sizes(1, 2),
        "output_padding": [int(g.rng.integers(s)) for s in strides],
    }
    attributes = g.pick({"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}, explicit, explicit)
    weight = g.dq(
        *g.weight(
            groups * inputs,
            outputs,
            *g.sizes(3 if "auto_pad" in attributes else 1, 5),
            axis=g.pick(1, None),
            unsigned=g.pick(False, True),
        ),
        axis=1,
    )
    g.check(
        g.ConvTranspose(
            g.image(groups * inputs), weight, g.bias(groups * outputs), strides=strides, group=groups, **attributes
        ),
        "Interleave" if outputs in {1, 17} else "ConvTranspose",
    )


@pytest.mark.seeds(60)
def test_pooling(seed):
    g = Random(seed)
    op_type, kernel = g.pick("MaxPool", "AveragePool"), g.sizes(2, 4)
    explicit = {"pads": g.sizes(0, 1, 2 * g.axes), "ceil_mode": g.pick(0, 1), "strides": g.sizes(1, 3)}
    attributes = g.pick(
        {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER"), "strides": g.sizes(1, 2)},
        {"dilations": g.sizes(1, 2)},
        explicit,
        explicit,
    )
    attributes |= {"count_include_pad": g.pick(0, 1)} if op_type == "AveragePool" else {}
    if attributes.get("ceil_mode"):
        need_onnxruntime(32, "may depart from ONNX in the last window")
    g.check(g.node(op_type, g.image(g.pick(1, 3, 16, 70)), kernel_shape=kernel, **attributes), op_type)


@pytest.mark.seeds(12)
def test_global_pooling(seed):
    g = Random(seed)
    x = g.through_conv(g.pick(3, 70))
    y = g.pick(
        g.GlobalAveragePool(x), g.GlobalMaxPool(x), g.ReduceMean(x, axes=[-1, 2][: g.axes], keepdims=g.pick(0, 1))
    )
    result = g.check(y, opset=17)
    assert result.ours.keys() & {"AveragePool", "MaxPool"}


@pytest.mark.seeds(60)
def test_resize(seed):
    g = Random(seed)
    g.axes, channels, mode = 2, g.pick(1, 3, 20), g.pick("nearest", "linear")
    x = g.through_conv(channels)
    attributes = {
        "coordinate_transformation_mode": g.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        "nearest_mode": g.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    how = g.pick(
        [f32([1, 1, g.pick(0.5, 2, 1.7), g.pick(0.6, 2, 3)])],
        ["", g.Concat(g.Shape(x, end=2), np.array(g.sizes(1, 30)), axis=0)],
    )
    g.check(g.Resize(x, "", *how, mode=mode, **attributes), f"Resize{mode.title()}")


@pytest.mark.seeds(40)
def test_arithmetic_broadcasts(seed):
    g = Random(seed)
    shape = g.pick([2, 19, 5, 7], [3, 70, 2, 1], [2, 3, 120, 110])
    a, b = (
        g.qdq(g.given(g.normal(*[g.pick(size, size, 1) for size in shape[g.pick(0, 0, 1) :]])), *g.grid())
        for _ in range(2)
    )
    g.check(g.node(g.pick("Identity", "Relu", "Tanh"), g.node(g.pick("Add", "Sub", "Mul"), a, b)), "Combine")


@pytest.mark.seeds(30)
def test_rearranging(seed):
    g = Random(seed)
    size, axis = g.sizes(9, 18), int(g.rng.integers(1, 2 + g.axes))
    x = g.through_conv(12, size)
    parts = [x, *(g.image(12, size) for _ in range(g.pick(1, 2, 9)))]
    joined, channels = g.qdq(g.Concat(*parts, axis=axis), *g.grid()), 12 * (len(parts) if axis == 1 else 1)
    part = g.qdq(g.Split(joined, np.array([5, channels - 5]), axis=1, outputs=2)[1], *g.grid())
    cut = g.qdq(
        g.Slice(
            part,
            np.array([g.pick(1, -4)]),
            np.array([g.pick(-1, 2**62)]),
            np.array([axis]),
            np.array([g.pick(1, 1, 2)]),
        ),
        *g.grid(),
    )
    result = g.check(
        g.Pad(cut, np.array(([0, 0, *g.sizes(0, 1)]) * 2), mode=g.pick("constant", "edge", "reflect")),
        "Concat",
        "Slice",
    )
    assert result.most_steps == 0


@pytest.mark.parametrize("op_type", ["Sigmoid", "Tanh", "HardSwish", "Exp", "Elu", "Erf"])
def test_tables(op_type):
    g = Random(op_type)
    x = g.through_conv(5)
    result = g.check(g.Mul(x, g.qdq(g.node(op_type, x), *MID)))
    assert result.attribute("steps") == ["quantize_table"]


@pytest.mark.parametrize(("back", "cancel"), [([0, 2, 3, 1], True), ([0, 3, 1, 2], False)])
@pytest.mark.parametrize(
    ("ours", "make"),
    [
        ("Lookup", lambda g, a, b: g.Sigmoid(a)),
        ("Combine", lambda g, a, b: g.Relu(g.Sub(a, b))),
        ("Concat", lambda g, a, b: g.Concat(a, b, axis=1)),
        ("Concat", lambda g, a, b: g.Concat(a, b, axis=-1)),
    ],
)
def test_transposes_around_an_operator_cancel_if_they_undo_each_other(rng, ours, make, back, cancel):
    g = Graph()
    a, b = (
        g.dq(g.Transpose(g.given(rng.integers(0, 256, (2, 4, 4, 4), u8)), perm=[0, 3, 1, 2]), *grid)
        for grid in (IN, MID)
    )
    result = compare(g, g.Transpose(g.q(make(g, a, b), *OUT), perm=back))
    assert result.most_steps <= 1
    assert result.ours[ours] == 1
    assert (result.theirs["Transpose"] == 0) == cancel


@pytest.mark.parametrize("groups", [1, 20])
def test_the_rounding_before_a_residual_is_kept(isa, groups):
    """On so coarse a grid, dropping it would move the result by many steps."""
    g = Graph()
    x = g.qdq(g.input(2, 20, 9, 9), *IN)
    y = g.qdq(g.conv(x, IN, 20, 20 // groups, 3, 3, pads=[1] * 4, group=groups), f32(0.31), u8(4))
    result = compare(g, g.q(g.Relu(g.Add(y, x)), *OUT))
    assert result.most_steps <= 1
    assert result.attribute("steps") == ["round add_codes quantize"]


def test_a_network_stays_in_eight_bits_at_any_size():
    g = Graph()
    name = g.free(g.normal(2, 3, 20, 24), 0, 2, 3)
    signed = Grid(f32(0.03), i8(-5))
    x = g.qdq(g.conv(g.qdq(name, *signed), signed, 16, 3, 3, 3, pads=[1] * 4), *signed)
    a = g.qdq(g.conv(x, signed, 8, 16, 3, 3, pads=[1] * 4, strides=[2, 2]), *signed)
    b = g.qdq(g.conv(x, signed, 8, 16, 1, 1, strides=[2, 2]), *signed)
    total = g.qdq(g.Add(a, b), *signed)
    result = compare(g, g.qdq(g.Mul(total, g.qdq(g.GlobalMaxPool(total), *signed)), f32(0.1), i8(0)))
    assert result.db > STEP
    assert not result.theirs
    assert result.ours == {"ChannelsLast": 1, "Conv": 3, "MaxPool": 1, "Combine": 1, "ChannelsFirst": 1}
    assert plain_session(result.model).run(None, {name: g.normal(1, 3, 7, 300)})[0].shape == (1, 8, 4, 150)


def dynamic_conv(g, x, *shape, **attributes):
    (codes, scale, zero), w = g.DynamicQuantizeLinear(x, outputs=3), g.weight(*shape, unsigned=True)
    y = g.Mul(
        g.Cast(g.ConvInteger(codes, w.values, zero, w.zero, **attributes), to=TensorProto.FLOAT), g.Mul(scale, w.scale)
    )
    return g.Add(y, g.bias(shape[0]).reshape(-1, 1, 1))


def test_dynamic_convolutions_keep_channels_last_between_them():
    g = Graph()
    name = g.input(2, 6, 12, 12)
    x = g.MaxPool(g.Relu(dynamic_conv(g, name, 16, 6, 3, 3)), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Resize(g.PRelu(x, g.spread(16).reshape(16, 1, 1)), "", f32([1, 1, 2, 2]), mode="linear")
    y = g.AveragePool(g.Add(x, dynamic_conv(g, x, 16, 1, 3, 3, pads=[1] * 4, group=16)), kernel_shape=[3, 3])
    result = compare(g, y, strict=True)
    assert result.db > SUM
    assert result.theirs == {"Transpose": 2}
    session = plain_session(compare(g, y).model)
    np.testing.assert_array_equal(session.run(None, g.feed)[0][1:], session.run(None, {name: g.feed[name][1:]})[0])


def test_batch_normalization_folds_into_the_convolution():
    g = Graph()
    y = g.conv(g.qdq(g.input(2, 8, 9, 9), *IN), IN, 12, 8, 3, 3)
    result = compare(g, g.Relu(g.BatchNormalization(y, g.normal(12), g.bias(12), g.bias(12), g.spread(12))))
    assert result.db > ROUNDING
    assert result.attribute("steps") == ["relu store"]


@pytest.mark.parametrize(
    "op_type", ["Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Concat"]
)
@pytest.mark.parametrize("dtype", [u8, i8])
def test_qoperators(op_type, dtype):
    g = Graph()
    first, second, last = (Grid(grid.scale, dtype(int(grid.zero) - 128 * (dtype is i8))) for grid in (IN, MID, OUT))
    a, b = (g.q(g.input(2, 8, 9, 9), *first), *first), (g.q(g.input(2, 8, 9, 9), *second), *second)
    inputs = (*last, *a, *b) if op_type == "Concat" else (*a, *b, *last) if op_type in {"Add", "Mul"} else (*a, *last)
    attributes = {"Concat": {"axis": 1}, "AveragePool": {"kernel_shape": [3, 2]}, "LeakyRelu": {"alpha": 0.2}}.get(
        op_type, {}
    )
    result = compare(g, g.declare(g.dq(g.node(f"QLinear{op_type}", *inputs, domain=MS, **attributes), *last), *"nchw"))
    assert np.abs(result.answer[0] - result.truth[0]).max() < 1.01 * last.scale
    assert f"QLinear{op_type}" not in result.theirs


def test_what_is_left_to_onnxruntime_is_still_fused_by_it(tmp_path):
    """Between two of ours, and signed, a 4-D convolution must become its QLinearConv as it does in stock."""
    g = Graph()
    signed = Grid(f32(0.03), i8(-5))
    x = g.qdq(g.conv(g.qdq(g.input(2, 8, 9, 9), *signed), signed, 8, 8, 3, 3), *signed)
    w = g.weight(4, 2, 2, 2, 2, 2, axis=0, top=SEVEN_BITS)
    y = g.qdq(g.Conv(g.qdq(g.Reshape(x, np.array([0, 2, 2, 2, 7, 7])), *signed), g.dq(*w, axis=0)), *signed)
    result = compare(g, y)
    assert decibels(*result.truth, *result.answer) > STEP
    assert "4 spatial axes" in result.reports[1].reason
    made = octavo.register(options())
    made.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(result.model.SerializeToString(), made)
    assert "QLinearConv" in {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}


def test_a_shape_that_cannot_be_convolved_names_the_node():
    g = Graph()
    name = g.free(g.normal(1, 3, 9, 9), 2, 3)
    y = g.conv(g.qdq(name, *IN), IN, 8, 3, 5, 5)
    g.nodes[-1].name = "stem"
    with pytest.raises(Exception, match="Conv 'stem': a window that spans 5 does not fit an input height of 4"):
        plain_session(compare(g, y).model).run(None, {name: g.normal(1, 3, 4, 9)})
