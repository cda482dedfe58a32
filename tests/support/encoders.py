"""Small transformer encoders, spelled as exporters spell them."""

import numpy as np
from numpy import float32 as f32
from onnx import TensorProto

from support.graphs import IN, MID, OUT, Grid

HEADS, DEPTH = 2, 8
WIDTH = HEADS * DEPTH
LOWEST = np.finfo(f32).min


def ints(*values):
    return np.array(values, np.int64)


def texts(g, mask):
    """Embedded tokens, their attention mask, and the bias that BERT makes of it."""
    x, mask = g.free(g.normal(*mask.shape, WIDTH), 0, 1), g.free(mask.astype(np.int64), 0, 1)
    weights = g.Cast(mask, to=TensorProto.FLOAT)
    return x, weights, g.Mul(g.Sub(f32(1), g.Unsqueeze(weights, ints(1, 2))), LOWEST)


def by_head(g, x):
    return g.Transpose(g.Reshape(x, ints(0, 0, HEADS, DEPTH)), perm=[0, 2, 1, 3])


def joined(g, context):
    return g.Reshape(g.Transpose(context, perm=[0, 2, 1, 3]), ints(0, 0, WIDTH))


def attention(g, q, k, v, bias):
    scores = g.Div(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), f32(DEPTH**0.5))
    return g.MatMul(g.Softmax(scores if bias is None else g.Add(scores, bias)), v)


def layer(g, x, bias, linear=None, attend=attention):
    linear = linear or g.dynamic_linear
    context = attend(g, *(by_head(g, linear(x, WIDTH, WIDTH)) for _ in range(3)), bias)
    x = g.LayerNormalization(g.Add(linear(joined(g, context), WIDTH, WIDTH), x), g.spread(WIDTH))
    return g.LayerNormalization(g.Add(linear(g.Relu(linear(x, WIDTH, 24)), 24, WIDTH), x), g.spread(WIDTH))


def first_token(g, hidden):
    return g.Gather(hidden, np.int64(0), axis=1)


def disentangled(g, q, k, v, visible):
    """DeBERTa's attention, which joins the batch and the heads in one axis. `visible` is [batch, 1, tokens, tokens]."""
    length, batch = g.Shape(q, start=2, end=3), g.Shape(q, end=1)
    q, k, v = (g.Reshape(x, g.Concat(ints(-1), length, ints(DEPTH), axis=0)) for x in (q, k, v))
    places = g.Range(np.int64(0), g.Squeeze(length), np.int64(1))
    distance = g.Sub(g.Unsqueeze(places, ints(0, 2)), g.Unsqueeze(places, ints(0, 1)))

    def term(x, offsets):
        table = g.Tile(g.Softsign(g.normal(HEADS, 12, DEPTH)), g.Concat(batch, ints(1, 1), axis=0))
        index = g.Clip(g.Add(offsets, np.int64(6)), np.int64(0), np.int64(11))
        index = g.Expand(index, g.Concat(g.Shape(x, end=2), length, axis=0))
        return g.GatherElements(g.MatMul(x, g.Transpose(table, perm=[0, 2, 1])), index, axis=-1)

    by_key = g.Transpose(term(k, g.Neg(distance)), perm=[0, 2, 1])
    relative = g.Add(g.Div(term(q, distance), f32(5)), g.Div(by_key, f32(4)))
    scores = g.Add(g.MatMul(q, g.Div(g.Transpose(k, perm=[0, 2, 1]), f32(5))), relative)
    scores, hidden = g.Reshape(scores, g.Concat(ints(-1, HEADS), length, length, axis=0)), g.Not(visible)
    weights = g.Where(hidden, f32(0), g.Softmax(g.Where(hidden, LOWEST, scores)))
    context = g.MatMul(g.Reshape(weights, g.Concat(ints(-1), length, length, axis=0)), v)
    return g.Reshape(context, g.Concat(ints(-1, HEADS), length, ints(DEPTH), axis=0))


def static_attention(g, batch, length, mask):
    """With every tensor quantized, as onnxruntime's quantizer leaves it. `mask` is "codes", "float" or None."""
    q, k, v = (g.qdq(g.given(g.normal(batch, HEADS, length, DEPTH)), *grid) for grid in (IN, MID, OUT))
    wide, narrow = Grid(f32(0.11), np.uint8(125)), Grid(f32(0.07), np.uint8(170))
    scores = g.qdq(g.MatMul(q, g.qdq(g.Transpose(k, perm=[0, 1, 3, 2]), *MID)), *wide)
    if mask:
        bias = g.given(np.where(g.rng.random((batch, 1, 1, length)) < 0.7, 0, -9).astype(f32))
        scores = (
            g.Add(g.qdq(g.Div(scores, f32(3)), *IN), g.qdq(bias, *narrow)) if mask == "codes" else g.Add(scores, bias)
        )
        scores = g.qdq(scores, *narrow)
    return g.qdq(g.MatMul(g.qdq(g.Softmax(scores), f32(1 / 255), np.uint8(0)), v), *OUT)
