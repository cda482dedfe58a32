"""Corner cases of size, in which the operators must do what onnxruntime's own do."""

import itertools

import numpy as np
import onnxruntime as ort
import pytest
from numpy import float32 as f32
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from octavo import kernels
from support.checks import ROUNDING, SUM, compare, decibels, optimized, options, plain_session
from support.graphs import IN, Graph
from support.references import codes
from support.versions import need_onnxruntime

REFUSALS = (Fail, InvalidArgument, RuntimeException)


def open_both(g, y, operator, opset=17):
    model = g.model(y, opset)
    rewritten = optimized(model)[0]
    assert operator in {node.op_type for node in rewritten.graph.node if node.domain == "ai.octavo"}
    return ort.InferenceSession(model.SerializeToString(), options(optimize=False)), plain_session(rewritten)


def image_of_any_size(g, channels):
    """The input is named x."""
    x = g.given(np.zeros((1, channels, 9, 9), np.uint8), "x")
    for axis in 0, 2, 3:
        g.inputs[-1].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    return g.dq(x, *IN)


def agree_wherever_stock_runs(sessions, shapes, rng, db=ROUNDING):
    """Returns the shapes of the results."""
    results = []
    for shape in shapes:
        feed = {"x": codes(rng, np.uint8, *shape)}
        try:
            (truth,) = sessions[0].run(None, feed)
        except REFUSALS:
            continue
        assert decibels(truth, sessions[1].run(None, feed)[0]) > db, shape
        results.append(truth.shape)
    return results


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_pixels_at_ties(rng, coordinates, rounding):
    g = Graph()
    x = g.dq(g.free(np.zeros((1, 2, 9, 9), np.uint8), 2, 3), *IN)
    y = g.Resize(x, "", "", np.array([1, 2, 19, 6]), nearest_mode=rounding, coordinate_transformation_mode=coordinates)
    stock, ours = open_both(g, y, "ResizeNearest")
    for size in range(1, 60):
        feed = dict.fromkeys(g.feed, codes(rng, np.uint8, 1, 2, size, size))
        np.testing.assert_array_equal(ours.run(None, feed)[0], stock.run(None, feed)[0])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(1.1, 1.1), (1.1, 1), (0.4, 2)])
def test_resizing_to_the_same_size_or_to_nothing(rng, mode, scales):
    g = Graph()
    sessions = open_both(
        g, g.Resize(image_of_any_size(g, 2), "", f32([1, 1, *scales]), mode=mode), f"Resize{mode.title()}"
    )
    shapes = list(itertools.product([0, 1], [2], [0, 2, 8, 11], [0, 9, 10]))
    assert len(agree_wherever_stock_runs(sessions, shapes, rng)) == len(shapes)


@pytest.mark.parametrize("opset", [17, 19])
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    ("op", "more"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
def test_a_pool_window_larger_than_the_image(rng, op, more, ceil_mode, opset):
    need_onnxruntime(27, "counts and averages partial windows in other ways")
    g = Graph()
    y = g.node(
        op, image_of_any_size(g, 3), kernel_shape=[5, 4], strides=[3, 2], pads=[0, 1, 0, 0], ceil_mode=ceil_mode, **more
    )
    shapes = itertools.product([0, 1], [3], range(7), range(6))
    sizes = {shape[2:] for shape in agree_wherever_stock_runs(open_both(g, y, op, opset), shapes, rng)}
    assert {(0, 1), (1, 1)} <= sizes


def test_the_mean_of_no_pixels(rng):
    g = Graph()
    sessions = open_both(g, g.ReduceMean(image_of_any_size(g, 3), axes=[2, 3]), "AveragePool")
    assert agree_wherever_stock_runs(sessions, [(2, 3, 0, 4), (2, 3, 4, 0), (0, 3, 0, 0)], rng)


@pytest.mark.parametrize(
    ("op", "groups"), [("Conv", 1), ("Conv", 2), ("DepthwiseConv", 4), ("ConvTranspose", 1), ("Interleave", 1)]
)
def test_convolving_nothing_but_padding(rng, op, groups):
    g = Graph()
    x = image_of_any_size(g, 4)
    if columns := {"ConvTranspose": 32, "Interleave": 4}.get(op):
        y = g.ConvTranspose(x, g.dq_weight(4, columns, 3, 3, axis=1), g.bias(columns))
    else:
        y = g.conv(x, IN, 4, 4 // groups, 3, 3, pads=[2, 1, 1, 2], group=groups)
    shapes = itertools.product([0, 2], [4], [0, 1], [0, 3])
    assert agree_wherever_stock_runs(open_both(g, y, op), shapes, rng, SUM)


SPARSE_WINDOWS = [
    {"dilations": [32768, 32768], "pads": [32768] * 4},
    {"dilations": [3, 32767], "pads": [2, 32768, 4, 32766]},
    {"strides": [32768, 16384], "pads": [32768] * 4},
    {"strides": [16384, 2], "dilations": [16384, 30], "pads": [32768, 29, 32768, 31]},
]


@pytest.mark.parametrize("window", SPARSE_WINDOWS)
@pytest.mark.parametrize(("op", "groups"), [("Conv", 1), ("Conv", 2), ("DepthwiseConv", 16), ("BlockConv", 1)])
def test_dilations_and_pads_at_their_limit(op, groups, window):
    """Written out, the padding would take up to 69 GB."""
    g = Graph()
    x = g.given(g.normal(2, 16, 9, 9))
    x = x if op == "BlockConv" else g.qdq(x, *IN)
    result = compare(g, g.Conv(x, g.dq_weight(16, 16 // groups, 3, 3, axis=0), g.bias(16), group=groups, **window))
    assert result.ours[op] == 1
    assert result.db > (40 if op == "BlockConv" else SUM)  # BlockConv rounds its input to 8 bits, which leaves 48 dB.


def test_a_sparse_window_keeps_the_grid_of_the_whole_image(rng):
    x, weight = rng.standard_normal((1, 9, 9, 5), f32), codes(rng, np.int8, 7, 5, 1, 1)
    x[0, 4, 4] = 30
    sparse = kernels.Conv(weight, 1.0, strides=[1000, 1000], pads=[1000] * 4)(x)
    np.testing.assert_array_equal(sparse[0, 1, 1], kernels.Conv(weight, 1.0)(x)[0, 0, 0])
