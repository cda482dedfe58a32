"""The blocks of detectors and mobile networks, whose nodes are fused across one another."""

import numpy as np

from differential.builder import ints, require
from differential.layers import weights
from differential.layers.elementwise import activation
from differential.layers.images import batch_norm, conv, pool, resize, spatial_axes


def unit(g, x, outputs, kernel=1):
    axes = spatial_axes(g, x)
    y = conv(g, x, outputs, {"kernel_shape": [kernel] * axes, "pads": [kernel // 2] * 2 * axes})
    return activation(g, y) if g.chance(0.7) else y


def split(g, x, *sizes):
    if g.opset < 13:
        return g.Split(x, split=sizes, axis=1, outputs=len(sizes))
    return g.Split(x, ints(*sizes), axis=1, outputs=len(sizes))


def cross_stage(g, x):
    width = g.pick(16, 16, 5)
    a, b = split(g, g.expose(unit(g, x, 16 + width)), 16, width)
    more = g.Add(g.maybe_rounded(b, 0.5), unit(g, b, width, g.pick(1, 3)))
    return unit(g, g.expose(g.Concat(*g.shuffled(a, b, more), axis=1)), g.pick(3, 16))


def pyramid(g, x):
    axes, parts = spatial_axes(g, x), [unit(g, x, 8)]
    for _ in range(g.pick(1, 2)):
        parts.append(g.expose(g.MaxPool(parts[-1], kernel_shape=[3] * axes, pads=[1] * 2 * axes)))
    y = g.Concat(*parts, axis=1)
    return unit(g, g.pick(pool, resize)(g, y) if g.chance(0.4) else y, 4)


def pre_activation(g, x):
    y = g.maybe_rounded(g.Concat(g.maybe_rounded(x), g.maybe_rounded(unit(g, x, 6)), axis=1))
    return unit(g, activation(g, g.maybe_rounded(batch_norm(g, g.expose(y)), 0.3)), 16, g.pick(1, 1, 3))


def mobile(g, x):
    """Float layers after a quantized one, with slopes or a gate."""
    axes, width = spatial_axes(g, x), g.pick(8, 24, 40)
    y, kernel = unit(g, x, width), g.pick(1, 3, 5)
    groups = g.pick(width, width, 1, width // 8)
    weight = g.pick(weights.float_weight, weights.weight_only)(g, (width, width // groups, *[kernel] * axes), 0)
    y = g.Conv(y, weight, g.normal(width), group=groups, pads=[kernel // 2] * 2 * axes, strides=[g.pick(1, 2)] * axes)
    y = g.Add(g.Mul(g.mark(y, promised=False, rounded=True), 0.7), 0.2)
    if g.chance(0.5):
        return g.PRelu(g.maybe_rounded(y, 0.3), g.normal(width, *[1] * axes))
    return activation(g, g.Mul(*g.shuffled(y, g.HardSigmoid(unit(g, g.GlobalAveragePool(y), width)))))


def padded(g, x):
    """TensorFlow's "same" padding, or a causal one."""
    require(g.opset >= 11)
    axes, kernel = spatial_axes(g, x), g.pick(2, 3, 5)
    pads = np.zeros((2, 2 + axes), np.int64)
    pads[:, 2:] = np.reshape(g.pick((0, 1), (0, 1), (kernel - 1, 0), (1, 1), (-1, 2), (kernel, 1)), (2, 1))
    pads[1, 1] = g.chance(0.1)
    fill = g.rarely(0.0, 0.0, 0.5, otherwise="")
    y = g.expose(g.Pad(g.maybe_rounded(x, 0.5), pads.reshape(-1), fill, mode=g.rarely("edge")))
    return conv(g, y, attributes={"kernel_shape": [kernel] * axes, "strides": [g.pick(1, 2)] * axes})


def tokens_and_back(g, x):
    """As in vision transformers that have convolutions between their layers."""
    require(spatial_axes(g, x) == 2)
    y = g.expose(unit(g, x, 16))
    tokens = g.Transpose(g.expose(g.maybe_rounded(g.Reshape(y, ints(0, 16, -1)), 0.2)), perm=[0, 2, 1])
    tokens = activation(g, tokens) if g.chance(0.5) else tokens
    rows = g.expose(g.Transpose(g.maybe_rounded(tokens, 0.2), perm=[0, 2, 1]), 0.1)
    z = g.expose(g.Reshape(g.maybe_rounded(rows, 0.2), g.pick(g.Shape(y), ints(0, 0, -1, 1), ints(0, 8, 2, -1))))
    return unit(g, g.pick(pool, resize, activation)(g, z) if g.chance(0.5) else z, 4, g.pick(1, 3))


def detector_head(g, x):
    require(g.opset >= 13)
    maps = [g.Concat(unit(g, x, 8), unit(g, x, 3), axis=1) for _ in range(g.pick(1, 2))]
    rows = [g.maybe_rounded(g.Reshape(g.maybe_rounded(y, 0.3), ints(0, 11, -1)), 0.2) for y in maps]
    boxes, scores = split(g, g.expose(g.Concat(*rows, axis=2)), *g.pick((8, 3), (8, 3), (4, 7)))
    bins = g.Transpose(g.Reshape(boxes, ints(0, 2, g.shape(boxes)[1] // 2, -1)), perm=[0, 2, 1, 3])
    bins = g.Softmax(g.maybe_rounded(bins, 0.5), axis=g.pick(1, 1, 2, -1))
    g.expose(g.Sigmoid(scores), 1)
    return unit(g, bins, 1) if g.chance(0.7) else g.Transpose(bins, perm=[0, 2, 1, 3])
