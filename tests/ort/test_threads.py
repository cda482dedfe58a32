"""Large operators of awkward shapes use onnxruntime's pool, and their bits do not depend on it."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import octavo
from support.checks import STEP, SUM, compare, options, plain_session
from support.graphs import IN, OUT, Graph
from support.versions import need_onnxruntime

pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="nothing is cut for one core")


def image(g, *shape):
    return g.qdq(g.given(g.normal(*shape)), *IN)


def depthwise(g, channels, size):
    y = g.conv(image(g, 1, channels, 14, 14), IN, channels, 1, size, size, group=channels, pads=[size // 2] * 4)
    return g.qdq(y, *OUT)


def pooled(g, kind, *shape, **attributes):
    """After a convolution, which takes the image into Octavo's layout."""
    x = g.qdq(g.conv(image(g, 1, 4, *shape[1:]), IN, shape[0], 4, 1, 1), *OUT)
    return g.qdq(g.node(kind, x, **attributes), *OUT)


def convolved(g, height):
    return g.qdq(g.conv(image(g, 1, 4, height, 90), IN, 24, 4, 1, 1), *OUT)


def cropped(g):
    return g.qdq(g.Slice(convolved(g, 150), np.array([7]), np.array([-2]), np.array([2])), *IN)


def stacked(g):
    return g.qdq(g.Concat(convolved(g, 3), convolved(g, 100), convolved(g, 41), axis=2), *IN)


def masked_linear(g):
    y = g.MatMul(image(g, 4, 64, 96), g.dq_weight(96, 200, axis=1))
    return g.Mul(g.Add(y, g.given(g.normal(4, 64, 1))), g.given(g.normal(4, 64, 1)))


def wide_depthwise_transposed(g):
    weight = g.dq_weight(24, 1, 16, 16, axis=0)
    return g.qdq(g.ConvTranspose(image(g, 1, 24, 9, 9), weight, strides=[8, 8], group=24, pads=[4] * 4), *OUT)


def one_key_head(g):
    need_onnxruntime(23, "lacks Attention")
    return g.Attention(*(g.given(g.normal(1, *shape, 128)) for shape in [(4, 1), (1, 2048), (1, 2048)]))


CASES = {
    "global pool": ("AveragePool", lambda g: pooled(g, "GlobalAveragePool", 96, 92, 120), STEP),
    "pool of one line": ("MaxPool", lambda g: pooled(g, "MaxPool", 64, 2, 6000, kernel_shape=[2, 3]), STEP),
    "small image, wide window": ("DepthwiseConv", lambda g: depthwise(g, 384, 7), STEP),
    "a slice that is one run": ("Slice", cropped, STEP),
    "parts that are one run each": ("Concat", stacked, STEP),
    "an operand for each row": ("Linear", masked_linear, SUM),
    "depthwise and transposed": ("Interleave", wide_depthwise_transposed, STEP),
    "one query and one key head": ("Attention", one_key_head, SUM),
}


def profiled(model, folder):
    made = octavo.register(options(threads=2))
    made.enable_profiling, made.profile_file_prefix = True, str(folder / "profile")
    return ort.InferenceSession(model.SerializeToString(), made)


def last_run_used_the_pool(session, operator):
    events = [event.get("args", {}) for event in json.loads(Path(session.end_profiling()).read_text())]
    *_, last = (event for event in events if event.get("op_name") == operator and "thread_scheduling_stats" in event)
    return bool(last["thread_scheduling_stats"]["main_thread"]["block_size"])


@pytest.mark.parametrize("name", CASES)
def test_the_work_is_shared(name, tmp_path):
    (operator, build, least), g = CASES[name], Graph(name)
    result = compare(g, build(g), opset=23 if operator == "Attention" else 17)
    assert result.db > least
    session = profiled(result.model, tmp_path)
    np.testing.assert_array_equal(session.run(None, g.feed)[0], result.answer[0])
    assert last_run_used_the_pool(session, operator)
    np.testing.assert_array_equal(plain_session(result.model, threads=5).run(None, g.feed)[0], result.answer[0])
