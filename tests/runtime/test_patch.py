import os
import subprocess
import sys

import numpy as np
import onnxruntime as ort
import pytest

import octavo
from support.small_models import FEED, answer, assert_close, dynamic, mlp


@pytest.fixture
def original(tmp_path):
    return mlp(tmp_path / "float.onnx")


def lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "octavo.patch"]


def test_patch_rewrites_until_it_ends(original, caplog):
    model = dynamic(original)
    stock, ours = answer(model), octavo.InferenceSession(model).run(None, FEED)[0]
    assert not np.array_equal(stock, ours)
    with octavo.patch():
        with octavo.patch(strict=True):
            pass
        session = ort.InferenceSession(model)
        octavo.InferenceSession(model)
    assert session._model_path == str(model)
    np.testing.assert_array_equal(session.run(None, FEED)[0], ours)
    np.testing.assert_array_equal(answer(model), stock)
    (line,) = lines(caplog)
    assert f"{model}: rewritten" in line


def test_quantize_is_asked_for_and_leaves_no_files(original, caplog):
    with octavo.patch():
        plain = answer(original)
    with octavo.patch(quantize=True):
        assert_close(answer(original), plain)
    assert "the model is float" in lines(caplog)[0]
    assert "2 in Octavo's integers" in lines(caplog)[1]  # The layer that reads the raw input stays in float.
    assert list(original.parent.iterdir()) == [original]


def test_a_library_that_saves_a_model_gets_a_standard_one(original):
    model, options = dynamic(original), ort.SessionOptions()
    options.optimized_model_filepath = saved = str(original.with_name("saved.onnx"))
    with octavo.patch():
        ort.InferenceSession(model, options)
    assert_close(answer(saved), answer(original))


def test_fails_clearly_without_the_private_method(monkeypatch):
    monkeypatch.delattr(ort.InferenceSession, "_create_inference_session")
    with pytest.raises(RuntimeError, match="_create_inference_session"):
        octavo.patch()


PROGRAM = """
import multiprocessing, sys
assert "onnxruntime" not in sys.modules and sys.customized

def work(path):
    import {first}, onnxruntime
    global session
    session = onnxruntime.InferenceSession(path)

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work, args=sys.argv[1:])
    worker.start()
    worker.join()
    work(sys.argv[1])
    sys.exit(7)
"""


@pytest.mark.parametrize("first", ["onnxruntime", "octavo"])
def test_run_reaches_workers_and_keeps_the_users_startup(original, tmp_path, first, on_disk):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    (program := tmp_path / "program.py").write_text(PROGRAM.format(first=first))
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "octavo", "run", sys.executable, program, dynamic(original)],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("rewritten")) == (7, 2), done.stderr
    assert ["from the cache" in line for line in done.stderr.splitlines()] == [False, True]
