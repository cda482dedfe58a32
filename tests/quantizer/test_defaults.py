"""Small forms of the models whose answers rounding has been seen to change."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy import float32 as f32

import octavo
from support.checks import decibels
from support.float_models import build, normal, run, snr


def under_octavo(model, feed, entries=(), **keywords):
    options = ort.SessionOptions()
    for key, value in entries:
        options.add_session_config_entry(key, value)
    return octavo.InferenceSession(model, options, **keywords).run(None, feed)[0]


def weight_only(name, weight, axis=1):
    """The text and the initializers of an int8 weight with a scale for each output."""
    scale = np.abs(weight).max(tuple(set(range(weight.ndim)) - {axis}), keepdims=True) / 127
    parts = {f"{name}_codes": np.rint(weight / scale).astype(np.int8), f"{name}_scale": scale.reshape(-1).astype(f32)}
    return f"{name} = DequantizeLinear<axis={axis}>({name}_codes, {name}_scale)\n", parts


def outlier_channels(rng, in_gain):
    """As GPT-2's last norm: a few channels of 60 to 200 beside a median of 0.3, which shift all logits alike."""
    gain, bias, head = np.full(768, 0.3, f32), np.zeros(768, f32), rng.normal(0, 0.12, (768, 2000)).astype(f32)
    (gain if in_gain else bias)[[36, 430, 496]] = (-20, -50, 60) if in_gain else (-60, -150, 200)
    head[[36, 430, 496]] = f32([[0.1], [0.2], [-0.25]]) + rng.normal(0, 0.002, (3, 2000))
    return {"gain": gain, "bias": bias, "head": head}, {"x": rng.standard_normal((200, 768), f32)}


@pytest.mark.parametrize("in_gain", [False, True])
@pytest.mark.parametrize("in_a_body", [False, True])
def test_the_top_token_survives_outlier_channels(rng, in_gain, in_a_body):
    """No probe reaches into a body, so there the norm's own gain and bias must tell."""
    weights, feed = outlier_channels(rng, in_gain)
    body = "normed = LayerNormalization(x, gain, bias)  y = MatMul(normed, head)"
    if in_a_body:
        branches = (f"{n}_branch = {n} () => (float[n,2000] y) {{ {body} }}" for n in ("then", "else"))
        body, weights = f"z = If(flag) <{', '.join(branches)}>", weights | {"flag": np.array(True)}
    model = build(f"(float[n,768] x) => (float[n,2000] {'z' if in_a_body else 'y'})", body, **weights)
    same = under_octavo(model, feed, quantize=True).argmax(1) == run(model, feed).argmax(1)
    assert same.mean() > 0.8  # Some of 2000 random logits are always close. One grid for the row keeps a third.


def test_a_weight_only_product_keeps_the_top_token_behind_outlier_channels(rng):
    weights, feed = outlier_channels(rng, in_gain=False)
    text, parts = weight_only("head", weights.pop("head"))
    body = f"{text} normed = LayerNormalization(x, gain, bias)  y = MatMul(normed, head)"
    model = build("(float[n,768] x) => (float[n,2000] y)", body, **weights, **parts)
    assert (under_octavo(model, feed).argmax(1) == run(model, feed).argmax(1)).mean() > 0.95


@pytest.mark.parametrize("is_weight_only", [False, True])
def test_mel_filters_keep_the_quiet_bands(rng, is_weight_only):
    """The power spectra of a voice: harmonics 50 dB above the floor between them."""
    bins = np.arange(201)
    triangles = np.maximum(0, 1 - np.abs(bins[:, None] - np.linspace(2, 198, 64)) / 3).astype(f32)
    text, parts = weight_only("bank", triangles) if is_weight_only else ("", {"bank": triangles})
    body = f"{text} mel = MatMul(x, bank)  floored = Clip(mel, least)  y = Log(floored)"
    model = build("(float[n,201] x) => (float[n,64] y)", body, least=np.array(1e-10, f32), **parts)
    feed = {"x": (rng.exponential(1, (20, 201)) * np.where(bins % 16 == 4, 1, 1e-5)).astype(f32)}
    assert decibels(run(model, feed), under_octavo(model, feed, quantize=True)) > 100  # Nothing is rounded.


def test_a_fourier_transform_is_exposed_through_the_filter_bank(tmp_path):
    body = """t = Tanh(x)
              [fourier] f = MatMul(t, basis)
              power = Mul(f, f)
              [filters] mel = MatMul(power, bank)
              l = Log(mel)
              [first] h = MatMul(l, w)
              normed = LayerNormalization(h, gain)
              [second] y = MatMul(normed, w)"""
    weights = {"basis": normal(64, 64), "bank": np.abs(normal(64, 64, seed=1)), "w": normal(64, 64, seed=2)}
    model = build("(float[n,64] x) => (float[n,64] y)", body, gain=np.ones(64, f32), **weights)
    report = octavo.quantize(model, tmp_path / "q.onnx")
    assert report.quantized == ("first", "second")
    assert report.skipped == dict.fromkeys(("fourier", "filters"), "a logarithm, a root or a division reads its result")


@pytest.mark.parametrize("columns", [12, 300])
def test_the_small_columns_of_a_table_survive(rng, columns):
    """Raw features: amounts of about 1000 beside ratios."""
    levels = np.where(np.arange(columns) % 3 == 0, 1000, 1).astype(f32)
    model = build(
        f"(float[n,{columns}] x) => (float[n,8] y)", "y = MatMul(x, w)", w=normal(columns, 8) / levels[:, None]
    )
    feed = {"x": rng.random((100, columns), f32) * levels}
    assert decibels(run(model, feed), under_octavo(model, feed, quantize=True)) > 100


def test_a_quiet_passage_survives_beside_a_loud_one():
    body = "t = Tanh(x)  y = Conv<pads=[1,1]>(t, w)"
    model = build("(float[1,32,n] x) => (float[1,32,n] y)", body, w=normal(32, 32, 3))
    feed = {"x": normal(1, 32, 400) * np.repeat(f32([1, 0.001]), 200)}
    truth, answer = run(model, feed), under_octavo(model, feed, quantize=True)
    assert 35 < decibels(truth[..., 201:], answer[..., 201:]) < 60  # One grid for both would leave nothing.


def test_a_dark_pixel_survives_beside_a_bright_one():
    model = build("(float[1,32,8,8] x) => (float[1,16,8,8] y)", "t = Tanh(x)  y = Conv(t, w)", w=normal(16, 32, 1, 1))
    feed = {"x": normal(1, 32, 8, 8) * np.repeat(f32([1, 0.001]), 4)}
    assert 35 < decibels(run(model, feed)[..., 4:], under_octavo(model, feed, quantize=True)[..., 4:]) < 60


def n_bits(rng, level):
    body = f"y = com.microsoft.MatMulNBits<K=64, N=16, bits=4, block_size=32, accuracy_level={level}>(x, w, scale)"
    codes, scale = rng.integers(0, 256, (16, 2, 16), np.uint8), np.full(32, 0.01, f32)
    model = build("(float[n,64] x) => (float[n,16] y)", body, w=codes, scale=scale)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    levels = np.stack([codes & 15, codes >> 4], -1).reshape(16, 64) - 8.0
    return model, levels.T * 0.01


LEVEL_1, LEVEL_4 = (("session.qdq_matmulnbits_accuracy_level", level) for level in "14")
NO_QDQ = ("session.disable_quant_qdq", "1")


@pytest.mark.parametrize(
    ("level", "entries", "is_float"),
    [(1, [], True), (0, [], False), (4, [], False), (0, [LEVEL_1], True), (4, [LEVEL_1], False)],
)
def test_the_accuracy_level_of_a_node(rng, level, entries, is_float):
    (model, weight), x = n_bits(rng, level), normal(3, 64)
    assert (decibels(x @ weight, under_octavo(model, {"x": x}, entries)) > 100) == is_float


@pytest.mark.parametrize("operator", ["MatMul", "Conv"])
def test_session_entries_that_ask_for_float_activations(operator, tmp_path):
    """All on one file, so that a cached rewrite must not be taken for another."""
    shape, weight, axis = ((3, 64), normal(64, 64), 1) if operator == "MatMul" else ((1, 64, 5), normal(64, 64, 1), 0)
    text, parts = weight_only("w", weight, axis)
    model = build(f"(float{list(shape)} x) => (float{list(shape)} y)", f"{text} y = {operator}(x, w)", **parts)
    onnx.save(model, path := tmp_path / "model.onnx")
    feed = {"x": normal(*shape)}
    for entries, is_float in ([], False), ([LEVEL_1], True), ([LEVEL_4], False), ([NO_QDQ], True):
        assert (decibels(run(model, feed), under_octavo(path, feed, entries)) > 100) == is_float


@pytest.mark.parametrize("is_weight_only", [False, True])
def test_the_first_layers_of_a_deep_network_stay_in_float(is_weight_only, tmp_path):
    weight = normal(16, 16, 3, 3) / 12
    text, parts = weight_only("w", weight, 0) if is_weight_only else ("", {"w": weight})
    layers = "".join(f"c{i} = Conv<pads=[1,1,1,1]>(t{i}, w)  t{i + 1} = Tanh(c{i})\n" for i in range(40))
    model = build("(float[1,16,6,6] x) => (float[1,16,6,6] t40)", f"{text} t0 = Tanh(x) {layers}", **parts)
    (octavo.optimize if is_weight_only else octavo.quantize)(model, path := tmp_path / "q.onnx")
    assert [row.arithmetic for row in octavo.explain(path)] == ["float"] * 5 + ["int8"] * 35


def test_samples_do_not_make_a_transformer_worse(tmp_path):
    """One token's activations are far above the others', as a first token's are."""
    body = "a = MatMul(x, v)  h = Relu(a)  b = MatMul(h, w)  y = LayerNormalization(b, gain)"
    weights = {"v": normal(64, 64), "w": normal(64, 64, seed=1), "gain": np.ones(64, f32)}
    model = build("(float[1,t,64] x) => (float[1,t,64] y)", body, **weights)
    feed = {"x": normal(1, 32, 64) * f32([100, *[1] * 31])[:, None]}
    octavo.quantize(model, tmp_path / "plain.onnx")
    octavo.quantize(model, tmp_path / "sampled.onnx", samples=[feed])
    assert snr(model, tmp_path / "sampled.onnx", feed, True) > snr(model, tmp_path / "plain.onnx", feed, True) - 1


def test_samples_of_even_level_do_not_buy_static_ranges_that_lose_a_quiet_passage(tmp_path):
    body = "t = Tanh(x)  c = Conv<pads=[1,1]>(t, w)  m = Transpose<perm=[0,2,1]>(c)  y = LayerNormalization(m, gain)"
    model = build("(float[1,32,n] x) => (float[1,n,32] y)", body, w=normal(32, 32, 3), gain=np.ones(32, f32))
    assert octavo.quantize(model, tmp_path / "q.onnx", samples={"x": normal(1, 32, 200)}).method == "dynamic"


def test_a_linear_upsample_of_opset_9(tmp_path):
    """ONNX's converter changed its meaning before 1.24."""
    body = 't = Tanh(x)  c = Conv(t, w)  y = Upsample<mode="linear">(c, scales)'
    weights = {"w": normal(16, 16, 1, 1), "scales": f32([1, 1, 2, 2])}
    model, feed = build("(float[1,16,7,9] x) => (float[1,16,14,18] y)", body, 9, **weights), {"x": normal(1, 16, 7, 9)}
    report = octavo.quantize(model, tmp_path / "q.onnx", samples=[feed], dynamic=True)
    assert 30 < snr(model, tmp_path / "q.onnx", feed, True) == pytest.approx(report.snr, abs=0.1)


def test_the_reference_is_the_users_model_and_not_the_converted_one(tmp_path, monkeypatch):
    convert = onnx.version_converter.convert_version

    def breaking(model, opset):
        converted = convert(model, opset)
        next(node for node in converted.graph.node if node.op_type == "Tanh").op_type = "Sigmoid"
        return converted

    monkeypatch.setattr(onnx.version_converter, "convert_version", breaking)
    model = build("(float[n,64] x) => (float[n,64] y)", "t = Tanh(x)  y = MatMul(t, w)", 9, w=normal(64, 64))
    assert octavo.quantize(model, tmp_path / "q.onnx", samples={"x": normal(4, 64)}).snr < 10
