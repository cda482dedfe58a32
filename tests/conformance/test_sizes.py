"""Sizes and constants are those that onnxruntime's kernels give, whatever ONNX's inference or NumPy would say."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy import float32 as f32
from onnx import TensorProto, helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import octavo
from conformance.agreement import GRID, assert_agrees, dequantized_input, ints, model_of
from support.checks import options
from support.graphs import Graph
from support.versions import need_onnxruntime


def test_the_shape_of_attention_on_unknown_sizes():
    """ONNX infers a size of 0 where the input's is unknown."""
    need_onnxruntime(23, "has no Attention")
    g = Graph()
    x = g.free(g.normal(1, 3, 16), 0, 1, 2)
    y = g.Shape(g.Attention(x, x, x, q_num_heads=2, kv_num_heads=2))
    assert_agrees(model_of(g, y, 23, TensorProto.INT64), g.feed)


RESAMPLERS = {
    "ceil_mode": lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    "dilated pool": lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER"),
    "Resize": lambda g, x: g.Resize(x, "", f32([1, 1, 0.7, 1.4])),
    "ConvTranspose": lambda g, x: g.ConvTranspose(x, g.normal(2, 2, 1, 1), strides=[2, 2], auto_pad="SAME_UPPER"),
}


@pytest.mark.parametrize("resample", RESAMPLERS.values(), ids=RESAMPLERS)
def test_a_view_after_an_operator_whose_sizes_onnx_gets_wrong(resample):
    """As in `y.view(y.size(0), -1)`."""
    g = Graph()
    y = resample(g, g.free(g.normal(1, 2, 10, 5), 0))
    y = g.Reshape(y, g.Concat(g.Gather(g.Shape(y), ints(0)), ints(-1), axis=0))
    assert_agrees(model_of(g, y), g.feed)


def test_a_transposed_convolution_whose_output_is_smaller_than_its_input():
    """ONNX's inference then stops after two axes."""
    g = Graph()
    y = g.ConvTranspose(dequantized_input(g, 1, 4, 5, 5), g.dq_weight(4, 4, 1, 1, axis=1), output_shape=[4, 4])
    assert_agrees(model_of(g, y), g.feed)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize(("kind", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})])
def test_division_of_constant_integers(dtype, kind, attributes):
    if dtype == np.int8:
        need_onnxruntime(23, "does not divide bytes")
    g = Graph()
    lowest = max(np.iinfo(dtype).min, -(2**53))
    y = g.node(kind, dtype([lowest, lowest, -7, 7, -7]), dtype([2, -3, 2, -2, -2]), **attributes)
    y = g.Add(g.Cast(y, to=TensorProto.INT64), g.given(ints(0)))
    assert_agrees(model_of(g, y, dtype=TensorProto.INT64), g.feed)


def test_what_follows_from_constants_is_computed_once(tmp_path):
    """As DeBERTa's projections of its positions. onnxruntime folds them, but cannot fold a node of Octavo's."""
    g = Graph()
    keys = g.MatMul(g.LayerNormalization(g.normal(512, 16), g.spread(16)), g.normal(16, 16))
    saving = options()
    saving.optimized_model_filepath = str(tmp_path / "model.onnx")
    octavo.InferenceSession(g.model(g.Add(g.given(g.normal(16)), keys)), saving)
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["Add"]


@pytest.mark.parametrize("declared", [None, ["n", "MatMul_dim_1"], [None, None], ["rows", 4]])
def test_the_reported_shape_is_that_of_stock(declared):
    g = Graph()
    y = g.MatMul(g.free(g.normal(2, 8), 0), g.normal(8, 4))
    model = g.model(y)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(y, TensorProto.FLOAT, declared))
    ours, stock = (
        make(model.SerializeToString(), options()) for make in (octavo.InferenceSession, ort.InferenceSession)
    )
    assert ours.outcome.startswith("rewritten")
    assert ours.get_outputs()[0].shape == stock.get_outputs()[0].shape


def test_sizes_that_stock_only_finds_by_folding_are_reported():
    g = Graph()
    y = g.MatMul(g.free(g.normal(2, 8), 0), g.normal(8, 6))
    y = g.Reshape(y, g.Identity(ints(0, 3, -1)))
    session = octavo.InferenceSession(model_of(g, y), options())
    assert session.get_outputs()[1].shape == [g.inputs[0].type.tensor_type.shape.dim[0].dim_param, 3, 2]


@pytest.mark.parametrize("declared", [None, [2, 8], [None, None]])
def test_an_input_that_is_an_output_too_keeps_its_sizes(declared):
    g = Graph()
    x = g.free(g.normal(5, 8), 0)
    model = model_of(g, [])
    model.graph.output.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, declared))
    assert octavo.InferenceSession(model, options()).get_inputs()[0].shape == [f"{x}_0", 8]
    assert_agrees(model, g.feed)


def test_a_table_does_not_swallow_the_axis_that_a_constant_adds():
    g = Graph()
    y = g.dq(g.q(g.Add(dequantized_input(g), f32([0.5])), *GRID), *GRID)
    assert_agrees(model_of(g, y), g.feed)


def test_a_gain_may_widen_a_norm_of_unknown_width():
    g = Graph()
    x = g.free(g.normal(4, 1), 1)
    y = g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), axes=[-1]), f32(0.5))))
    assert_agrees(model_of(g, g.Mul(y, g.spread(3))), g.feed)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_empty_part_of_a_concat_may_have_other_sizes(place):
    g = Graph()
    parts = [dequantized_input(g, 2, 3, 4, free=[0]) for _ in range(2)]
    parts.insert(place, dequantized_input(g, 1, 0, 4, free=[0]))
    assert_agrees(model_of(g, g.Concat(*parts, axis=1)), g.feed)


def test_empty_parts_of_a_concat_cannot_make_a_result_with_elements():
    """onnxruntime gives six values that it never wrote."""
    g = Graph()
    parts = [dequantized_input(g, *shape, free=[0, 1]) for shape in [(0, 3), (2, 0)]]
    session = octavo.InferenceSession(model_of(g, g.qdq(g.Concat(*parts, axis=0), *GRID)), enable_fallback=0)
    with pytest.raises(InvalidArgument, match=r"x1 must have shape \[2, 3\], not \[2, 0\]"):
        session.run(None, g.feed)


def test_a_branch_that_is_not_taken_tells_nothing_about_a_rank():
    g = Graph()
    x = g.given(g.normal(2, 16, 5))
    g.inputs[-1].type.tensor_type.ClearField("shape")
    x = g.qdq(x, *GRID)

    def convolve(*kernel):
        weight = g.dq_weight(4, 16, *kernel, axis=0)
        return g.body(lambda: [helper.make_tensor_value_info(g.Conv(x, weight), TensorProto.FLOAT, None)])

    branches = {"then_branch": convolve(1, 1), "else_branch": convolve(1)}
    y = g.If(g.Equal(g.Size(g.Shape(x)), np.int64(4)), **branches)
    assert_agrees(model_of(g, [y, g.GlobalMaxPool(x)]), g.feed)


@pytest.mark.parametrize("slopes", [(4, 1), (2, 1, 1)])
def test_a_slope_may_enlarge_its_input(slopes):
    g = Graph()
    y = g.PRelu(g.given(g.normal(1, 3)), g.normal(*slopes))
    model = model_of(g, g.Identity(g.Shape(y)), dtype=TensorProto.INT64)
    # With its optimizer on, onnxruntime itself folds ONNX's shape.
    session = octavo.InferenceSession(model, options(optimize=False))
    assert session.run(None, g.feed)[1].tolist() == list(np.broadcast_shapes((1, 3), slopes))


def test_a_folded_size_does_not_reach_a_resize_that_inference_gets_wrong():
    g = Graph()
    x = g.free(g.normal(2, 3, 20), 0, 1)
    sizes = g.Concat(g.Gather(g.Shape(x), ints(0)), g.given(ints(3)), ints(2, 10), axis=0)
    model = model_of(g, g.Resize(g.Reshape(x, sizes), "", f32([1, 1, 2, 0.7]), mode="cubic"))
    assert_agrees(model, g.feed)
    assert octavo.InferenceSession(model).get_outputs()[1].shape[3:] != [6]


def test_a_resize_that_opens_only_since_the_number_of_its_sizes_is_declared():
    g = Graph()
    sizes = g.Concat(g.free(ints(1), 0), ints(4, 2, 16), axis=0)
    model = model_of(g, g.Resize(g.given(g.normal(1, 4, 5, 8)), "", "", sizes, mode="cubic"), 19)
    model.graph.value_info.append(helper.make_tensor_value_info(sizes, TensorProto.INT64, [4]))
    assert_agrees(model, g.feed)


def test_an_empty_batch_in_a_reshape_whose_other_sizes_are_folded():
    g = Graph()
    x = g.free(g.normal(0, 7, 5), 0, 1)
    batch = g.Unsqueeze(g.Gather(g.Shape(x), np.array(0)), ints(0))
    sizes = g.Concat(batch, g.Gather(g.Shape(x), ints(2)), g.Gather(g.Shape(x), ints(1)), axis=0)
    assert_agrees(model_of(g, g.Sin(g.Reshape(x, sizes))), g.feed)
