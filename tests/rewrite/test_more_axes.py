"""Convolutions of volumes, and weights that are a stack of matrices."""

import numpy as np
import pytest
from numpy import float32 as f32
from onnx import TensorProto

from support.checks import ROUNDING, STEP, SUM, as_written, compare, decibels, optimized, plain_session
from support.graphs import IN, MID, OUT, SIGNED, Graph

ROUNDED = 38.0  # dB, where Octavo rounds a float input to 8 bits, which leaves about 42.


@pytest.fixture
def g(request):
    return Graph(request.node.name)


WINDOWS = [
    ((3, 3, 3), {"pads": [1] * 6}),
    ((3, 1, 1), {"pads": [2, 0, 0, 0, 0, 0], "dilations": [2, 1, 1]}),
    ((1, 3, 3), {"strides": [1, 2, 2], "dilations": [1, 2, 1]}),
    ((1, 1, 1), {"strides": [2, 1, 1]}),
    ((2, 3, 2), {"strides": [2, 2, 3], "pads": [0, 2, 1, 1, 0, 1], "dilations": [1, 1, 2]}),
    ((2, 2, 3), {"auto_pad": "SAME_UPPER"}),
    ((4, 2, 2), {"auto_pad": "SAME_LOWER", "strides": [3, 1, 2]}),
]


@pytest.mark.parametrize(("kernel", "attributes"), WINDOWS, ids=str)
@pytest.mark.parametrize(("channels", "columns", "groups"), [(1, 5, 1), (17, 20, 1), (6, 4, 2), (5, 5, 5), (3, 6, 3)])
def test_a_volume(g, kernel, attributes, channels, columns, groups):
    x = g.qdq(g.input(2, channels, 5, 6, 7), *SIGNED)
    result = compare(g, g.conv(x, SIGNED, columns, channels // groups, *kernel, group=groups, **attributes))
    assert [report.runs_in for report in result.reports] == ["octavo"]
    assert result.db > SUM


def test_a_volumetric_block_keeps_its_codes(g):
    x = g.qdq(g.Relu(g.conv(g.qdq(g.input(1, 2, 6, 12, 12), *IN), IN, 32, 2, 3, 3, 3, pads=[1] * 6)), *MID)
    y = g.qdq(g.Add(g.qdq(g.conv(x, MID, 32, 32, 3, 3, 3, pads=[1] * 6), *OUT), x), *IN)
    y = g.InstanceNormalization(g.MaxPool(y, kernel_shape=[2] * 3, strides=[2] * 3), g.spread(32), g.bias(32))
    y = g.Resize(g.qdq(y, *IN), "", f32([1, 1, 2, 2, 2]))
    result = compare(g, g.conv(g.qdq(y, *IN), IN, 2, 32, 1, 1, 1))
    assert result.ours["Conv"] == 3
    assert "round add_codes quantize" in result.attribute("steps")
    assert result.db > STEP


RESAMPLING = {
    "max": lambda g, x: g.MaxPool(x, kernel_shape=[3, 2, 2], strides=[2, 1, 3], pads=[1, 0, 1, 1, 1, 0], ceil_mode=1),
    "average": lambda g, x: g.AveragePool(x, kernel_shape=[3, 2, 3], strides=[2, 2, 1], pads=[1, 0, 1, 0, 1, 1]),
    "global": lambda g, x: g.GlobalAveragePool(x),
    "nearest": lambda g, x: g.Resize(x, "", f32([1, 1, 2, 1, 3])),
    "linear": lambda g, x: g.Resize(x, "", "", np.array([2, 6, 12, 10, 12]), mode="linear"),
    "corners": lambda g, x: g.Resize(
        x, "", f32([1, 1, 2, 2, 2]), mode="linear", coordinate_transformation_mode="align_corners"
    ),
}


@pytest.mark.parametrize("name", RESAMPLING)
@pytest.mark.parametrize("in_codes", [False, True])
def test_pools_and_resizes_of_volumes(g, name, in_codes):
    x = g.conv(g.qdq(g.given(g.normal(2, 3, 4, 5, 6)), *IN), IN, 6, 3, 1, 1, 1)
    result = compare(g, RESAMPLING[name](g, g.qdq(x, *MID) if in_codes else x))
    assert not any("Pool" in op_type or op_type == "Resize" for op_type in result.theirs)
    assert result.db > SUM


def test_a_volume_that_is_resized_by_a_fraction_stays(g):
    x = g.conv(g.qdq(g.input(2, 3, 4, 5, 6), *IN), IN, 6, 3, 1, 1, 1)
    result = compare(g, g.Resize(x, "", f32([1, 1, 2.2, 2, 1])))
    assert (result.theirs["Resize"], result.db > SUM) == (1, True)


@pytest.mark.parametrize("strict", [False, True])
def test_a_dynamic_volume(g, strict):
    codes, scale, zero = g.DynamicQuantizeLinear(g.input(2, 3, 4, 5, 6), outputs=3)
    w = g.weight(8, 3, 3, 2, 3, unsigned=True)
    sums = g.ConvInteger(codes, w.values, zero, w.zero, pads=[1] * 6)
    result = compare(g, g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.Mul(scale, w.scale)), strict=strict)
    assert (result.ours["Conv"], result.db > (SUM if strict else STEP)) == (1, True)


def test_a_weight_only_volume(g):
    result = compare(g, g.Conv(g.Tanh(g.input(2, 20, 4, 5, 6)), g.dq_weight(8, 20, 3, 2, 3, axis=0), pads=[1] * 6))
    assert (result.ours, result.db > ROUNDED) == ({"BlockConv": 1}, True)


def test_a_depthwise_volume_with_a_grid_for_each_channel(g):
    x = g.qdq(g.input(1, 5, 3, 4, 4), g.spread(5) / 30, np.uint8([90, 100, 110, 120, 130]), axis=1)
    result = compare(g, g.Conv(x, g.dq_weight(5, 1, 3, 3, 3, axis=0), group=5, pads=[1] * 6))
    assert (result.ours["DepthwiseConv"], result.db > SUM) == (1, True)


def test_volumes_that_stay(g):
    x = g.qdq(g.input(1, 4, 5, 5, 5), *IN)
    dilated = g.conv(x, IN, 4, 1, 2, 2, 2, group=4, dilations=[2] * 3)
    result = compare(g, [dilated, g.ConvTranspose(x, g.dq_weight(4, 2, 2, 2, 2, axis=1, unsigned=True))])
    assert [(r.runs_in, "3 spatial axes" in r.reason) for r in result.reports] == [("onnxruntime", True)] * 2


def test_a_volume_that_is_too_thin(g):
    x = g.free(g.normal(1, 2, 3, 3, 3), 2)
    model, _ = optimized(g.model(g.conv(g.qdq(x, *IN), IN, 4, 2, 3, 3, 3)))
    with pytest.raises(Exception, match="spans 3 does not fit an input depth of 2"):
        plain_session(model).run(None, {x: g.normal(1, 2, 2, 3, 3)})


STACKS = [
    ((9,), (3,)),
    ((1, 9), (3,)),
    ((3, 9), (3,)),
    ((2, 3, 1), (3,)),
    ((2, 1, 9), (1, 3)),
    ((3, 9), (2, 1)),
    ((9,), (1,)),
]


def stack(g, shape, depth=70, columns=21):
    codes = g.rng.integers(0, 256, (*shape, depth, columns), np.uint8)
    return codes, g.rng.uniform(0.001, 0.003, (*shape, 1, columns)).astype(f32)


@pytest.mark.parametrize(("rows", "shape"), STACKS, ids=str)
@pytest.mark.parametrize("dialect", ["static", "weight-only", "strict weight-only"])
def test_a_stack(g, rows, shape, dialect):
    x, (codes, scale) = g.Tanh(g.input(*rows, 70)), stack(g, shape)
    weight = g.Mul(g.Sub(g.Cast(codes, to=TensorProto.FLOAT), f32(125)), scale)
    y = g.Relu(g.Add(g.MatMul(g.qdq(x, *IN) if dialect == "static" else x, weight), g.bias(21)))
    result = compare(g, y, strict="strict" in dialect)
    assert result.ours["StackedLinear" if dialect == "static" else "StackedBlockLinear"] == 1
    assert not result.theirs.keys() & {"Add", "MatMul", "Relu"}
    assert result.db > (ROUNDED if dialect == "weight-only" else ROUNDING)


def test_a_stack_in_blocks(g):
    codes, scale = g.rng.integers(-128, 128, (3, 64, 20), np.int8), g.rng.uniform(0.001, 0.003, (3, 2, 20)).astype(f32)
    result = compare(g, g.MatMul(g.Tanh(g.input(3, 5, 64)), g.dq(codes, scale, axis=1, block_size=32)), opset=21)
    assert (result.ours, result.db > ROUNDED) == ({"StackedBlockLinear": 1}, True)


def test_a_weight_for_each_head_as_quantize_dynamic_writes_it(g):
    """onnxruntime refuses its own zero points, one for each column of a stack, so the truth is without them."""
    x, (codes, _), scale = g.input(1, 9, 70), stack(g, (3,)), g.spread(21) / 1000
    quantized, x_scale, x_zero = g.DynamicQuantizeLinear(x, outputs=3)
    sums = g.MatMulInteger(quantized, codes, x_zero, np.zeros(21, np.uint8))
    model = g.model(g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.Mul(x_scale, scale)))
    rewritten, reports = optimized(model, strict=True)
    del model.graph.node[1].input[3]
    assert [report.operator for report in reports] == ["StackedLinear"]
    assert decibels(as_written(model, g.feed)[0], plain_session(rewritten).run(None, g.feed)[0]) > ROUNDING


def test_a_stack_that_does_not_broadcast(g):
    x = g.input(3, 5, 70)
    model, _ = optimized(g.model(g.MatMul(g.Tanh(x), g.dq(stack(g, (3,))[0], f32(0.002)))))
    with pytest.raises(Exception, match="does not broadcast with a stack of"):
        plain_session(model).run(None, {x: g.normal(2, 5, 70)})
