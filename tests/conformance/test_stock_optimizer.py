"""onnxruntime optimizes the rewritten model too. What Octavo adds must not lead it into its own faults."""

import ml_dtypes
import numpy as np
import pytest
from numpy import float32 as f32
from numpy import uint8 as u8
from onnx import TensorProto, helper

from conformance.agreement import GRID, assert_agrees, dequantized_input, ints, model_of
from support.checks import ROUNDING, compare
from support.graphs import MS, Graph
from support.versions import need_onnxruntime


def convolved(g, x):
    return g.Conv(x, g.dq_weight(4, 4, 1, 1, axis=0))


WITH_AXES = {
    "Resize by scales": lambda g, x: g.Resize(x, "", f32([2, 1.5]), axes=[2, 3]),
    "Resize to sizes": lambda g, x: g.Resize(x, "", "", ints(7, 3), axes=[2, 3]),
    "Resize in proportion": lambda g, x: g.Resize(
        x, "", "", ints(9, 9), axes=[2, 3], keep_aspect_ratio_policy="not_larger"
    ),
    "Pad": lambda g, x: g.Pad(x, ints(1, 2), "", ints(2)),
}


@pytest.mark.parametrize("apply", WITH_AXES.values(), ids=WITH_AXES)
def test_a_node_that_names_its_axes_between_two_changes_of_layout(apply):
    g = Graph()
    y = apply(g, convolved(g, dequantized_input(g, 1, 4, 5, 6)))
    assert_agrees(model_of(g, g.Transpose(y, perm=[0, 2, 3, 1]), 18), g.feed)


def test_a_resize_that_names_the_spatial_axes_is_lowered():
    g = Graph()
    result = compare(g, g.Resize(dequantized_input(g, 1, 4, 5, 6), "", f32([1.5, 2]), axes=[3, 2]), 18)
    assert result.ours["ResizeNearest"] == 1
    assert result.db == np.inf


def test_an_old_qlinear_softmax_between_two_changes_of_layout():
    g = Graph()
    codes = g.q(convolved(g, dequantized_input(g, 1, 4, 5, 6)), *GRID)
    y = g.QLinearSoftmax(codes, *GRID, f32(1 / 256), u8(0), axis=-1, opset=11, domain=MS)
    assert_agrees(model_of(g, g.Transpose(y, perm=[0, 2, 3, 1]), dtype=TensorProto.UINT8), g.feed)


@pytest.mark.parametrize("opset", [10, 17])
def test_a_float_weight_is_not_quantized_because_a_quantizer_moved(opset):
    g = Graph()
    x = g.Concat(dequantized_input(g, 1, 2, 5, 6), dequantized_input(g, 1, 2, 5, 6), axis=1)
    y = g.q(g.Conv(x, g.normal(4, 4, 1, 1) / 2, g.bias(4)), *GRID)
    assert_agrees(model_of(g, y, opset, TensorProto.UINT8), g.feed)


def test_a_body_reads_a_reshaped_concat():
    """Once the Concat works on codes, a DequantizeLinear stands before the Reshape."""
    g = Graph()
    x = dequantized_input(g, 2, 3, 4)
    y = g.Reshape(g.Concat(x, x, axis=1), ints(2, -1))

    def branch(kind):
        return g.body(lambda: [helper.make_tensor_value_info(g.node(kind, y), TensorProto.FLOAT, None)])

    y = g.If(g.given(np.array(True)), then_branch=branch("Neg"), else_branch=branch("Abs"))
    assert_agrees(model_of(g, y), g.feed)


def test_sizes_come_from_a_value_whose_rank_only_the_model_declares():
    g = Graph()
    x = dequantized_input(g, 1, 2, 3, 4)
    g.inputs[-1].type.tensor_type.ClearField("shape")
    sizes = g.Concat(g.Slice(g.Shape(g.declare(x, "n", "c", "h", "w")), ints(0), ints(1)), ints(2, 6, 8), axis=0)
    y = g.Resize(x, "", "", sizes)
    model = model_of(g, y)
    model.graph.value_info.extend(g.declared)
    assert_agrees(model, g.feed)


def test_a_convolution_that_stays_does_not_saturate_because_its_input_became_unsigned():
    """Only a CPU without VNNI would saturate, so the guard itself is checked too."""
    g = Graph()
    x = g.dq(g.given(g.rng.integers(100, 128, (1, 8, 2, 2, 2, 2), np.int8)), f32(0.01), np.int8(0))
    y = g.Conv(x, g.dq(np.full((4, 8, 1, 1, 1, 1), 120, np.int8), f32(0.001), np.int8(0)))
    result = compare(g, g.q(y, *GRID))
    assert result.ours["Dequantize"] == 1
    assert result.most_steps <= 1


def test_a_product_that_stays_is_not_fused_because_its_input_became_unsigned():
    """onnxruntime's fused product refuses a stack of weights with a scale for each column."""
    g = Graph()
    x = g.dq(g.given(g.rng.integers(-128, 128, (3, 8), np.int8)), f32(0.01), np.int8(0))
    w = g.weight(8, 4, axis=1, unsigned=True)
    y = g.MatMul(x, g.dq(w.values[None, None], w.scale, w.zero, axis=3))
    assert_agrees(model_of(g, y), g.feed)


def test_a_bias_keeps_its_own_scale_beside_a_scale_that_is_fed():
    g = Graph()
    w = g.weight(8, 4, unsigned=True)
    weight, bias = g.dq(w.values, g.given(w.scale), w.zero), g.dq(g.int_bias(4, f32(0.01)), f32(0.01))
    y = g.q(g.Gemm(dequantized_input(g, 3, 8), weight, bias), *GRID)
    assert_agrees(model_of(g, y, dtype=TensorProto.UINT8), g.feed)


def test_codes_that_are_interpolated_between_two_changes_of_layout():
    g = Graph()
    codes = g.q(convolved(g, dequantized_input(g, 1, 4, 5, 6)), *GRID)
    y = g.Resize(codes, "", "", ints(1, 4, 7, 13), mode="linear", coordinate_transformation_mode="align_corners")
    assert_agrees(model_of(g, g.Transpose(y, perm=[0, 2, 3, 1]), dtype=TensorProto.UINT8), g.feed)


def test_a_reduction_between_signed_quantizers_in_an_opset_where_it_takes_no_codes():
    g, grid = Graph(), (f32(0.012), np.int8(-4))
    x = g.given(g.normal(2, 3, 16))
    y = g.q(g.ReduceMax(g.qdq(x, *grid), axes=[2]), *grid)
    assert compare(g, [y, g.linear(x, 16, 4)], 11).db > 100


def test_a_gemm_whose_input_turns_out_to_be_a_vector():
    g = Graph()
    result = compare(g, g.Gemm(g.Squeeze(g.free(g.normal(1, 8), 0)), g.normal(8, 4)))
    assert (result.ours["FloatLinear"], result.answer[0].shape) == (1, result.truth[0].shape)


def test_a_backward_slice_to_the_largest_number_before_a_reshape():
    """ONNX infers that nothing is left, and would refuse the Add once the Reshape's target is a constant."""
    g = Graph()
    x = g.Slice(g.linear(g.free(g.normal(2, 8), 0), 8, 8), ints(-1), ints(2**63 - 1), ints(1), ints(-1))
    y = g.Add(g.Reshape(x, g.Concat(g.Shape(x, end=1), ints(-1), axis=0)), g.normal(8))
    assert_agrees(model_of(g, y), g.feed)


def test_branches_of_unlike_shapes_in_an_opset_that_forbids_them():
    """onnxruntime cannot infer the size after this Reshape, and Octavo can."""
    need_onnxruntime(21, "refuses the original")
    g = Graph()
    x = g.given(g.normal(2, 8))

    def branch(columns):
        def build():
            rows = g.Reshape(x, g.Concat(g.Shape(x), ints(1), axis=0))
            y = g.MatMul(g.Transpose(rows, perm=[0, 2, 1]), g.normal(8, columns))
            return [helper.make_tensor_value_info(y, TensorProto.FLOAT, None)]

        return g.body(build)

    y = g.If(g.given(np.array(True)), then_branch=branch(3), else_branch=branch(5))
    assert_agrees(model_of(g, y, 10), g.feed)


def test_a_dilated_pool_before_a_signed_quantizer():
    g = Graph()
    pooled = g.AveragePool(dequantized_input(g, 1, 4, 9, 9), kernel_shape=[3, 3], dilations=[2, 2], pads=[1] * 4)
    assert compare(g, g.q(pooled, f32(0.05), np.int8(0)), 19).most_steps == 0


def test_a_product_of_unknown_rank_whose_activation_has_a_scale_for_each_channel():
    g = Graph()
    codes = g.Squeeze(g.free(g.rng.integers(0, 256, (1, 4, 3, 8), u8), 0))
    y = g.MatMul(g.dq(codes, g.spread(4), np.full(4, 9, u8), axis=0), g.dq_weight(8, 4, axis=1, unsigned=True))
    assert compare(g, [y, g.linear(g.given(g.normal(2, 4)), 4, 4)]).db > 100


def test_branches_of_unlike_ranks_whose_sizes_are_folded():
    need_onnxruntime(21, "refuses the original")
    g = Graph()
    x = g.given(g.normal(2, 8))

    def branch(*more):
        def build():
            y = g.linear(x, 8, 4)
            y = g.Reshape(y, g.Concat(g.Shape(y), ints(*more), axis=0))
            return [helper.make_tensor_value_info(y, TensorProto.FLOAT, None)]

        return g.body(build)

    assert_agrees(
        model_of(g, g.If(g.given(np.array(False)), then_branch=branch(1), else_branch=branch(1, 1)), 10), g.feed
    )


def test_a_relu_that_comes_to_stand_before_a_quantizer_of_four_bits():
    need_onnxruntime(21, "lacks some operators on 4 bits")
    g = Graph()
    _, y = g.Split(g.Relu(dequantized_input(g, 2, 8)), ints(3, 5), axis=1, outputs=2)
    zero = np.array(7, helper.tensor_dtype_to_np_dtype(TensorProto.UINT4))
    assert_agrees(model_of(g, g.qdq(y, f32(0.4), zero), 21), g.feed)


def test_activations_in_blocks_between_convolutions():
    g = Graph()
    y = g.Conv(dequantized_input(g, 1, 4, 3, 5), g.dq_weight(8, 4, 1, 1, axis=0))
    y = g.qdq(y, np.full((1, 4, 3, 5), 0.3, f32), np.full((1, 4, 3, 5), 100, u8), axis=1, block_size=2)
    assert_agrees(model_of(g, g.Conv(y, g.normal(2, 8, 1, 1)), 21), g.feed)


def test_a_float_weight_is_not_rounded_once_a_dead_reader_is_gone():
    g = Graph()
    y = g.Conv(dequantized_input(g, 1, 4, 6, 6), g.normal(8, 4, 3, 3) / f32(20))
    g.Abs(y)
    assert_agrees(model_of(g, g.qdq(y, f32(0.05), u8(128))), g.feed)


def test_an_output_that_declares_the_size_of_one_sample_after_two_reshapes():
    g = Graph()
    y = g.Unsqueeze(g.Reshape(g.linear(g.free(g.normal(5, 1, 8), 0), 8, 16), ints(0, 4, 4)), ints(-1))
    model = model_of(g, [])
    model.graph.output.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, [2, 4, 4, 1]))
    assert_agrees(model, g.feed)


def test_float16_scales_around_a_concat_of_unlike_codes():
    need_onnxruntime(21, "has no quantizers for float16")
    g, half = Graph(), np.float16
    parts = [
        g.dq(g.given(g.rng.integers(0, 100, (1, 3, 8)).astype(dtype)), half(0.02), dtype(19)) for dtype in (u8, np.int8)
    ]
    y = g.qdq(g.Concat(*parts, axis=0), half(0.03125), np.int8(18))
    assert_agrees(model_of(g, y, 19, TensorProto.FLOAT16), g.feed)


@pytest.mark.parametrize("zero", [u8(118), np.int8(-9), None])
@pytest.mark.parametrize("scale", [0.02, -0.02, 0.0])
def test_a_product_whose_grid_is_fed(scale, zero):
    g = Graph()
    codes = g.given(g.rng.integers(0, 256, (2, 7, 64)).astype(u8 if zero is None else zero.dtype))
    x = g.dq(codes, g.given(np.array(scale, f32)), *([] if zero is None else [g.given(np.array(zero))]))
    result = compare(g, g.Add(g.MatMul(x, g.Transpose(g.dq_weight(48, 64, axis=0))), g.bias(48)))
    assert (result.ours, result.db > ROUNDING) == ({"Linear": 1}, True)


def test_a_qlinear_pool_that_counts_what_hangs_over_the_edge():
    g, window = Graph(), {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    codes = g.given(g.rng.integers(0, 256, (2, 3, 5, 10), u8))
    y = g.QLinearAveragePool(codes, *GRID, *GRID, domain=MS, **window)
    assert_agrees(model_of(g, y, dtype=TensorProto.UINT8), g.feed)


@pytest.mark.parametrize("kind", ["Squeeze", "Unsqueeze"])
def test_negative_axes_in_an_opset_that_lacks_them(kind):
    g = Graph()
    y = g.node(kind, g.free(g.normal(2, 3, 1), 0), axes=[-1])
    assert_agrees(model_of(g, g.Identity(g.Shape(y)), 9, TensorProto.INT64), g.feed)


def test_a_pool_after_scales_in_blocks():
    need_onnxruntime(21, "has no quantizers for blocks")
    g = Graph()
    codes, scales = g.given(g.rng.integers(0, 256, (1, 4, 2, 6), u8)), np.full((1, 2, 2, 6), 1 / 64, f32)
    x = g.dq(codes, scales, np.full(scales.shape, 128, u8), axis=1, block_size=2)
    y = g.qdq(g.AveragePool(x, kernel_shape=[1, 3]), f32(1 / 64), np.int8(-3))
    assert_agrees(model_of(g, y, 21), g.feed)


def test_a_body_that_is_left_alone_learns_no_new_sizes():
    """onnxruntime would drop the Expand and fuse the Gemm, taking its bias to have the scale of the sums."""
    need_onnxruntime(21, "cannot run a Scan whose body does not declare its outputs' shapes")
    g = Graph()
    rows = g.dq(g.q("rows", *GRID), *GRID)
    bias = g.dq(g.rng.integers(-900, 900, 8, np.int32), f32(0.001))
    weight = g.Transpose(g.dq(g.rng.integers(-60, 60, (8, 6), np.int8), f32(0.005), np.int8(0)))
    y = g.Relu(g.Gemm(g.Expand(rows, ints(1)), weight, bias))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("rows", y)]
    body, g.nodes, g.initializers = helper.make_graph(g.nodes, "body", *ends, g.initializers), [], []
    x = g.Conv(dequantized_input(g, 2, 4, 8), g.dq_weight(4, 4, 3, axis=0))
    model = model_of(g, g.Scan(x, body=body, num_scan_inputs=1))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert_agrees(model, g.feed)


def test_a_float16_gelu_that_broadcasts_its_bias():
    need_onnxruntime(21, "has no quantizers for float16")
    g, half = Graph(), np.float16
    x = g.MatMul(g.given(g.normal(3, 32).astype(half)), g.dq(g.rng.integers(-60, 60, (32, 8), np.int8), half(0.01)))
    y = g.FastGelu(x, half([0.375]), domain=MS)
    assert_agrees(model_of(g, y, 21, TensorProto.FLOAT16), g.feed, tolerance=4e-3)  # A few roundings to float16.


def test_a_skip_norm_keeps_the_shape_of_its_input():
    g = Graph()
    y = g.SkipLayerNormalization(g.given(g.normal(1, 1, 16)), g.free(g.normal(4, 1, 16), 0), g.normal(16), domain=MS)
    assert_agrees(model_of(g, y), g.feed)


CONVOLUTIONS = {
    "Conv": lambda g, x: g.Conv(x, g.dq_weight(32, 32, 3, 3, axis=0), g.bias(32), pads=[1] * 4),
    "pointwise": lambda g, x: g.Conv(x, g.dq_weight(24, 32, 1, 1, axis=0), g.bias(24)),
    "DepthwiseConv": lambda g, x: g.Conv(x, g.dq_weight(32, 1, 3, 3, axis=0), g.bias(32), pads=[1] * 4, group=32),
    "ConvTranspose": lambda g, x: g.ConvTranspose(x, g.dq_weight(32, 4, 2, 2, axis=1), g.bias(4), strides=[2, 2]),
}


@pytest.mark.parametrize("convolve", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
@pytest.mark.parametrize(("scale", "zero"), [(0.02, u8(118)), (-0.02, np.int8(-9)), (0.0, u8(3)), (-0.01, None)])
def test_a_convolution_whose_grid_is_fed(convolve, scale, zero):
    g = Graph()
    codes = g.given(g.rng.integers(0, 256, (2, 32, 12, 13)).astype(u8 if zero is None else zero.dtype))
    x = g.dq(codes, g.given(np.array(scale, f32)), *([] if zero is None else [g.given(np.array(zero))]))
    y = convolve(g, x)
    result = compare(g, y)
    assert (result.theirs.keys() <= {"Transpose"}, result.db > ROUNDING) == (True, True)
    assert compare(g, g.q(g.Relu(y), f32(0.031), u8(7))).most_steps <= 1  # A tie may tip.


def test_a_quantizer_is_not_copied_back_onto_an_output():
    g = Graph()
    y = g.Mul(g.Conv(dequantized_input(g, 2, 16, 1), g.dq_weight(16, 16, 1, axis=0)), g.free(g.normal(2, 16, 10), 0, 2))
    cut = g.qdq(g.Slice(y, ints(0), g.given(ints(8)), ints(1)), *GRID)
    assert_agrees(model_of(g, [y, g.Conv(cut, g.dq_weight(8, 8, 1, axis=0))]), g.feed)


def test_a_cubic_resize_in_an_opset_without_sequences():
    g = Graph()
    x = g.Reshape(g.Transpose(g.Sin(g.given(g.normal(1, 4, 16))), perm=[0, 2, 1]), ints(1, 16, 2, 2))
    weight = g.dq(g.rng.integers(0, 256, (4, 16, 1, 1), u8), f32(0.003), u8(129))
    assert_agrees(model_of(g, g.Conv(g.Resize(x, f32([1, 1, 2, 3]), mode="cubic"), weight), 10), g.feed)


def branch_on(g, condition, build):
    bodies = [g.body(lambda: [helper.make_tensor_value_info(build(), TensorProto.FLOAT, None)]) for _ in range(2)]
    return g.If(condition, then_branch=bodies[0], else_branch=bodies[1])


@pytest.mark.parametrize("dtype", [u8, np.uint16])
def test_a_body_reads_what_a_constant_branch_has_dequantized(dtype):
    need_onnxruntime(21, "has no quantizers for 16 bits")
    g = Graph()
    codes = g.given(g.rng.integers(0, 256, (2, 6)).astype(dtype))
    moved = g.Reshape(branch_on(g, np.array(True), lambda: g.dq(codes, f32(0.5), dtype(3))), g.given(ints(3, 4)))
    y = branch_on(g, g.given(np.array(True)), lambda: g.Sin(moved))
    assert_agrees(model_of(g, [y, g.Cos(moved)], 21), g.feed)


def test_a_float_weight_is_not_rounded_for_a_quantizer_that_moved_before_a_concat():
    g = Graph()
    x = dequantized_input(g, 2, 8, 4, 2, 2)
    y = g.Clip(g.Clip(g.Conv(x, g.normal(6, 8, 1, 1, 1) / 9, g.normal(6)), f32(0), f32(6)), "", f32(1))
    assert_agrees(model_of(g, g.qdq(g.Concat(x, y, axis=1), f32(0.011), u8(140))), g.feed)


def test_a_product_of_activations_by_channel_and_a_weight_of_4_bits():
    need_onnxruntime(21, "has no 4-bit types")
    g = Graph()
    x = g.dq(g.given(g.rng.integers(0, 256, (8, 32), u8)), g.spread(32) / 50, np.full(32, 120, u8), axis=1)
    weight = g.dq(g.rng.integers(-8, 8, (32, 16)).astype(ml_dtypes.int4), f32(0.04))
    model = model_of(g, g.MatMul(x, weight), 21)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert_agrees(model, g.feed)


def test_a_convolution_that_stays_does_not_take_the_codes_from_another():
    g = Graph()
    x = dequantized_input(g, 1, 4, 9)
    along_the_sum = g.dq(g.rng.integers(-60, 60, (4, 1, 3), np.int8), g.spread(3) / 99, axis=2)
    result = compare(g, [g.Conv(x, along_the_sum, group=4), g.Conv(x, g.dq_weight(4, 4, 1, axis=0))])
    assert (result.ours["Conv"], result.db > ROUNDING) == (1, True)
