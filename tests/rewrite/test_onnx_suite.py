"""ONNX's own node tests pass through Octavo wherever they pass in onnxruntime.

Their inputs are all fed, which would leave the rewriter little to do. So each also runs with every input but the first
made constant.
"""

import warnings

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import octavo
from support.checks import options

SHARDS = 8


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def matches(answer, expected, case):
    if isinstance(expected, list):
        return len(answer) == len(expected) and all(matches(a, b, case) for a, b in zip(answer, expected, strict=True))
    if expected is None or answer.shape != np.shape(expected) or answer.dtype.kind in "OU":
        return np.array_equal(answer, expected)
    return np.allclose(answer.astype(float), np.asarray(expected, float), case.rtol, case.atol, equal_nan=True)


def variants(case):
    feed = dict(zip([x.name for x in case.model.graph.input], case.data_sets[0][0], strict=True))
    feed = {name: np.asarray(value) if isinstance(value, np.generic) else value for name, value in feed.items()}
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    yield model.SerializeToString(), feed
    if len(feed) > 1 and all(isinstance(value, np.ndarray) for value in feed.values()):
        first, *rest = feed
        model.graph.initializer.extend(numpy_helper.from_array(feed[name], name) for name in rest)
        model.ir_version = max(model.ir_version, 4)
        del model.graph.input[1:]
        yield model.SerializeToString(), {first: feed[first]}


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(cases, shard):
    compared, failed = 0, []
    for case in cases[shard::SHARDS]:
        expected = list(case.data_sets[0][1])
        for model, feed in variants(case):
            try:
                if not matches(
                    ort.InferenceSession(model, options(), enable_fallback=0).run(None, feed), expected, case
                ):
                    continue
            except Exception:
                continue
            compared += 1
            try:
                assert matches(
                    octavo.InferenceSession(model, options(), strict=True, enable_fallback=0).run(None, feed),
                    expected,
                    case,
                )
            except Exception as error:
                failed.append(f"{case.name} with {len(feed)} fed: {error!r:.200}")
    assert not failed, "\n".join(failed)
    assert compared > 100
