"""Translated models run in plain onnxruntime with optimizations off. The truth is what Paddle itself computed."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from octavo import ModelError
from octavo.files.sources import needs_translation
from octavo.paddle import read_paddle

FIXTURES = Path(__file__).parent / "fixtures"
QUANTIZED = ["static/model.pdmodel", "json/model.json", "dygraph/model.pdmodel"]


def run(model, x):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options).run(None, {"input": x})


def recorded(path):
    with np.load(path.with_name("expected.npz")) as arrays:
        x, *outputs = arrays.values()
    return x, outputs


def snr(want, got):
    assert want.shape == got.shape
    return 10 * np.log10(np.square(want).sum() / max(np.square(want - got).sum(), 1e-20))


def notes(model):
    return {entry.key: entry.value for entry in model.metadata_props}.get("octavo.notes", "")


def copied(name, folder):
    source = FIXTURES / name
    return shutil.copytree(source.parent, folder / "mon modèle") / source.name


def edited(folder, edit):
    """The `.json` fixture, after `edit` has seen each operator."""
    path = copied("json/model.json", folder)
    document = json.loads(path.read_bytes())
    for op in document["program"]["regions"][0]["blocks"][0]["ops"]:
        edit(op)
    path.write_text(json.dumps(document))
    return path


def setting(kind, **values):
    def edit(op):
        for attribute in op["A"] if op["#"].endswith(kind) else []:
            attribute["AT"]["D"] = values.get(attribute["N"], attribute["AT"]["D"])

    return edit


# Strict differs only where a float sum lands on a rounding boundary. Otherwise each observer adds a rounding.
@pytest.mark.parametrize(("strict", "least"), [(True, 35), (False, 25)])
@pytest.mark.parametrize("name", QUANTIZED)
def test_matches_paddle(name, strict, least):
    model = read_paddle(FIXTURES / name, strict)
    onnx.checker.check_model(model, full_check=True)
    x, (want,) = recorded(FIXTURES / name)
    assert snr(want, run(model, x)[0]) >= least
    assert snr(want[:1], run(model, x[:1])[0]) >= least
    assert ("observer" in notes(model)) == (not strict and "dygraph" not in name)


@pytest.mark.parametrize("name", ["operators/model.pdmodel", "operators-json/model.json"])
def test_variants_of_operators(name):
    x, outputs = recorded(FIXTURES / name)
    results = run(read_paddle(FIXTURES / name), x)
    # Float32 sums in another order agree to about 130 dB.
    wrong = {index for index, pair in enumerate(zip(outputs, results, strict=True)) if not snr(*pair) > 100}
    # When it writes `.json`, Paddle itself drops the axis of the subtraction whose first operand is the smaller.
    assert wrong == ({21} if name.endswith(".json") else set())


@pytest.mark.parametrize("name", QUANTIZED)
def test_every_product_has_int8_operands(name):
    graph = read_paddle(FIXTURES / name).graph
    producers = {node.output[0]: node for node in graph.node}
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    products = [node for node in graph.node if node.op_type in {"Conv", "MatMul"}]
    assert len(products) == 5
    for x, weight in ((producers[name] for name in node.input) for node in products):
        assert x.op_type == weight.op_type == "DequantizeLinear"
        assert types[weight.input[0]] == onnx.TensorProto.INT8


def test_no_observer_separates_a_convolution_from_its_norm():
    graph = read_paddle(FIXTURES / "static/model.pdmodel").graph
    (norm,) = (node for node in graph.node if node.op_type == "BatchNormalization")
    assert [node.op_type for node in graph.node if norm.input[0] in node.output] == ["Conv"]


@pytest.mark.parametrize(
    ("attributes", "bounds"),
    [({"round_type": 1}, (-127, 127)), ({"qmax": 7}, (-8, 7)), ({"qmax": 7, "round_type": 1}, (-7, 7))],
)
def test_a_narrow_range_clips_the_codes(attributes, bounds, tmp_path):
    model = read_paddle(edited(tmp_path, setting("quantize_linear", **attributes)), strict=True)
    assert ("to even" in notes(model)) == ("round_type" in attributes)
    clip = next(node for node in model.graph.node if node.op_type == "Clip")
    model.graph.output.append(onnx.helper.make_tensor_value_info(clip.output[0], onnx.TensorProto.INT8, None))
    codes = run(model, np.linspace(-99, 99, 768, dtype=np.float32).reshape(1, 3, 16, 16))[-1]
    assert (codes.min(), codes.max()) == bounds


def test_one_error_lists_every_unknown_operator(tmp_path):
    renamed = {"1.relu": "1.erfinv", "1.hardswish": "1.cumsum"}
    with pytest.raises(ModelError, match=r"does not translate: cumsum, erfinv$"):
        read_paddle(edited(tmp_path, lambda op: op.update({"#": renamed.get(op["#"], op["#"])})))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (setting("quantize_linear", bit_length=16, qmax=32767), "up to 8 bits"),
        (setting("conv2d", strides=[]), "inconsistent|malformed"),
        (setting("full_int_array", value=[{"#": "0.a_i64", "D": 2**62}]), "malformed reshape"),
    ],
)
def test_bad_attributes(edit, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        read_paddle(edited(tmp_path, edit))


def absurd_tensor(_):
    description = b"\x08\x05" + b"\x10\xff\xff\xff\xff\xff\x7f" * 2  # float32[2**42 - 1, 2**42 - 1]
    return struct.pack("<IQIi", 0, 0, 0, len(description)) + description


@pytest.mark.parametrize("name", QUANTIZED[:2])
@pytest.mark.parametrize(
    ("in_weights", "damage", "message"),
    [
        (False, lambda data: data[: len(data) // 2], "cut short"),
        (False, lambda _: b"", "not a Paddle inference model"),
        (False, lambda _: b'{"hidden_size": 384}', "not a Paddle inference model"),
        (False, lambda _: b"[" * 100_000, "not a Paddle inference model"),
        (False, lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (True, lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (True, lambda data: data[:-1], "cut short"),
        (True, lambda data: data * 2, "not this model's weights"),
        (True, absurd_tensor, "damaged"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(name, in_weights, damage, message, tmp_path):
    path = copied(name, tmp_path)
    victim = path.with_suffix(".pdiparams") if in_weights else path
    victim.write_bytes(damage(victim.read_bytes()))
    with pytest.raises(ModelError, match=message) as caught:
        read_paddle(path)
    assert str(caught.value).startswith(str(victim))
    assert "\n" not in str(caught.value)


def test_missing_weights(tmp_path):
    path = copied("static/model.pdmodel", tmp_path)
    path.with_suffix(".pdiparams").unlink()
    with pytest.raises(ModelError, match=r"model\.pdiparams, which is missing"):
        read_paddle(path)


def test_names_that_mean_paddle():
    assert [needs_translation(name) for name in ("a.pdmodel", Path("b.json"), "c.onnx", "json")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("size", [8, 1 << 24])
def test_a_constant_is_stored_once_and_a_filled_one_not_at_all(tmp_path, size):
    def op(kind, inputs, output, **attributes):
        tensor = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [size]]}
        listed = [{"N": name, "AT": {"#": "", "D": value}} for name, value in attributes.items()]
        return {"#": f"1.{kind}", "A": listed, "I": [{"%": i} for i in inputs], "O": [{"%": output, "TT": tensor}]}

    ops = [op("full", [], 1, shape=[size], value=1.5, dtype="float32"), op("data", [], 2, name="x")]
    ops += [*(op("add", [i, 1], i + 1) for i in range(2, 5)), op("fetch", [5], 6, name="y")]
    (tmp_path / "model.json").write_text(json.dumps({"program": {"regions": [{"blocks": [{"ops": ops}]}]}}))
    model = read_paddle(tmp_path / "model.json")
    assert len(model.graph.initializer) == 1
    assert model.ByteSize() < 2000
    assert (ort.InferenceSession(model.SerializeToString()).run(None, {"x": np.ones(size, np.float32)})[0] == 5.5).all()
