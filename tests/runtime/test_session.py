"""The session does what onnxruntime's does."""

import gc
import json
import pickle
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import octavo
from support.small_models import FEED, WIDTH, answer, assert_close, dynamic, mlp
from support.versions import need_onnxruntime

CPU = ["CPUExecutionProvider"]


@pytest.fixture
def model(tmp_path):
    return dynamic(mlp(tmp_path / "float.onnx"))


def profiling(folder):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    return options


def kernels(session):
    session.run(None, FEED)
    events = json.loads(Path(session.end_profiling()).read_text())
    timed = [event for event in events if event["name"].endswith("_kernel_time")]
    return {event["name"].removesuffix("_kernel_time"): event["args"]["op_name"] for event in timed}


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes, onnx.load])
def test_takes_every_form_of_model_and_pickles(model, form):
    session = octavo.InferenceSession(form(model))
    result = session.run(None, FEED)[0]
    assert session.outcome.startswith("rewritten")
    assert_close(result, answer(model.with_name("float.onnx")))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(session)).run(None, FEED)[0], result)


def test_pickle_keeps_settings_and_finds_a_relative_path(model, monkeypatch):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 2, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    monkeypatch.chdir(model.parent)
    session = octavo.InferenceSession(model.name, options, CPU, strict=True)
    monkeypatch.chdir(model.parent.parent)
    copy = pickle.loads(pickle.dumps(session))
    kept = copy.get_session_options()
    assert (kept.intra_op_num_threads, kept.graph_optimization_level) == (2, options.graph_optimization_level)
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert copy.get_providers() == CPU
    np.testing.assert_array_equal(copy.run(None, FEED)[0], session.run(None, FEED)[0])


def test_profile_keeps_node_names_and_is_one_file(model):
    ran = kernels(octavo.InferenceSession(model, profiling(model.parent)))
    products = {node.name for node in onnx.load(model).graph.node if node.op_type == "MatMulInteger"}
    assert {name for name, operator in ran.items() if operator == "Linear"} == products
    assert len(list(model.parent.glob("profile*"))) == 1


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(
    ("first", "rewritten"),
    [("CUDAExecutionProvider", False), (("CUDAExecutionProvider", {}), False), ("AzureExecutionProvider", True)],
)
def test_a_gpu_provider_gets_the_original(model, first, rewritten):
    session = octavo.InferenceSession(model, profiling(model.parent), [first, *CPU])
    assert ("Linear" in kernels(session).values()) == rewritten
    session.set_providers(CPU)
    assert "Linear" in kernels(session).values()
    session.set_providers([first, *CPU])
    assert ("Linear" in kernels(session).values()) == rewritten


def test_metadata_and_signature_match_stock(model):
    proto = onnx.load(model)
    onnx.helper.set_model_props(proto, {"author": "someone"})
    onnx.save(proto, model)

    def facts(session):
        meta, values = session.get_modelmeta(), [*session.get_inputs(), *session.get_outputs()]
        signature = [(value.name, value.type, value.shape) for value in values]
        return meta.custom_metadata_map, meta.producer_name, meta.graph_name, signature, session._model_path

    assert facts(octavo.InferenceSession(model)) == facts(ort.InferenceSession(model))


def test_io_binding_and_run_async(model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session = octavo.InferenceSession(model, options)
    expected, binding = session.run(None, FEED)[0], session.io_binding()
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], expected)

    done, results = threading.Event(), []
    session.run_async(None, FEED, lambda outputs, *_: (results.append(outputs[0].copy()), done.set()), None)
    assert done.wait(60)
    np.testing.assert_array_equal(results[0], expected)


def test_options_can_be_reused(model):
    options = ort.SessionOptions()
    assert all(octavo.InferenceSession(model, options).outcome.startswith("rewritten") for _ in range(2))


@pytest.mark.parametrize("external", [False, True])
def test_initializers_from_the_options_are_used(model, external):
    options = ort.SessionOptions()
    weight = ort.OrtValue.ortvalue_from_numpy(np.full((WIDTH, WIDTH), 200, np.uint8))
    if external:
        onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights")
        options.add_external_initializers(["w2_quantized"], [weight])
    else:
        options.add_initializer("w2_quantized", weight)
    expected = ort.InferenceSession(model, options).run(None, FEED)[0]
    session = octavo.InferenceSession(model, options)
    np.testing.assert_array_equal(session.run(None, FEED)[0], expected)
    with pytest.raises(TypeError, match="supply initializers"):
        pickle.dumps(session)


def test_bytes_whose_weights_only_the_options_can_find(model):
    need_onnxruntime(21, "lacks this option")
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(model.parent))
    session = octavo.InferenceSession(model.read_bytes(), options)
    np.testing.assert_array_equal(session.run(None, FEED)[0], answer(model))


@pytest.mark.parametrize("form", [Path, Path.read_bytes])
def test_ort_format_is_left_alone(model, form):
    options, saved = ort.SessionOptions(), model.with_suffix(".ort")
    options.optimized_model_filepath = str(saved)
    ort.InferenceSession(model, options)
    np.testing.assert_array_equal(octavo.InferenceSession(form(saved)).run(None, FEED)[0], answer(saved))


def test_temporary_files_go_and_a_saved_graph_does_not_need_them(model, monkeypatch):
    (scratch := model.parent / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    options = ort.SessionOptions()
    options.optimized_model_filepath = saved = str(model.with_name("saved.onnx"))
    expected = octavo.InferenceSession(model, options).run(None, FEED)[0]
    gc.collect()
    assert not list(scratch.iterdir())
    np.testing.assert_array_equal(octavo.InferenceSession(saved).run(None, FEED)[0], expected)


def test_bad_models_raise_and_print_nothing(tmp_path, capsys):
    with pytest.raises(FileNotFoundError, match="absent"):
        octavo.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(octavo.ModelError, match="not an ONNX model"):
        octavo.InferenceSession(b"plain text")
    with pytest.raises(TypeError, match="not int"):
        octavo.InferenceSession(3)
    assert not capsys.readouterr().out


def test_import_leaves_the_heavy_packages_out():
    code = "import sys, octavo; assert not {'onnx', 'onnx_ir', 'rich', 'psutil'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
