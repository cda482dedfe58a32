"""Models that onnxruntime opens although exporters seldom write them, and models that are not valid."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import octavo
from octavo.quantizer import TargetError, quantize, writer
from octavo.quantizer.fidelity import Fidelity
from octavo.quantizer.planning import Plan
from octavo.quantizer.search import layers_to_keep
from support.float_models import EIGHT_BITS, build, dense, normal, snr

SIGNATURE, FEED = "(float[n,64] x) => (float[n,64] y)", {"x": normal(32, 64)}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "q.onnx"


def ending_in(last, opset=17):
    body = f"t = Tanh(x)  h = MatMul(t, a)  p = MatMul(h, b)  {last}"
    return build(SIGNATURE, body, opset, a=normal(64, 64) / 8, b=normal(64, 64, seed=1) / 8)


def calling(function_body, opset, function_opset):
    model = ending_in("y = local.F(p)", opset)
    model.opset_import.add(domain="local", version=1)
    header = f'<domain: "local", opset_import: ["": {function_opset}, "local": 1]>'
    model.functions.append(onnx.parser.parse_function(f"{header} F (u) => (v) {{ {function_body} }}"))
    return model


def test_data_files_of_one_name_in_two_folders(tmp_path, out):
    model = ending_in("y = Relu(p)", opset=10)
    for tensor in model.graph.initializer:
        (tmp_path / tensor.name).mkdir()
        (tmp_path / tensor.name / "weights").write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, f"{tensor.name}/weights")
        tensor.ClearField("raw_data")
    (source := tmp_path / "float.onnx").write_bytes(model.SerializeToString())
    quantize(source, out)
    assert snr(source, out, FEED, True) > EIGHT_BITS


def test_the_default_domain_under_its_long_name(out):
    model = ending_in("y = HardSwish(p)")
    model.opset_import[0].domain = "ai.onnx"
    quantize(model, out)
    assert snr(model, out, FEED, True) > EIGHT_BITS


@pytest.mark.parametrize(("opset", "function_opset"), [(17, 16), (10, 9)])
def test_a_function_with_an_opset_of_its_own(opset, function_opset, out):
    model = calling("v = Relu(u)", opset, function_opset)
    quantize(model, out)
    assert snr(model, out, FEED, True) > EIGHT_BITS


def test_a_map_as_an_output_of_an_old_opset(out):
    model = ending_in(f"y = Sigmoid(p)  z = ai.onnx.ml.ZipMap<classlabels_int64s={list(range(64))}>(y)", opset=9)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    model.graph.output.extend(onnx.parser.parse_graph("g () => (seq(map(int64, float[])) z) {}").output)
    quantize(model, out)
    y, z = octavo.InferenceSession(out).run(None, FEED)
    assert np.array_equal(y, [list(row.values()) for row in z])
    truth = ort.InferenceSession(model.SerializeToString()).run(["y"], FEED)[0]
    assert np.abs(y - truth).max() < 0.02  # Ten times the error of 8 bits on one of these values.


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ending_in("y = Add(p, absent)"), "it reads 'absent', which nothing defines"),
        (ending_in("z = Relu(p)"), "it reads 'y', which nothing defines"),
        (calling("v = local.F(u)", 17, 17), "its functions call each other"),
    ],
)
def test_an_invalid_model_gets_its_cause(model, cause, out):
    with pytest.raises(octavo.ModelError, match=cause):
        quantize(model, out)
    with pytest.raises(octavo.ModelError, match=cause):
        octavo.explain(model, measure=True)


def test_a_weight_behind_an_invalid_node_is_skipped(out):
    model = build(SIGNATURE, "t = Transpose<perm=[0,5]>(w)  y = MatMul(x, t)", w=normal(64, 64))
    with pytest.raises(octavo.ModelError, match="no layer with float weights"):
        quantize(model, out)


def test_a_target_that_is_missed_with_no_layer_quantized():
    with pytest.raises(TargetError) as caught:
        layers_to_keep(Plan(), lambda plan: Fidelity(60, 55, None), target=90)
    assert caught.value.best == 55


@pytest.mark.parametrize("portable", [False, True])
def test_a_result_that_does_not_open_is_not_saved(portable, out, monkeypatch):
    def spoiled(self, x, factor):
        return self._op("NoSuchOperator", x)

    monkeypatch.setattr(writer._Writer, "_times", spoiled)
    with pytest.raises(octavo.ModelError, match="but not what Octavo made of it"):
        quantize(dense()[0], out, portable=portable)
    assert not out.exists()
