"""Tiny models that between them use every operator. `python -m support.every_operator` saves them as fixtures."""

from pathlib import Path

import numpy as np
import onnx
from numpy import float32 as f32
from numpy import int8 as i8

from octavo import _native
from support import decoders, encoders, recurrent
from support.checks import compare
from support.graphs import IN, MID, MS, OUT, Graph

FIXTURES = Path(__file__).parents[1] / "ort" / "formats"


def transformer(g):
    x = g.given(g.normal(2, 5, 8))
    normed = g.LayerNormalization(g.Add(x, g.given(g.normal(2, 5, 8))), g.spread(8), g.bias(8))
    q, k, v = (
        g.Transpose(g.Reshape(g.dynamic_linear(normed, 8, 8), np.array([0, 0, 2, 4])), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = g.Add(g.Where(g.given(np.arange(5) < 4), g.MatMul(q, k), f32(-1e9)), g.normal(5, 5))
    y = g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores), v), perm=[0, 2, 1, 3]), np.array([0, 0, 8]))
    y = g.Mul(g.Sigmoid(g.linear(y, 8, 7)), g.linear(y, 8, 7))
    y = g.MatMul(g.MatMul(y, g.given(g.normal(7, 8))), g.dq_weight(8, 8, axis=1, unsigned=True))
    y = g.Add(g.dynamic_linear(y, 8, 8), g.Softmax(g.dynamic_linear(y, 8, 8)))
    return [g.Tanh(g.InstanceNormalization(y, g.spread(5), g.bias(5)))]


def images(g):
    x = g.qdq(g.conv(g.qdq(g.given(g.normal(1, 3, 6, 7)), *IN), IN, 4, 3, 3, 3, pads=[1] * 4), *MID)
    y = g.qdq(g.Add(g.qdq(g.conv(x, MID, 4, 1, 3, 3, pads=[1] * 4, group=4), *OUT), x), *IN)
    a, b = g.Split(y, axis=1, outputs=2)
    y = g.qdq(
        g.Concat(g.qdq(g.Mul(a, b), *MID), g.qdq(g.Tanh(g.qdq(b, *OUT)), *IN), g.qdq(g.Neg(b), *IN), axis=1), *OUT
    )
    y = g.qdq(g.AveragePool(g.MaxPool(y, kernel_shape=[2, 2]), kernel_shape=[2, 3], strides=[2, 2]), *OUT)
    y = g.qdq(g.Resize(g.Resize(y, "", f32([1, 1, 2, 2])), "", "", np.array([1, 6, 5, 3]), mode="linear"), *OUT)
    y = g.qdq(g.ConvTranspose(y, g.dq_weight(6, 2, 3, 2, axis=1), strides=[2, 2]), *IN)
    weight_only = g.Conv(g.given(g.normal(1, 16, 7)), g.dq_weight(3, 16, 4, axis=0))
    odd = g.Relu(g.dq(g.given(np.arange(4, dtype=i8)), f32(-0.5), i8(1)))
    return [y, weight_only, odd, g.q(g.Reshape(g.linear(g.given(g.normal(2, 3)), 3, 4), np.array([8])), *IN)]


def detector(g):
    x = g.qdq(g.given(g.normal(1, 4, 5, 6)), *IN)
    y = g.qdq(g.Concat(x, g.qdq(g.conv(x, IN, 4, 4, 3, 3, pads=[1] * 4), *MID), axis=1), *OUT)
    y = g.qdq(g.BatchNormalization(y, g.spread(8), g.bias(8), g.bias(8), g.spread(8)), *IN)
    y = g.qdq(g.PRelu(g.qdq(g.conv(y, IN, 8, 8, 1, 1), *MID), g.normal(8, 1, 1)), *IN)
    wide = g.qdq(g.ConvTranspose(y, g.dq_weight(8, 32, 2, 2, axis=1), strides=[2, 2]), *IN)
    narrow = g.ConvTranspose(y, g.dq_weight(8, 1, 2, 2, axis=1), strides=[2, 2])
    y = g.Elu(g.Conv(y, g.normal(8, 1, 3, 3), group=8))
    return [g.Softmax(g.Mul(y, g.GlobalAveragePool(y)), axis=2), wide, narrow]


def softmax(g):
    return [g.q(g.Softmax(g.qdq(g.given(g.normal(3, 7)), *IN)), f32(1 / 256), i8(-128))]


def padded(g):
    x, weights, _ = encoders.texts(g, np.arange(5) < np.array([[5], [3]]))
    pairs = g.Mul(g.Unsqueeze(weights, np.array([1, 2])), g.Unsqueeze(weights, np.array([1, 3])))
    hidden = encoders.layer(g, x, g.Greater(pairs, f32(0)), attend=encoders.disentangled)
    return [encoders.first_token(g, hidden), encoders.static_attention(g, 1, 5, "codes")]


def outliers(g):
    x = g.normal(5, 70)
    x[::2, 9] = 500
    return [g.Relu(g.MatMul(g.given(x), g.dq_weight(70, 8, axis=1, unsigned=True)))]


def sequences_and_volumes(g):
    x = g.Tanh(g.given(g.normal(4, 2, 6)))
    y, _, memory = recurrent.layer(g, x, 6, 5, form="dynamic", after=[g.given(np.int32([4, 2]))])
    y = recurrent.joined(g, y)
    gated = [recurrent.layer(g, y, 10, 3, "GRU", direction="reverse", linear_before_reset=i)[0] for i in range(2)]
    stacked = [g.MatMul(rows, g.dq_weight(4, 6, 3, axis=2, unsigned=True)) for rows in (x, g.qdq(x, *IN))]
    volume = g.qdq(g.given(g.normal(1, 4, 3, 4, 3)), *IN)
    return [
        memory,
        *gated,
        *stacked,
        *(g.conv(volume, IN, 4, 4 // n, 2, 3, 2, group=n, pads=[1] * 6) for n in (1, 2, 4)),
    ]


def decoder(g):
    table, places = g.name(g.normal(20, 64)), g.given(np.array([[3, 19, 0]]))
    x, cos, sin = g.Gather(table, places), *(g.given(g.normal(3, 64)) for _ in range(2))
    first, second = g.Split(x, axis=-1, outputs=2)
    qkv = g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))
    inputs = [*(g.given(g.normal(1, 1, 2, 16)) for _ in "kv"), g.given(np.int32([4])), g.given(np.array(5, np.int32))]
    sizes = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "outputs": 3, "domain": MS}
    attended = g.GroupQueryAttention(qkv, "", "", *inputs, *decoders.rotary_tables(6, 8), **sizes)
    return [*attended, g.MatMul(qkv, g.Transpose(table))]


def cases():
    for build in padded, transformer, images, detector, softmax, outliers, decoder, sequences_and_volumes:
        g = Graph(build.__name__)
        yield build.__name__, g.feed, compare(g, build(g))


if __name__ == "__main__":
    folder = FIXTURES / str(_native.FORMAT)
    folder.mkdir(parents=True, exist_ok=True)
    for name, feed, result in cases():
        if not (folder / f"{name}.onnx").exists():  # What a release wrote is never written again.
            onnx.save(result.model, folder / f"{name}.onnx")
            np.savez_compressed(folder / f"{name}.npz", *result.truth, **feed)
