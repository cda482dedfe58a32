import numpy as np
import onnx
import pytest
from numpy import float32 as f32

import octavo
from support.checks import as_written, decibels, options
from support.graphs import Graph
from support.recurrent import joined, layer

EIGHT_BITS = 33.0  # dB. A layer's weights and activations in 8 bits leave about 39, and these models have up to three.


@pytest.fixture
def g(request):
    return Graph(request.node.name)


def quantized(g, y, path, **choices):
    """The operators of the result, and how near it is to the float model. A portable one is run by stock too."""
    model = g.model(y)
    octavo.quantize(model, path, threads=1, **choices)
    answers = octavo.InferenceSession(path, options()).run(None, g.feed)
    answers += as_written(str(path), g.feed) if choices.get("portable") else []
    truth = as_written(model, g.feed)[0]
    return [row.operator for row in octavo.explain(path)], min(decibels(truth, answer) for answer in answers)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("choices", [{}, {"portable": True}, {"samples": True}, {"bits": 4}], ids=str)
def test_recurrent_layers(g, tmp_path, kind, choices):
    x = g.Tanh(g.Add(g.free(g.normal(30, 2, 40), 0, 1), g.bias(40)))
    for width in 40, 64:
        x = joined(g, layer(g, x, width, 32, kind, "float")[0])
    choices = choices | {"samples": g.feed} if "samples" in choices else choices
    operators, snr = quantized(g, x, tmp_path / "out.onnx", **choices)
    assert operators == ["Linear", kind] * 2
    assert EIGHT_BITS < snr < 60


def test_a_session_quantizes_them_too(g):
    model = g.model(layer(g, g.Tanh(g.given(g.normal(9, 1, 40))), 40, 32, form="float")[0])
    session = octavo.InferenceSession(model.SerializeToString(), options(), quantize=True)
    assert "2 in Octavo's integers" in session.outcome
    assert decibels(as_written(model, g.feed)[0], session.run(None, g.feed)[0]) > EIGHT_BITS


def test_unscaled_features_keep_float_weights(g, tmp_path):
    sizes = np.geomspace(0.01, 1000, 12, dtype=f32)
    x = g.given(g.normal(30, 2, 12) * sizes)
    y = g.LSTM(x, g.normal(1, 128, 12) / sizes / 3, g.normal(1, 128, 32) / 6, hidden_size=32)
    operators, snr = quantized(g, y, tmp_path / "out.onnx")
    assert (operators, snr > EIGHT_BITS) == (["FloatLinear", "LSTM"], True)


def test_gates_that_the_graph_puts_in_order(g, tmp_path):
    """As PyTorch exports them when it folds no constants."""

    def reordered(array):
        whole = g.name(array)
        parts = [g.Slice(whole, np.array([32 * i]), np.array([32 * i + 32]), np.array([0])) for i in (0, 3, 1, 2)]
        return g.Unsqueeze(g.Concat(*parts, axis=0), np.array([0]))

    y = g.LSTM(
        g.Tanh(g.given(g.normal(9, 1, 40))), *(reordered(g.normal(128, n) / 6) for n in (40, 32)), hidden_size=32
    )
    operators, snr = quantized(g, y, tmp_path / "out.onnx")
    assert (operators, snr > EIGHT_BITS) == (["Linear", "LSTM"], True)


def test_a_layer_that_octavo_cannot_run_keeps_its_weights(g, tmp_path):
    y = layer(g, g.linear(g.Tanh(g.given(g.normal(9, 1, 64))), 64, 40), 40, 32, form="float", clip=3.0)[0]
    report = octavo.quantize(g.model(y), tmp_path / "out.onnx", threads=1)
    assert list(report.skipped.values()) == ["it clips its gates"]
    assert "Cast" not in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}


@pytest.mark.parametrize("choices", [{"portable": True}, {"samples": True, "static": True}, {"bits": 4}], ids=str)
def test_stacks(g, tmp_path, choices):
    y = g.MatMul(g.Tanh(g.given(g.normal(1, 30, 64))), g.normal(3, 64, 20) * f32([1, 0.01, 30])[:, None, None])
    y = g.MatMul(g.Mul(y, f32([1, 100, 0.03])[:, None, None]), g.normal(3, 20, 40))
    choices = choices | {"samples": g.feed} if "samples" in choices else choices
    operators, snr = quantized(g, y, tmp_path / "out.onnx", **choices)
    assert (operators, snr > EIGHT_BITS) == (["StackedBlockLinear"] * 2, True)


@pytest.mark.parametrize("static", [False, True])
def test_volumes(g, tmp_path, static):
    x = g.Tanh(g.given(g.normal(1, 8, 5, 6, 7)))
    for columns, channels in (16, 8), (4, 16):
        x = g.Conv(g.Relu(x), g.normal(columns, channels, 3, 3, 3) / 12, g.bias(columns), pads=[1] * 6)
    operators, snr = quantized(g, x, tmp_path / "out.onnx", static=static, samples=g.feed if static else None)
    assert (operators, snr > EIGHT_BITS) == (["Conv"] * 2, True)
