"""What onnxruntime reads, Octavo reads; and the quick look at a file agrees with onnx."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

import octavo
from octavo.cli import main
from octavo.errors import TooLargeError
from octavo.files import model_files, outline
from support.checks import options, plain_session
from support.small_models import FEED, WIDTH, mlp, rows, save


@pytest.fixture
def model(tmp_path):
    return onnx.load(mlp(tmp_path / "m.onnx"))


def both_ways(data, tmp_path):
    """Answers from a session and from a saved model, with weights in a second file."""
    (path := tmp_path / "unusual.onnx").write_bytes(data)
    session = octavo.InferenceSession(path)
    assert session.outcome.startswith("rewritten")
    octavo.optimize(path, tmp_path / "fast.onnx", external_data=True)
    return [each.run(None, FEED)[0] for each in (session, plain_session(str(tmp_path / "fast.onnx")))]


def assert_like_stock(data, tmp_path):
    truth = ort.InferenceSession(data, options()).run(None, FEED)[0]
    for result in both_ways(data, tmp_path):
        np.testing.assert_allclose(result, truth, atol=1e-5)  # The order of float sums.


def test_text_that_is_not_utf8(model, tmp_path, capfd):
    graph = model.graph
    model.doc_string = model.producer_name = graph.name = graph.node[0].name = graph.node[1].doc_string = "QQQQ"
    graph.node[0].output[0] = graph.node[1].input[0] = "QQQQ value"
    graph.initializer[1].name = graph.node[2].input[1] = "QQQQ weight"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "QQQQ"
    helper.set_model_props(model, {"QQQQ": "QQQQ"})
    assert_like_stock(model.SerializeToString().replace(b"QQQQ", "café".encode("latin-1")), tmp_path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize("places", [[1, 70, 4095], [[0, 1], [1, 6], [63, 63]]])
def test_sparse_constants(model, tmp_path, places, as_node):
    values = numpy_helper.from_array(np.float32([2, -3, 5]), model.graph.initializer.pop().name)
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(places)), [WIDTH, WIDTH])
    if as_node:
        model.graph.node.insert(0, helper.make_node("Constant", [], [values.name], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    assert_like_stock(model.SerializeToString(), tmp_path)


def test_a_classifier_that_gives_maps(model, tmp_path):
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    model.graph.node.append(
        helper.make_node("ZipMap", ["y"], ["z"], "zip", None, "ai.onnx.ml", classlabels_int64s=range(WIDTH))
    )
    scores = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model.graph.output[0].CopyFrom(helper.make_value_info("z", helper.make_sequence_type_proto(scores)))
    truth = ort.InferenceSession(model.SerializeToString()).run(None, FEED)[0]
    for result in both_ways(model.SerializeToString(), tmp_path):
        assert result == [pytest.approx(row, abs=1e-5) for row in truth]
    assert onnx.load(tmp_path / "fast.onnx").graph.output == model.graph.output
    assert len(octavo.explain(model, measure=True)) == 3


def test_external_data_in_a_constant_node_of_a_model_with_nothing_to_rewrite(tmp_path):
    bias = np.arange(WIDTH, dtype=np.float32)
    nodes = [
        helper.make_node("Constant", [], ["b"], value=numpy_helper.from_array(bias, "b")),
        helper.make_node("Add", ["x", "b"], ["y"]),
    ]
    (folder := tmp_path / "source").mkdir()
    path = save(folder / "m.onnx", nodes, [rows("x")], [rows("y")], {})
    settings = {"location": "w.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(onnx.load(path), path, save_as_external_data=True, **settings)
    assert (outline.data_locations(path), outline.constant_names(path)) == (["w.bin"], ["b"])
    octavo.optimize(path, tmp_path / "fast.onnx")
    np.testing.assert_array_equal(plain_session(str(tmp_path / "fast.onnx")).run(None, FEED)[0], FEED["x"] + bias)


def test_too_many_nodes_are_too_many_and_not_invalid(model, tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "MOST_NODES", 5)
    with pytest.raises(TooLargeError, match=r"m\.onnx is too large: it has more than 5 nodes"):
        octavo.optimize(tmp_path / "m.onnx", tmp_path / "fast.onnx")
    assert "too large" in octavo.InferenceSession(model).outcome


@pytest.mark.parametrize(
    "spoil",
    [
        lambda graph: setattr(graph.initializer[0], "data_type", 0),
        lambda graph: setattr(graph.initializer[0], "data_type", 99),
        lambda graph: graph.node[0].attribute[0].ClearField("type"),
    ],
)
def test_a_damaged_saved_model_gets_one_line(model, tmp_path, capsys, spoil):
    octavo.optimize(model, path := tmp_path / "fast.onnx")
    spoil((saved := onnx.load(path)).graph)
    onnx.save(saved, path)
    assert main(["explain", str(path), "--no-run"]) == 1
    assert "fast.onnx is not a valid ONNX model" in capsys.readouterr().err


def test_a_saved_model_may_not_read_outside_its_folder(model, tmp_path):
    (folder := tmp_path / "inner").mkdir()
    octavo.optimize(model, path := folder / "fast.onnx", external_data=True)
    (folder / "fast.onnx.data").rename(tmp_path / "elsewhere")
    with pytest.raises(octavo.ModelError, match=r"fast\.onnx\.data', which is missing"):
        octavo.InferenceSession(path, options())
    (folder / "fast.onnx.data").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(octavo.ModelError, match="outside its folder"):
        octavo.InferenceSession(path, options())


def test_listing_our_domain_does_not_make_a_model_optimized(model):
    model.opset_import.add(domain="ai.octavo", version=1)
    model.graph.node[0].name = "ai.octavo"
    assert octavo.InferenceSession(model).outcome.startswith("rewritten")


@pytest.mark.seeds(3)
def test_the_quick_look_takes_any_bytes(model, seed):
    random = np.random.default_rng(seed)
    for tensor in model.graph.initializer:
        tensor.raw_data = b""
    data = np.frombuffer(model.SerializeToString(), np.uint8)
    assert outline.constant_names(data.tobytes()) == [tensor.name for tensor in model.graph.initializer]
    for _ in range(100):
        damaged = np.where(random.random(data.size) < 0.02, random.integers(0, 256, data.size, np.uint8), data)
        cut = damaged[: random.integers(data.size + 1)].tobytes()
        assert not outline.read_outline(cut).is_ours
        assert outline.data_locations(cut) == []
        assert len(outline.constant_names(cut)) < 10
