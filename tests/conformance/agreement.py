"""Holds a session of Octavo's to the graph as written."""

import numpy as np
import onnx
from numpy import float32 as f32
from numpy import uint8 as u8
from onnx import helper

import octavo
from support.checks import as_written, options
from support.graphs import Grid

GRID = Grid(f32(0.05), u8(128))


def ints(*values):
    return np.array(values, np.int64)


def dequantized_input(g, *shape, free=()):
    """So that no rounding comes before the nodes under test."""
    return g.dq(g.free(g.rng.integers(0, 256, shape, u8), *free), *GRID)


def model_of(g, outputs, opset=17, dtype=onnx.TensorProto.FLOAT):
    """Its outputs have no shape. A product beside them makes sure that the model is rewritten."""
    bait = g.MatMul(g.given(g.normal(1, 32)), g.normal(32, 32))
    model = g.model(bait, opset)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    model.graph.output.extend(helper.make_tensor_value_info(name, dtype, None) for name in outputs)
    return model


def assert_agrees(model, feed, tolerance=1e-5):
    """`tolerance` is a share of an output's largest value. By default it allows for the order of float sums."""
    session = octavo.InferenceSession(model, options(), strict=True, enable_fallback=0)
    assert session.outcome.startswith("rewritten")
    for truth, answer in zip(as_written(model, feed), session.run(None, feed), strict=True):
        assert (answer.dtype, answer.shape) == (truth.dtype, truth.shape)
        if truth.dtype.kind == "f":
            np.testing.assert_allclose(answer, truth, rtol=0, atol=tolerance * np.abs(truth).max(initial=0))
        else:
            np.testing.assert_array_equal(answer, truth)
