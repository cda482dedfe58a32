"""Padded tokens are not computed, and nothing that is read changes."""

import numpy as np
import pytest
from numpy import float32 as f32
from onnx import TensorProto

import octavo
from support import encoders
from support.checks import ROUNDING, as_written, compare, decibels, options
from support.encoders import WIDTH, first_token, ints, layer, texts
from support.graphs import Graph

# On the right, on the left, in the middle, and none.
MASK = np.array([[1, 1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1, 1], [1, 0, 0, 1, 1, 0, 1], [1] * 7])
ODD_MASKS = {
    "padded": MASK,
    "one text is all padding": MASK * [[1], [0], [1], [1]],
    "all zeros": MASK * 0,
    "other values": MASK * [2, 1, 1, 2, 1, 1, 1],
    "one row for the batch": MASK[2:3],
    "one column": MASK[:, :1],
}


def encoder(g, linear=None, **keywords):
    x, weights, bias = texts(g, MASK)
    return layer(g, layer(g, x, bias, linear, **keywords), bias, linear, **keywords), weights


def mean(g, hidden, weights):
    wide = g.Expand(g.Unsqueeze(weights, ints(2)), g.Shape(hidden))
    count = g.Clip(g.ReduceSum(wide, ints(1), keepdims=0), f32(1e-9))
    return g.Div(g.ReduceSum(g.Mul(hidden, wide), ints(1), keepdims=0), count)


def greatest(g, hidden, weights):
    hidden = g.Where(g.Equal(g.Unsqueeze(weights, ints(2)), f32(0)), f32(-1e9), hidden)
    return g.ReduceMax(hidden, axes=[1], keepdims=0)


POOLINGS = {
    "first": lambda g, hidden, weights: first_token(g, hidden),
    "last two": lambda g, hidden, weights: g.Slice(hidden, ints(-2), ints(2**62), ints(1)),
    "mean": mean,
    "greatest": greatest,
    "first and mean": lambda g, hidden, weights: g.Add(first_token(g, hidden), mean(g, hidden, weights)),
}


def run(model, feed, **keywords):
    return octavo.InferenceSession(model, options(), **keywords).run(None, feed)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooled_models_skip_by_themselves_and_answer_as_written(pooling):
    g = Graph(pooling)
    pooled = POOLINGS[pooling](g, *encoder(g, g.linear))
    result, model = compare(g, pooled), g.model(pooled)
    assert result.ours["KeptTokens"] == 1
    session = octavo.InferenceSession(model, options())
    for name, mask in ODD_MASKS.items():
        feed = g.feed | {g.inputs[1].name: mask}
        assert decibels(as_written(model, feed)[0], session.run(None, feed)[0]) > ROUNDING, name
    assert "KeptTokens" not in compare(g, pooled, strict=True).ours


def test_padding_is_never_touched_and_the_last_layer_has_one_query():
    g = Graph()
    pooled = first_token(g, encoder(g)[0])
    result, name = compare(g, pooled), g.inputs[0].name
    layers = [node for node in result.model.graph.node if node.op_type == "Attention"]
    assert [any(node.input[6:]) for node in layers] == [False, True]  # The input `read`.
    is_needed = (MASK == 1) | (np.arange(7) == 0)
    spoiled = g.feed | {name: np.where(is_needed[..., None], g.feed[name], f32(np.nan))}
    np.testing.assert_array_equal(run(g.model(pooled), spoiled)[0], result.answer[0])


def rotary(g, q, k, v, bias):
    angles = g.Unsqueeze(g.Cast(g.Range(np.int64(0), g.Gather(g.Shape(q), np.int64(2)), np.int64(1)), to=1), ints(1))

    def rotated(x):
        low, high = g.Split(x, axis=-1, outputs=2)
        return g.Add(g.Mul(x, g.Cos(angles)), g.Mul(g.Concat(g.Neg(high), low, axis=-1), g.Sin(angles)))

    return encoders.attention(g, rotated(q), rotated(k), v, bias)


def with_positions(g, q, k, v, bias):
    return encoders.attention(g, q, k, v, g.Add(bias, g.normal(encoders.HEADS, 7, 7)))


def disentangled(g, q, k, v, bias):
    real = g.Equal(bias, f32(0))
    return encoders.disentangled(g, q, k, v, g.And(real, g.Transpose(real, perm=[0, 1, 3, 2])))


@pytest.mark.parametrize("attend", [encoders.attention, rotary, with_positions, disentangled])
@pytest.mark.parametrize("is_quantized", [True, False])
def test_skip_padding_gives_zeros_and_keeps_the_bits_of_real_tokens(attend, is_quantized):
    g = Graph()
    model = g.model(encoder(g, None if is_quantized else g.linear, attend=attend)[0])
    (whole,), (skipped,) = run(model, g.feed), run(model, g.feed, skip_padding=True)
    # 30 dB is what rounding each row on its own grid leaves, against the graph's one grid.
    assert decibels(as_written(model, g.feed)[0], whole) > (30 if is_quantized else ROUNDING)
    np.testing.assert_array_equal(skipped, whole * MASK[..., None])
    assert whole.all()
    assert run(model, g.feed, skip_padding=True, strict=True)[0].all()
    assert not run(model, g.feed | {g.inputs[1].name: MASK * 0}, skip_padding=True)[0].any()


def test_an_empty_batch():
    g = Graph()
    model = g.model(encoder(g, g.linear)[0])
    assert run(model, {name: x[:0] for name, x in g.feed.items()}, skip_padding=True)[0].shape == (0, 7, WIDTH)


def convolved(g, x):
    return g.Transpose(g.Conv(g.Transpose(x, perm=[0, 2, 1]), g.normal(WIDTH, WIDTH, 3), pads=[1, 1]), perm=[0, 2, 1])


@pytest.mark.parametrize("mix", [convolved, lambda g, x: g.Add(x, g.ReduceMean(x, axes=[1]))])
def test_a_model_that_mixes_tokens_otherwise_is_left_as_it_is(mix):
    g = Graph()
    x, _, bias = texts(g, MASK)
    model = g.model(layer(g, mix(g, layer(g, x, bias, g.linear)), bias, g.linear))
    assert decibels(as_written(model, g.feed)[0], run(model, g.feed, skip_padding=True)[0]) > ROUNDING
    assert any("may mix them" in node.reason for node in octavo.explain(model, skip_padding=True))


def test_without_a_mask_the_last_layer_still_computes_only_the_class_token():
    g = Graph()
    x = g.given(g.normal(1, 5, WIDTH))
    result = compare(
        g, g.Cast(first_token(g, layer(g, layer(g, x, None, g.linear), None, g.linear)), to=TensorProto.DOUBLE)
    )
    assert result.ours["KeptTokens"] == 1
    assert result.db > ROUNDING
