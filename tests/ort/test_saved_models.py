import subprocess
import sys

import numpy as np
import onnx
import pytest

import octavo
from octavo import _native
from support.checks import STEP, decibels, nodes_of, plain_session
from support.every_operator import FIXTURES

SAVED = sorted(FIXTURES.glob("*/*.onnx"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_format_still_opens(isa, path):
    """The expected values are those of the original graph in onnxruntime."""
    session, arrays = plain_session(str(path)), np.load(path.with_suffix(".npz"))
    for index, answer in enumerate(session.run(None, {x.name: arrays[x.name] for x in session.get_inputs()})):
        assert decibels(arrays[f"arr_{index}"], answer) > STEP


def test_the_fixtures_hold_every_operator_and_the_newest_format():
    used = {node.op_type for path in SAVED for node in nodes_of(onnx.load(path).graph) if node.domain == "ai.octavo"}
    assert used == set(_native.OPERATORS)
    assert (FIXTURES / str(_native.FORMAT)).is_dir()


def test_a_process_without_octavo_needs_only_the_library():
    script = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(sys.argv[1])
options.register_custom_ops_library(sys.argv[1])
session = onnxruntime.InferenceSession(sys.argv[2], options)
arrays = numpy.load(sys.argv[2].replace(".onnx", ".npz"))
print(len(session.run(None, {x.name: arrays[x.name] for x in session.get_inputs()})), "octavo" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script, octavo.library_path(), FIXTURES / "1/transformer.onnx"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.split() == ["1", "False"]


def test_a_later_format_is_refused():
    model = onnx.load(SAVED[0])
    next(a for node in model.graph.node for a in node.attribute if a.name == "format").i = _native.FORMAT + 1
    with pytest.raises(Exception, match=f"has format {_native.FORMAT + 1}, .* upgrade Octavo"):
        plain_session(model)


def test_weights_need_no_alignment(tmp_path):
    path = FIXTURES / "1/transformer.onnx"
    onnx.save(onnx.load(path), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=100)
    feed = {name: array for name, array in np.load(path.with_suffix(".npz")).items() if not name.startswith("arr_")}
    np.testing.assert_array_equal(*(plain_session(str(x)).run(None, feed)[0] for x in (path, tmp_path / "model.onnx")))
