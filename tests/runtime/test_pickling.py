"""A copy of a session answers as the original does, or there is no copy."""

import os
import pickle

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper

import octavo
from support.small_models import FEED, WIDTH, matrices, mlp, rows, save

pytestmark = pytest.mark.filterwarnings("ignore:Specified provider")
GPU_FIRST = ["CUDAExecutionProvider", "CPUExecutionProvider"]


def write(folder, form, factor=1):
    """The path to open, and the file that holds the weights."""
    path = mlp(folder / "m.onnx", weights={name: factor * x for name, x in matrices(3).items()})
    if form == "external":
        (data := folder / "w.bin").unlink(missing_ok=True)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=data.name)
        return path, data
    if form.startswith("saved"):
        octavo.optimize(path, path := folder / "fast.onnx", external_data=form == "saved external")
        return path, folder / ("fast.onnx.data" if form == "saved external" else path.name)
    if form == "ort":
        options = ort.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(folder / "m.ort"), 3
        ort.InferenceSession(path, options)
        path = folder / "m.ort"
    return path, path


every_form = pytest.mark.parametrize("form", ["plain", "external", "saved", "saved external", "ort"])


@every_form
@pytest.mark.parametrize("providers", [None, GPU_FIRST])
def test_replaced_weights_are_refused_on_both_sides(tmp_path, form, providers):
    (other := tmp_path / "other").mkdir()
    (path, weights), (_, new) = write(tmp_path, form), write(other, form, -1)
    early, late = (octavo.InferenceSession(path, providers=providers) for _ in range(2))
    pickled = pickle.dumps(early)
    new.replace(weights)
    with pytest.raises(ValueError, match=f"{weights.name} has changed"):
        pickle.dumps(late)
    with pytest.raises(ValueError, match=f"{weights.name} is not the file"):
        pickle.loads(pickled)


@every_form
def test_a_copy_of_the_file_will_do(tmp_path, form):
    path, weights = write(tmp_path, form)
    pickled = pickle.dumps(session := octavo.InferenceSession(path))
    (copy := tmp_path / "copy").write_bytes(weights.read_bytes())
    os.utime(copy, (1, 1))
    copy.replace(weights)
    np.testing.assert_array_equal(pickle.loads(pickled).run(None, FEED), session.run(None, FEED))


@pytest.mark.parametrize(("form", "providers"), [("plain", GPU_FIRST), ("ort", None), ("saved", None)])
def test_supplied_weights_are_refused(tmp_path, form, providers):
    path, _ = write(tmp_path, form)
    tensor = onnx.load(tmp_path / ("m.onnx" if form == "ort" else path.name)).graph.initializer[0]
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(-onnx.numpy_helper.to_array(tensor))
    options.add_initializer(tensor.name, value)
    session = octavo.InferenceSession(path, options, providers)
    with pytest.raises(TypeError, match="supply initializers"):
        pickle.dumps(session)


def test_entries_that_change_answers_are_kept(tmp_path):
    gelu = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("Div", ["h", "root"], ["a"]),
        helper.make_node("Erf", ["a"], ["b"]),
        helper.make_node("Add", ["b", "one"], ["c"]),
        helper.make_node("Mul", ["h", "c"], ["d"]),
        helper.make_node("Mul", ["d", "half"], ["y"]),
    ]
    constants = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    constants = {name: np.asarray(x) for name, x in constants.items()} | {"w": np.eye(WIDTH, dtype=np.float32)}
    path, options = save(tmp_path / "m.onnx", gelu, [rows("x")], [rows("y")], constants), ort.SessionOptions()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    session = octavo.InferenceSession(path, options, GPU_FIRST)
    result = session.run(None, FEED)
    assert not np.array_equal(result, octavo.InferenceSession(path, providers=GPU_FIRST).run(None, FEED))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(session)).run(None, FEED), result)
