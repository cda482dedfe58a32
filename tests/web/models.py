"""Models for the web tests, and the native answers that they are held to."""

import numpy as np

from support.checks import SUM, decibels, optimized, plain_session
from support.graphs import IN, MID, OUT, Graph


class SevenBitGraph(Graph):
    """Its weights are those of `reduce_range`, so that the relaxed binary is exact on any x86."""

    def weight(self, *shape, axis=None, unsigned=False, top=63):
        # Unsigned weights have zero points down to 100, and are packed less 128.
        return super().weight(*shape, axis=axis, unsigned=unsigned, top=35 if unsigned else top)

    def dq_weight(self, *shape, axis, unsigned=False):
        """Weight-only layers pad their 8-bit weights with larger values, so they get floats instead."""
        is_transposed_conv = len(shape) == 4
        return super().dq_weight(*shape, axis=axis) if is_transposed_conv else self.normal(*shape) / 3


def native(model, *feeds, strict=False):
    session = plain_session(optimized(model, strict)[0])
    return [session.run(None, feed) for feed in feeds]


def assert_agree(answers, truths, db=SUM):
    """SIMD128 has no FMA, so the last bit of a float may differ, and now and then a rounding to 8 bits with it."""
    for answer, truth in zip(answers, truths, strict=True):
        for got, expected in zip(answer, truth, strict=True):
            assert got.dtype == expected.dtype
            assert decibels(expected, got) >= db


def layer(g=None):
    """All ours. It takes `x`, [batch, 8]."""
    g = g or Graph("layer")
    return g.model(g.dynamic_linear(g.given(g.normal(3, 8), "x", batch=True), 8, 5)), g.feed


def mixed(g=None):
    """Ours, then onnxruntime's, then ours. It takes `x`, [batch, tokens, 64], with an even number of rows."""
    g = g or Graph("mixed")
    x = g.given(g.normal(2, 3, 64), "x", batch=True)
    g.inputs[-1].type.tensor_type.shape.dim[1].dim_param = "tokens"
    y = g.Reshape(g.Sin(g.dynamic_linear(x, 64, 300)), np.array([-1, 300]))
    return g.model(g.Reshape(g.dynamic_linear(y, 300, 71), np.array([2, -1])))


def mixed_feeds(rng, *sizes):
    return [{"x": rng.standard_normal((*size, 64), np.float32)} for size in sizes]


def convolutions(g=None):
    """Large enough to be cut into many tasks."""
    g = g or Graph("convolutions")
    x = g.qdq(g.conv(g.qdq(g.input(1, 5, 45, 47), *IN), IN, 72, 5, 3, 3, pads=[1] * 4), *MID)
    y = g.qdq(g.conv(x, MID, 72, 1, 3, 3, pads=[1] * 4, group=72), *OUT)
    y = g.qdq(g.Add(g.qdq(g.conv(y, OUT, 72, 72, 1, 1), *MID), x), *IN)
    return g.model(g.qdq(g.conv(y, IN, 19, 72, 3, 3, strides=[2, 2]), *OUT)), g.feed
