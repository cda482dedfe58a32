"""Bodies, types and opsets that few exporters write."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import uint8 as u8
from onnx import TensorProto, helper

from conformance.agreement import GRID, assert_agrees, dequantized_input, ints, model_of
from support.checks import SUM, compare
from support.graphs import MS, SEVEN_BITS, Graph
from support.versions import need_onnxruntime


def value(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def test_the_body_of_a_search():
    """Up to onnxruntime 1.26, such a body cannot read the main graph's constants."""
    inner = Graph()
    inner.count, table = 100, inner.normal(20, 16)
    hidden = inner.Add(inner.Gather(table, "input_ids"), inner.Gather(table, "position_ids"))
    weights = inner.normal(16, 48), inner.normal(48)
    attended, _ = inner.Attention(
        hidden, *weights, "attention_mask", "past_0", num_heads=2, unidirectional=1, outputs=2, domain=MS
    )
    inner.nodes[-1].output[1] = "present_0"
    inner.MatMul(attended, inner.normal(16, 20))
    inner.nodes[-1].output[0] = "logits"
    inputs = [value(name, ["b", name], TensorProto.INT32) for name in ("input_ids", "position_ids", "attention_mask")]
    inputs.append(value("past_0", [2, "b", 2, "past", 8]))
    outputs = [value("logits", ["b", "new", 20]), value("present_0", [2, "b", 2, "all", 8])]
    decoder = helper.make_graph(inner.nodes, "decoder", inputs, outputs, inner.initializers)
    g = Graph()
    prompt, longest = g.given(np.int32([[3, 4, 5]])), g.given(np.int32([8]))
    y = g.GreedySearch(prompt, longest, decoder=decoder, eos_token_id=19, pad_token_id=0, domain=MS)
    assert_agrees(model_of(g, y, dtype=TensorProto.INT32), g.feed)


def test_the_body_of_a_sequence_map():
    """onnxruntime inlines it as a function, which loses the declared types of its values."""
    g = Graph()
    body = g.body(lambda: [value(g.MatMul("row", g.normal(8, 4)), [1, 4])], value("row", [1, 8]))
    y = g.ConcatFromSequence(g.SequenceMap(g.SplitToSequence(g.given(g.normal(3, 8))), body=body), axis=0)
    assert_agrees(model_of(g, y), g.feed)


def test_a_split_whose_sizes_fill_a_kilobyte():
    """onnxruntime's inference cannot read them from a data file."""
    g = Graph()
    assert_agrees(model_of(g, g.Split(g.given(g.normal(128, 2)), np.ones(128, np.int64), axis=0, outputs=128)), g.feed)


def test_constant_strings_beyond_ascii():
    g = Graph()
    y = g.Gather(g.Constant(value_strings=["a", "\N{LATIN SMALL LETTER E WITH ACUTE}"]), g.given(ints(1, 0)))
    assert_agrees(model_of(g, y, dtype=TensorProto.STRING), g.feed)


@pytest.mark.parametrize("dtype", [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT16, TensorProto.UINT16])
def test_a_convolution_whose_result_is_not_rounded_to_8_bits(dtype):
    """In this opset, Transpose does not take 4 bits."""
    g = Graph()
    y = g.Conv(dequantized_input(g, 1, 4, 5, 5), g.dq_weight(4, 4, 1, 1, axis=0))
    y = g.qdq(y, f32(1.37), np.zeros((), helper.tensor_dtype_to_np_dtype(dtype)), domain=MS)
    assert_agrees(model_of(g, y), g.feed)


def nbits(g, x, depth, columns):
    codes = g.rng.integers(0, 256, (columns, depth // 32, 16), u8)
    return g.MatMulNBits(x, codes, g.normal(columns) / 20, K=depth, N=columns, bits=4, block_size=32, domain=MS)


def test_nbits_behind_a_scale_that_is_fed():
    """This opset has no DequantizeLinear with blocks."""
    g = Graph()
    x = g.dq(g.given(g.rng.integers(0, 256, (2, 32), u8)), g.given(np.array(0.1, f32)), u8(128))
    assert_agrees(model_of(g, nbits(g, x, 32, 4)), g.feed)


def test_a_weight_before_a_softmax_is_not_a_matrix_of_keys():
    g = Graph()
    y = g.MatMul(g.Softmax(nbits(g, g.given(g.normal(3, 32)), 32, 16)), g.normal(16, 8))
    assert_agrees(model_of(g, y), g.feed)


def test_qgemm_in_opset_10():
    g = Graph()
    x = g.given(g.rng.integers(0, 256, (2, 16), u8))
    assert_agrees(model_of(g, g.QGemm(x, *GRID, *g.weight(16, 4, top=SEVEN_BITS), domain=MS), 10), g.feed)


def test_a_model_without_the_default_opset():
    """onnxruntime then takes its newest, in which the axes are an input."""
    g = Graph()
    w = g.weight(16, 4, unsigned=True)
    y = g.ReduceMean(g.DynamicQuantizeMatMul(g.given(g.normal(2, 16)), *w, domain=MS), ints(1))
    model = model_of(g, y, 18)
    del model.opset_import[0]
    assert_agrees(model, g.feed)


@pytest.mark.parametrize("scale", [1 / 256, 0.0039, 0.3])
def test_qlinear_softmax_rounds_the_reciprocal_of_its_scale(scale):
    g = Graph()
    x = g.given(g.rng.integers(0, 256, (8, 3), u8))
    y = g.QLinearSoftmax(x, *GRID, f32(scale), u8(0), axis=-1, opset=13, domain=MS)
    assert_agrees(model_of(g, y, dtype=TensorProto.UINT8), g.feed)


def test_an_activation_that_is_one_block():
    need_onnxruntime(21, "does not quantize in blocks")
    g = Graph()
    grid = np.full((1, 1, 1, 1), GRID.scale), np.full((1, 1, 1, 1), GRID.zero)
    x = g.dq(g.given(g.rng.integers(0, 256, (1, 8, 1, 1), u8)), *grid, axis=1, block_size=8)
    assert_agrees(model_of(g, g.Conv(x, g.dq_weight(4, 8, 1, 1, axis=0)), 21), g.feed)


def test_a_float_weight_behind_contrib_quantizers_is_lowered():
    g = Graph()
    weight = g.qdq(g.normal(4, 8, 1, 1), f32(0.02), np.int8(0), domain=MS)
    y = g.declare(g.Conv(dequantized_input(g, 1, 8, 3, 3), weight), 1, 4, 3, 3)
    result = compare(g, y)
    assert result.ours["Conv"] == 1
    assert result.db > SUM


def test_a_batch_norm_that_trains():
    """Before opset 14 its outputs say so, even if nothing reads them."""
    g = Graph()
    y = g.Conv(dequantized_input(g, 2, 4, 3, 3), g.dq_weight(4, 4, 1, 1, axis=0))
    y, *_ = g.BatchNormalization(y, g.spread(4), g.bias(4), g.bias(4), g.spread(4), outputs=5)
    assert_agrees(model_of(g, y, 13), g.feed)


def test_a_scan_whose_body_declares_no_shape():
    g = Graph()
    body = g.body(lambda: [value(g.MatMul("row", g.normal(8, 4)), None)], value("row", [None, 8]))
    assert_agrees(model_of(g, g.Scan(g.free(g.normal(2, 3, 8), 1), body=body, num_scan_inputs=1)), g.feed)


def test_a_loop_that_never_runs():
    g = Graph()
    x, flag = g.free(g.normal(3, 8), 0), value("go", [], TensorProto.BOOL)

    def build():
        return [value(g.Identity("go"), [], TensorProto.BOOL), value(g.MatMul(x, g.normal(8, 4)), None)]

    body = g.body(build, value("count", [], TensorProto.INT64), flag)
    assert_agrees(model_of(g, g.Loop(g.given(np.array(0)), np.array(True), body=body)), g.feed)


def test_two_equal_integer_products_that_are_scaled_apart_are_lowered():
    g = Graph()
    codes, scale, zero = g.DynamicQuantizeLinear(g.input(3, 16), outputs=3)
    weight = g.name(g.weight(16, 8, top=SEVEN_BITS).values)
    sums = (g.Cast(g.MatMulInteger(codes, weight, zero), to=TensorProto.FLOAT) for _ in range(2))
    result = compare(
        g, [g.Mul(y, g.Mul(scale, factor)) for y, factor in zip(sums, f32([0.01, 0.02]), strict=True)], strict=True
    )
    assert not result.theirs["MatMulInteger"]
    assert result.db > SUM


def test_a_name_that_two_branches_use_stays_inside_them():
    """The first branch's codes turn out to be those of the main graph, which a rule has made."""
    g = Graph()
    x = g.Reshape(dequantized_input(g, 2, 8), ints(4, 4))

    def branch(first, second):
        g.nodes += [first, second]
        return [value("result", None)]

    grid = [g.name(parameter) for parameter in GRID]
    rounding = helper.make_node("QuantizeLinear", [x, *grid], ["inner"])
    then = g.body(lambda: branch(rounding, helper.make_node("Cast", ["inner"], ["result"], to=TensorProto.FLOAT)))
    otherwise = g.body(
        lambda: branch(helper.make_node("Neg", [x], ["inner"]), helper.make_node("Abs", ["inner"], ["result"]))
    )
    assert_agrees(model_of(g, g.If(g.given(np.array(True)), then_branch=then, else_branch=otherwise)), g.feed)
