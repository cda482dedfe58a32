import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import octavo
from support.checks import optimized, plain_session
from support.graphs import IN, OUT, Graph


@pytest.fixture(scope="module")
def encoder():
    g = Graph()
    x = g.free(g.normal(1, 9, 64), 1)
    heads = g.Transpose(
        g.Reshape(g.dynamic_linear(g.LayerNormalization(x, g.spread(64)), 64, 64), np.array([0, 0, 4, 16])),
        perm=[0, 2, 1, 3],
    )
    context = g.MatMul(g.Softmax(g.MatMul(heads, g.Transpose(heads, perm=[0, 1, 3, 2]))), heads)
    y = g.dynamic_linear(g.Reshape(g.Transpose(context, perm=[0, 2, 1, 3]), np.array([0, 0, 64])), 64, 256)
    y = g.qdq(g.conv(g.qdq(g.Transpose(y, perm=[0, 2, 1]), *IN), IN, 32, 256, 3, pads=[1, 1]), *OUT)
    return optimized(g.model(y))[0], lambda tokens: {
        x: np.random.default_rng(tokens).standard_normal((1, tokens, 64), np.float32)
    }


def test_eight_threads_run_one_session(encoder):
    model, feed = encoder
    lengths = [1, 7, 64, 300, 650] * 16
    alone, shared = plain_session(model), plain_session(model, threads=3)
    expected = {tokens: alone.run(None, feed(tokens))[0] for tokens in set(lengths)}
    with ThreadPoolExecutor(8) as pool:
        for tokens, answer in zip(lengths, pool.map(lambda n: shared.run(None, feed(n))[0], lengths), strict=True):
            np.testing.assert_array_equal(answer, expected[tokens])


_WARM_UP_AND_DROP = """
import numpy as np
from octavo import _native, kernels
rng = np.random.default_rng(0)
layer = kernels.Linear(np.ones((64, 64), np.uint8), 1.0, zero_point=3)
conv = kernels.Conv(np.ones((8, 64, 3), np.int8), 1.0)
for tokens in 300, *rng.integers(3, 301, 100):
    x = layer(rng.standard_normal((1, 1, tokens, 64), np.float32))
    conv(kernels.attention(x, x, x)[0])
    print(*_native.scratch_usage())
del layer, conv
print(*_native.scratch_usage())
"""


def test_warm_operators_allocate_nothing_and_the_pool_goes_with_them():
    """In a new process, since all of a process's operators share the pool."""
    warm, *later, last = subprocess.check_output([sys.executable, "-c", _WARM_UP_AND_DROP], text=True).splitlines()
    assert set(later) == {warm}
    assert last == "0 0" != warm


def resident_megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


sanitized = pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer holds on to freed memory")


@sanitized
def test_memory_is_flat_over_changing_lengths(encoder):
    model, feed = encoder
    session, feeds = plain_session(model), [feed(tokens) for tokens in range(1, 26)]
    for index in range(10_000 + 500):
        if index == 500:
            warm = resident_megabytes()
        session.run(None, feeds[index * 7 % len(feeds)])
    assert resident_megabytes() < warm + 0.5  # A leak of 64 bytes a run would exceed this.


_OPEN_RUN_AND_DROP = """
import sys, numpy, onnxruntime, psutil, octavo
def megabytes(): print(psutil.Process().memory_info().rss / 1e6)
session = onnxruntime.InferenceSession(sys.argv[1], octavo.register(onnxruntime.SessionOptions()))
rows = numpy.ones((12000, 4096), numpy.float32)
megabytes()
session.run(None, {session.get_inputs()[0].name: rows})
megabytes()
del session
megabytes()
"""


@sanitized
def test_memory_returns_with_the_session(tmp_path):
    """In a new process, since this one would reuse what other tests have freed."""
    g = Graph()
    octavo.optimize(g.model(g.dynamic_linear(g.free(g.normal(1, 4096), 0), 4096, 1)), tmp_path / "fast.onnx")
    printed = subprocess.check_output([sys.executable, "-c", _OPEN_RUN_AND_DROP, tmp_path / "fast.onnx"])
    before, running, after = map(float, printed.split())
    assert running > before + 45  # The codes of the rows are 49 MB.
    assert after < before + 5
