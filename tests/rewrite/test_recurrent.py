import numpy as np
import pytest
from numpy import float32 as f32
from onnx import TensorProto, helper

import octavo
from support.checks import ROUNDING, as_written, compare, decibels, options, plain_session
from support.graphs import IN, Graph
from support.recurrent import GATES, joined, layer, weight

STATE = 35.0  # dB. Rounding the input and the state to 8 bits leaves over 40; a wrong gate or bias, under 15.


@pytest.fixture
def g(request):
    return Graph(request.node.name)


def frames(g, count=6, batch=3, width=24):
    return g.free(g.normal(count, batch, width), 0, 1)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "form", "attributes"),
    [
        ("LSTM", "dequantized", {}),
        ("LSTM", "cast", {}),
        ("LSTM", "dynamic", {}),
        ("LSTM", "dynamic, unsigned, by channel", {}),
        ("GRU", "unsigned", {}),
        ("GRU", "dequantized", {"linear_before_reset": 1}),
    ],
    ids=str,
)
def test_every_form_with_lengths_and_states(g, kind, form, attributes, direction):
    ways = 1 + (direction == "bidirectional")
    states = [g.given(g.normal(ways, 3, 20) / 2) for _ in range(GATES[kind] - 2)]
    after = g.given(np.int32([6, 0, 4])), *states
    result = compare(g, layer(g, frames(g), 24, 20, kind, form, after, direction, **attributes))
    assert result.ours == {"Linear" if "dynamic" in form else "BlockLinear": 1, kind: 1}
    assert not result.theirs
    assert result.db > STATE


@pytest.mark.parametrize(("kind", "form"), [("LSTM", "dynamic"), ("GRU", "dequantized")])
def test_a_tagger_stays_in_octavo(g, kind, form):
    x = g.Relu(g.dynamic_linear(frames(g), 24, 64))
    for _ in range(2):
        x = joined(g, layer(g, x, 64, 32, kind, form)[0])
    result = compare(g, g.dynamic_linear(x, 64, 10))
    assert set(result.theirs) == {"Reshape"}
    assert {report.arithmetic for report in result.reports} == {"int8"}
    assert result.db > STATE - 5  # Four layers round.


def test_frames_one_at_a_time_give_the_bits_of_the_whole(g):
    x, h, c = frames(g, batch=1), g.given(g.normal(1, 1, 32)), g.given(g.normal(1, 1, 32))
    result = compare(g, layer(g, x, 24, 32, form="dynamic", after=("", h, c), direction="forward"))
    session, feed = plain_session(result.model), dict(g.feed)
    for frame, expected in zip(g.feed[x], result.answer[0], strict=True):
        y, feed[h], feed[c] = session.run(None, feed | {x: frame[None]})
        np.testing.assert_array_equal(y[0], expected)


def test_only_the_last_state_is_asked_for(g):
    _, last, _ = layer(g, frames(g), 24, 8)
    g.nodes[-1].output[:] = "", last
    result = compare(g, last)
    assert (result.ours["LSTM"], result.db > STATE) == (1, True)


def test_static_codes_are_not_rounded_again(g):
    result = compare(g, layer(g, g.qdq(frames(g, count=1), *IN), 24, 16))
    assert result.ours == {"Linear": 1, "LSTM": 1}
    assert result.db > ROUNDING  # The first frame has no state to round.


def test_float_weights_for_the_input(g):
    weights = weight(g, "float", 1, 48, 24), weight(g, "cast", 1, 48, 16)
    result = compare(g, g.GRU(frames(g), *weights, hidden_size=16))
    assert (result.ours, result.db > STATE) == ({"FloatLinear": 1, "GRU": 1}, True)


def test_raw_features_of_any_size_are_not_rounded(g):
    x = g.normal(6, 3, 24)
    x[..., ::3] *= 300
    codes = g.rng.integers(-127, 128, (1, 64, 24), np.int8)
    codes[..., ::3] = 0
    result = compare(g, g.LSTM(g.given(x), g.dq(codes, f32(0.003)), weight(g, "cast", 1, 64, 16), hidden_size=16))
    assert [report.reason for report in result.reports] == ["it reads the model's raw input", ""]
    assert result.db > STATE


def test_layers_that_share_weights_store_them_once(g):
    x, weights = frames(g, width=64), [weight(g, "cast", 1, 192, 64) for _ in range(2)]
    for _ in range(3):
        x = g.Squeeze(g.GRU(x, *weights, hidden_size=64), np.array([1]))
    result = compare(g, x)
    assert result.ours["GRU"] == 3
    assert sum(len(tensor.raw_data) > 10_000 for tensor in result.model.graph.initializer) == 2


def test_in_a_loop_and_in_float16(g):
    x = g.given(g.normal(4, 1, 16).astype(np.float16))
    weights = [g.dq(g.rng.integers(-127, 128, (1, 48, 16), np.int8), np.float16(0.003)) for _ in range(2)]
    described = [
        helper.make_tensor_value_info(*parts) for parts in (("i", 7, []), ("go", 9, []), ("h", 10, [1, 1, 16]))
    ]

    def turn():
        _, state = g.GRU(x, *weights, "", "", "h", hidden_size=16, outputs=2)
        return [described[1], helper.make_tensor_value_info(state, TensorProto.FLOAT16, [1, 1, 16])]

    last = g.Loop(np.array(3), np.array(True), np.zeros((1, 1, 16), np.float16), body=g.body(turn, *described))
    result = compare(g, g.Cast(last, to=TensorProto.FLOAT), opset=19)
    assert (result.ours["GRU"], result.db > STATE) == (1, True)


@pytest.mark.parametrize("form", ["dequantized", "dynamic"])
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"clip": 1.5}, "it clips its gates"),
        ({"input_forget": 1}, "it couples its input and forget gates"),
        ({"activations": ["HardSigmoid", "Tanh", "Tanh"] * 2}, "its activations are not sigmoid and tanh"),
        ({"after": ("", "", "", np.ones((2, 24), f32))}, "it has peepholes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_handled_stays_as_it_is(g, form, changes, reason):
    y = layer(g, frames(g), 24, 8, form=form, **changes)[0]
    original = g.nodes[-1]
    result = compare(g, g.linear(joined(g, y), 16, 4))
    (kept,) = (node for node in result.model.graph.node if node.op_type == original.op_type)
    assert (kept.domain, list(kept.attribute)) == (original.domain, list(original.attribute))
    assert [report.reason for report in result.reports if report.runs_in == "onnxruntime"] == [reason]
    assert (result.ours, result.db > ROUNDING) == ({"FloatLinear": 1}, True)


def test_attributes_that_state_the_defaults(g):
    stated = {"activations": ["Sigmoid", "tanh", "Tanh"] * 2, "input_forget": 0, "layout": 0}
    result = compare(g, layer(g, frames(g), 24, 8, after=("", "", "", np.zeros((2, 24), f32)), **stated))
    assert (result.ours["LSTM"], result.db > STATE) == (1, True)


@pytest.mark.parametrize(
    ("form", "strict", "reason"),
    [("float", False, "not quantized"), ("cast", True, "strict"), ("dynamic", True, "strict")],
)
def test_nothing_is_rounded_unasked(g, form, strict, reason):
    result = compare(g, layer(g, frames(g), 24, 8, form=form), strict=strict)
    assert (not result.ours, reason in result.reports[0].reason, result.db > ROUNDING) == (True, True, True)


def test_a_session_may_ask_for_float_activations(g):
    model, chosen = g.model(layer(g, frames(g), 24, 8)[0]), options()
    chosen.add_session_config_entry("session.disable_quant_qdq", "1")
    (answer,) = octavo.InferenceSession(model.SerializeToString(), chosen).run(None, g.feed)
    assert decibels(as_written(model, g.feed)[0], answer) > ROUNDING


def test_a_cell_that_is_spelled_out_in_a_loop(g):
    """Its body reads the outer graph's weights, one row at a time."""
    x, described = g.free(g.normal(5, 1, 32), 0), [("i", 7, []), ("go", 9, []), ("h", 1, [1, 32])]
    described = [helper.make_tensor_value_info(*parts) for parts in described]

    def turn():
        a, gate = g.Split(g.dynamic_linear(g.Concat(g.Gather(x, "i"), "h", axis=1), 64, 64), axis=1, outputs=2)
        h = g.Mul(g.Tanh(a), g.Sigmoid(gate))
        results = h, g.dynamic_linear(h, 32, 70)
        return [described[1], *(helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for y in results)]

    outputs = g.Loop(np.array(5), np.array(True), np.zeros((1, 32), f32), body=g.body(turn, *described), outputs=2)
    result = compare(g, outputs[1])
    assert [report.fused for report in result.reports] == ["sigmoid gate tanh gated", ""]
    assert result.db > STATE
    assert all(report.share > 0 for report in octavo.explain(g.model(outputs[1]), inputs=g.feed))
