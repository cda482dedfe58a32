"""A fault in the rewriter costs speed, and never the session."""

import numpy as np
import onnxruntime as ort
import pytest

import octavo
import octavo.optimizer  # Now, so that nothing binds the broken rewriter for good.
from octavo.rewrite import pipeline
from support.small_models import FEED, answer, dynamic, mlp


def raising(model, *settings, **more):
    raise KeyError("a broken rule")


def spoiling(model, *settings, **more):
    model.graph[0].op_type = "NoSuchOperator"
    return True


@pytest.fixture(params=[(raising, "KeyError: 'a broken rule'"), (spoiling, "NoSuchOperator")])
def cause(request, monkeypatch):
    monkeypatch.setattr(pipeline, "rewrite", request.param[0])
    return request.param[1]


@pytest.fixture
def model(tmp_path):
    return dynamic(mlp(tmp_path / "float.onnx"))


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_session_opens_the_original(model, cause, as_bytes):
    for _ in range(2):
        with pytest.warns(octavo.RewriteWarning, match=cause) as caught:
            session = octavo.InferenceSession(model.read_bytes() if as_bytes else model)
        assert [warning.filename for warning in caught] == [__file__]
        assert session.outcome.startswith("left alone")
        assert cause in session.outcome
        np.testing.assert_array_equal(session.run(None, FEED)[0], answer(model))


def test_so_does_a_patched_one(model, cause):
    with octavo.patch(), pytest.warns(octavo.RewriteWarning, match=cause):
        session = ort.InferenceSession(model)
    np.testing.assert_array_equal(session.run(None, FEED)[0], answer(model))


def test_in_the_tests_it_is_an_error(model, cause):
    with pytest.raises(octavo.RewriteWarning):
        octavo.InferenceSession(model)


def test_optimize_fails_and_writes_nothing(model, cause):
    before = set(model.parent.iterdir())
    with pytest.raises(octavo.ModelError, match=cause) as caught:
        octavo.optimize(model, model.with_name("fast.onnx"))
    assert "unfinished" not in str(caught.value)
    assert set(model.parent.iterdir()) == before


def test_a_bug_while_making_a_plan_is_a_model_error(model, tmp_path, monkeypatch):
    monkeypatch.setattr("octavo.web.export.make_plan", raising)
    with pytest.raises(octavo.ModelError, match=r"Octavo failed to rewrite .*a broken rule"):
        octavo.optimize(model, tmp_path / "m.octavo", target="web")
