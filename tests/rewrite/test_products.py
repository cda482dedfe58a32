import numpy as np
import pytest
from numpy import float32 as f32
from onnx import TensorProto

from support.checks import HEAVY, ROUNDING, STEP, SUM, compare, decibels, plain_session
from support.graphs import IN, MID, MS, OUT, SEVEN_BITS, Graph
from support.references import dynamic_grid


def test_each_row_gets_a_scale_of_its_own():
    g = Graph()
    x, w = g.normal(3, 7, 40) * g.spread(7)[:, None] ** 4, g.weight(40, 21, axis=1, unsigned=True)
    result = compare(g, g.DynamicQuantizeMatMul(g.given(x), *w, domain=MS))
    steps, scale, _ = dynamic_grid(x, -1)
    weight = (w.values.astype(int) - w.zero) * w.scale
    assert decibels(steps * scale @ weight, result.answer[0]) > ROUNDING
    assert decibels(x @ weight, result.answer[0]) > decibels(x @ weight, result.truth[0])


@pytest.mark.parametrize("form", ["DynamicQuantizeMatMul", "MatMulIntegerToFloat", "static"])
def test_other_spellings(form):
    g = Graph(form)
    x, w = g.input(2, 9, 40), g.weight(40, 33, axis=1, top=SEVEN_BITS)
    if form == "DynamicQuantizeMatMul":
        y = g.DynamicQuantizeMatMul(x, *w, g.bias(33), domain=MS)
    elif form == "MatMulIntegerToFloat":
        codes, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
        y = g.MatMulIntegerToFloat(codes, w.values, scale, w.scale, zero, w.zero, g.bias(33), domain=MS)
    else:
        y = g.Mul(g.Cast(g.MatMulInteger(g.q(x, *IN), w.values, IN.zero), to=TensorProto.FLOAT), IN.scale * w.scale)
    result = compare(g, y, strict=True)
    assert result.db > SUM
    assert result.ours["Linear"] == 1
    assert not result.theirs.keys() & HEAVY


def test_sums_that_are_an_output_stay_as_written():
    g = Graph()
    codes, scale, zero = g.DynamicQuantizeLinear(g.input(4, 40), outputs=3)
    sums = g.MatMulInteger(codes, g.weight(40, 8, top=SEVEN_BITS).values, zero)
    result = compare(g, [sums, g.Mul(g.Cast(sums, to=TensorProto.FLOAT), scale)])
    assert result.db > ROUNDING
    assert "integer sums are used" in result.reports[0].reason


@pytest.mark.parametrize("strict", [False, True])
def test_projections_of_one_input_are_one_product(strict):
    g = Graph()
    x = g.input(2, 9, 40)
    result = compare(
        g, [g.dynamic_linear(x, 40, 24), g.Relu(g.dynamic_linear(x, 40, 7)), g.dynamic_linear(x, 40, 70)], strict=strict
    )
    assert result.db > (SUM if strict else STEP)
    assert result.attribute("columns") == [[24, 7, 70]]
    assert not result.theirs


def test_projections_that_cannot_merge_quantize_once():
    g = Graph()
    x = g.input(9, 40)
    result = compare(g, g.Add(g.dynamic_linear(x, 40, 24), g.Softmax(g.dynamic_linear(x, 40, 24))))
    assert result.db > STEP
    assert result.ours == {"DynamicQuantize": 1, "Linear": 2}


@pytest.mark.parametrize("packed", [False, True])
def test_gated_feed_forward(packed):
    g = Graph()
    x = g.input(2, 150, 40)
    gate, up = (
        g.Split(g.linear(x, 40, 200), axis=-1, outputs=2) if packed else (g.linear(x, 40, 100), g.linear(x, 40, 100))
    )
    result = compare(g, g.Mul(g.Mul(gate, g.Sigmoid(gate)), up))
    assert result.db > ROUNDING
    assert result.attribute("steps") in (["silu gate gated store"], ["gate silu gated store"])
    assert not result.theirs


def test_a_gate_that_is_used_elsewhere_is_stored():
    g = Graph()
    x = g.input(9, 40)
    gate = g.Sigmoid(g.linear(x, 40, 20))
    result = compare(g, [g.Mul(gate, g.linear(x, 40, 20)), gate])
    assert result.db > ROUNDING
    assert not any("gate" in steps for steps in result.attribute("steps"))


@pytest.mark.parametrize(("shape", "fused"), [((9, 24), True), ((9, 1), True), ((24,), True), ((3, 2, 9, 24), False)])
def test_a_residual_may_broadcast_but_not_enlarge(shape, fused):
    g = Graph()
    result = compare(g, g.Add(g.linear(g.given(g.normal(2, 9, 40)), 40, 24), g.given(g.normal(*shape))))
    assert result.db > ROUNDING
    assert ("Add" not in result.theirs) == fused


def test_names_of_axes_are_not_trusted():
    g = Graph()
    result = compare(g, g.Add(g.linear(g.input(1, 40), 40, 24), g.input(5, 24)))
    assert result.db > ROUNDING


@pytest.mark.parametrize("right", [(40, 24), (1, 40, 24)])
@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("quantized", [False, True])
def test_a_batch_of_single_rows_folds(right, constant, quantized):
    g = Graph()
    x, b = g.input(50, 1, 40), g.normal(*right) if constant else g.given(g.normal(*right))
    result = compare(g, g.MatMul(g.qdq(x, *IN), g.qdq(b, *MID)) if quantized else g.MatMul(x, b))
    assert result.db > ROUNDING
    assert not result.theirs.keys() & HEAVY
    assert result.reports[0].arithmetic == ("int8" if quantized else "float")


@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
@pytest.mark.parametrize("constant", [True, False])
def test_gemm(trans_a, trans_b, constant):
    g = Graph()
    a, b = g.normal(9, 40), g.normal(40, 24)
    a, b = g.given(a.T.copy() if trans_a else a), (np.asarray if constant else g.given)(b.T.copy() if trans_b else b)
    result = compare(g, g.Gemm(a, b, g.given(g.normal(9, 1)), alpha=0.7, beta=-2.0, transA=trans_a, transB=trans_b))
    assert result.db > ROUNDING
    assert "Gemm" not in result.theirs


def test_flattening_around_a_gemm_is_dropped():
    g = Graph()
    x = g.free(g.normal(2, 9, 40), 0, 1)
    y = g.Gemm(g.Reshape(x, np.array([-1, 40])), g.normal(40, 24), g.bias(24))
    result = compare(g, g.Tanh(g.Reshape(y, g.Concat(g.Shape(x, end=2), np.array([24]), axis=0))))
    assert result.db > ROUNDING
    assert not result.theirs


def test_quantized_attention_multiplies_activations_in_integers():
    g = Graph()
    q, k, v = (g.qdq(g.input(2, 3, 9, 20), *grid) for grid in (IN, MID, OUT))
    scores = g.qdq(g.MatMul(q, g.qdq(g.Transpose(k, perm=[0, 1, 3, 2]), *MID)), f32(0.1), np.uint8(128))
    weights = g.qdq(g.Softmax(g.qdq(g.Div(scores, f32(4)), *IN)), f32(1 / 256), np.int8(-128))
    result = compare(g, g.q(g.MatMul(weights, v), *OUT))
    assert result.most_steps <= 1
    assert result.ours["StaticAttention"] == 1
    assert "Transpose" not in result.theirs


@pytest.mark.parametrize("shape", [(3, 1), (2, 31, 17), (70, 257), (2, 5000)])
def test_softmax_of_codes(shape):
    g = Graph()
    x = g.qdq(g.Mul(g.input(*shape), f32(4)), f32(0.3), np.int8(-20))
    floats = compare(g, g.Softmax(x))
    assert floats.ours["Softmax"] == 1
    assert floats.db > ROUNDING
    assert compare(g, g.q(g.Softmax(x), f32(1 / 255), np.uint8(0))).most_steps <= 1


@pytest.mark.parametrize(("axis", "opset", "lowered"), [(2, 11, 1), (-1, 13, 1), (1, 11, 0), (1, 13, 1)])
def test_quantized_softmax_is_ours_along_one_axis(axis, opset, lowered):
    g = Graph()
    codes, grid = g.q(g.input(2, 5, 9), *IN), (f32(1 / 256), np.uint8(0))
    y = g.node("QLinearSoftmax", codes, *IN, *grid, domain="com.microsoft", axis=axis, opset=opset)
    y = g.declare(g.dq(y, *grid), "batch", 5, 9)
    for output in y, g.Softmax(g.dq(codes, *IN), axis=axis):
        result = compare(g, output, opset)
        assert result.ours["Softmax"] == lowered
        assert np.abs(result.answer[0] - result.truth[0]).max() < 1.5 / 256  # One step.


def test_float_product_is_as_close_to_float64_as_onnxruntime():
    g = Graph()
    x, weight = g.normal(30, 3000), g.normal(3000, 50)
    result = compare(g, g.MatMul(g.given(x), weight))
    exact = x.astype(float) @ weight
    assert (
        decibels(exact, result.answer[0]) > decibels(exact, result.truth[0]) - 3
    )  # Its unpacked sums are half as long.


def test_empty_batches():
    g = Graph()
    x = g.free(g.normal(2, 9, 40), 0, 1)
    session = plain_session(compare(g, g.Add(x, g.dynamic_linear(g.LayerNormalization(x, g.bias(40)), 40, 40))).model)
    for shape in (0, 9, 40), (2, 0, 40):
        assert session.run(None, {x: np.zeros(shape, f32)})[0].shape == shape


def test_a_product_of_activations_that_turns_out_too_deep_for_int32():
    g = Graph()
    a, b = g.free(np.full((1, 40000), 255, np.uint8), 1), g.free(np.full((40000, 2), 255, np.uint8), 0)
    result = compare(g, g.MatMul(g.dq(a, f32(0.5), np.uint8(1)), g.dq(b, f32(0.25), np.uint8(2))))
    assert result.ours["MatMul"] == 1
    np.testing.assert_allclose(result.answer[0], 40000 * 254 * 253 / 8, rtol=1e-5)  # Float sums of 40,000 terms.


@pytest.mark.parametrize("side", ["activation", "stack of weights"])
def test_scales_that_onnxruntimes_fusion_cannot_take(side):
    g = Graph()
    if side == "activation":
        y = g.MatMul(
            g.qdq(g.input(4, 32), g.spread(32) / 30, np.full(32, 128, np.uint8), axis=1), g.dq_weight(32, 8, axis=1)
        )
    else:
        y = g.MatMul(g.qdq(g.input(2, 4, 32), *IN), g.dq_weight(2, 32, 8, axis=2))
    assert compare(g, y).db > ROUNDING


def test_more_axes_than_an_operator_takes():
    g = Graph()
    result = compare(g, g.linear(g.input(*[1] * 11, 3, 8), 8, 5))
    assert result.db > ROUNDING
    assert result.reports[0].reason == "it has 13 axes, and Octavo handles 12"


def test_a_float_weight_behind_a_quantized_activation():
    g = Graph()
    result = compare(g, g.linear(g.qdq(g.input(4, 32), *IN), 32, 8))
    assert result.db > ROUNDING
    assert result.ours["FloatLinear"] == 1


def test_a_constant_integer_bias():
    g = Graph()
    w = g.weight(40, 9, axis=1, top=SEVEN_BITS)
    sums = g.MatMulInteger(g.q(g.input(5, 40), *IN), w.values, IN.zero)
    sums = g.Add(sums, g.int_bias(9, IN.scale * w.scale))
    result = compare(g, g.Mul(g.Cast(sums, to=TensorProto.FLOAT), IN.scale * w.scale))
    assert result.db > ROUNDING
    assert not result.theirs.keys() & {"MatMulInteger", "Add"}


@pytest.mark.parametrize(("strict", "divisor", "lowered"), [(False, 1, True), (True, 1, False), (False, 2, False)])
def test_a_bias_that_is_rounded_on_every_run(strict, divisor, lowered):
    g = Graph()
    codes, scale, zero = g.DynamicQuantizeLinear(g.input(1, 8, 20), outputs=3)
    w = g.weight(6, 8, 3, unsigned=True)
    bias = g.Cast(g.Floor(g.Div(g.bias(6), g.Mul(scale, w.scale * f32(divisor)))), to=TensorProto.INT32)
    sums = g.Add(g.ConvInteger(codes, w.values, zero, w.zero), g.Reshape(bias, np.array([1, -1, 1])))
    result = compare(g, g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.Mul(scale, w.scale)), strict=strict)
    assert result.db > SUM
    assert (result.ours["Conv"] == 1) == lowered


def test_a_static_feed_forward_layer_between_reshapes_is_two_nodes():
    g = Graph()
    flat = g.qdq(g.Reshape(g.given(g.normal(2, 7, 32)), np.array([14, 32])), *IN)
    x = g.Reshape(g.qdq(g.Gemm(flat, g.dq_weight(32, 48, axis=1)), *MID), np.array([2, 7, 48]))
    x = g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, f32(2**0.5))), f32(1))), f32(0.5))
    y = g.Gemm(g.qdq(g.Reshape(x, np.array([14, 48])), *OUT), g.dq_weight(48, 32, axis=1))
    result = compare(g, g.Reshape(y, np.array([2, 7, 32])))
    assert result.db > STEP
    assert result.attribute("steps") == ["quantize_table", "store"]
    assert result.theirs.keys() <= {"QuantizeLinear"}
