"""The session does what onnxruntime's does."""

import json
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

import octavo
from support.small_models import FEED, WIDTH, answer, assert_close, dynamic, matrices, mlp, rows, save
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


def test_a_saved_graph_does_not_need_the_cache(model, cache_folder):
    options = ort.SessionOptions()
    options.optimized_model_filepath = saved = str(model.with_name("saved.onnx"))
    expected = octavo.InferenceSession(model, options).run(None, FEED)[0]
    shutil.rmtree(cache_folder, ignore_errors=True)
    np.testing.assert_array_equal(octavo.InferenceSession(saved).run(None, FEED)[0], expected)


def test_the_options_of_another_session(model):
    options = ort.SessionOptions()
    for _ in range(3):
        session = octavo.InferenceSession(model, options, enable_fallback=0)
        assert session.outcome.startswith("rewritten")
        options = session.get_session_options()
    octavo.optimize(model, saved := model.with_name("saved.onnx"))
    plain = ort.InferenceSession(saved, octavo.register(octavo.register(options)))
    np.testing.assert_array_equal(plain.run(None, FEED), session.run(None, FEED))


@pytest.mark.parametrize("warm", [False, True])
def test_the_options_replace_a_constant_node(tmp_path, warm):
    nodes = [
        helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(matrices(1)["w0"])),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    model, options = save(tmp_path / "m.onnx", nodes, [rows("x")], [rows("y")], {}), ort.SessionOptions()
    identity = ort.OrtValue.ortvalue_from_numpy(np.eye(WIDTH, dtype=np.float32))
    options.add_initializer("w", identity)
    if warm:
        assert octavo.InferenceSession(model).outcome.startswith("rewritten")
    np.testing.assert_array_equal(octavo.InferenceSession(model, options).run(None, FEED)[0], FEED["x"])


@pytest.fixture
def twins(tmp_path):
    """One graph in two folders, with other weights in each."""
    paths = []
    for name, factor in ("here", 1), ("there", -1):
        (folder := tmp_path / name).mkdir()
        path = mlp(folder / "m.onnx", weights={key: factor * x for key, x in matrices(3).items()})
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin")
        paths.append(path)
    return paths


@pytest.mark.parametrize("folder", ["here", "there"])
def test_the_options_name_a_folder_of_weights(twins, tmp_path, folder):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path / folder))
    octavo.InferenceSession(twins[0])
    session = octavo.InferenceSession(twins[0], options)
    assert session.outcome.startswith("rewritten") == (folder == "here")
    truth = ort.InferenceSession(twins[0], options).run(None, FEED)[0]
    np.testing.assert_allclose(session.run(None, FEED)[0], truth, atol=1e-5)  # The order of float sums.


@pytest.mark.parametrize("warm", [False, True])
def test_the_options_hold_a_file_of_weights(twins, model, warm):
    options, data = ort.SessionOptions(), twins[1].with_name("w.bin").read_bytes()
    if not hasattr(options, "add_external_initializers_from_files_in_memory"):
        pytest.skip("this onnxruntime cannot take a file from memory")
    options.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])
    if warm:
        octavo.InferenceSession(twins[0])
    np.testing.assert_array_equal(octavo.InferenceSession(twins[0], options).run(None, FEED)[0], answer(twins[1]))
    assert octavo.InferenceSession(model, options).outcome.startswith("rewritten")  # It does not read that file.


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_sizes_stay_where_shape_inference_reads_them(tmp_path, dtype):
    parts = [f"part{i}" for i in range(1024)]
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["wide"]),
        helper.make_node("Split", ["wide", "sizes"], parts, axis=1)
        if dtype == np.int64
        else helper.make_node("SplitToSequence", ["wide", "sizes"], ["parts"], axis=1),
        helper.make_node("Concat", parts[:WIDTH], ["y"], axis=1)
        if dtype == np.int64
        else helper.make_node("ConcatFromSequence", ["parts"], ["y"], axis=1),
    ]
    constants = {"w": np.eye(WIDTH, len(parts), dtype=np.float32), "sizes": np.ones(len(parts), dtype)}
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    session = octavo.InferenceSession(model := save(tmp_path / "m.onnx", nodes, [rows("x")], [y], constants))
    np.testing.assert_array_equal(session.run(None, FEED)[0][:, :WIDTH], FEED["x"])
    octavo.optimize(model, tmp_path / "fast.onnx", external_data=True)


def test_a_model_from_a_pipe(model):
    os.mkfifo(pipe := model.with_name("pipe"))
    threading.Thread(target=pipe.write_bytes, args=[model.read_bytes()], daemon=True).start()
    assert octavo.InferenceSession(pipe).outcome.startswith("rewritten")


def test_bad_models_raise_and_print_nothing(tmp_path, capsys):
    with pytest.raises(FileNotFoundError, match="absent"):
        octavo.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(octavo.ModelError, match="not an ONNX model"):
        octavo.InferenceSession(b"plain text")
    with pytest.raises(TypeError, match="not int"):
        octavo.InferenceSession(3)
    assert not capsys.readouterr().out
