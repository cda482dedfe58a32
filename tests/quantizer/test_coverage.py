"""Which layers are quantized, in which form, and what is said of the others."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import octavo
from octavo.cli import main
from octavo.quantizer import quantize, quantize_model
from support.checks import decibels
from support.float_models import (
    EIGHT_BITS,
    FOUR_BITS,
    build,
    convnet,
    dense,
    fragile,
    normal,
    operators,
    run,
    snr,
    tied,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "q.onnx"


def gated_unet():
    body = """c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, stem)
              n = BatchNormalization(c, gain, shift, shift, gain)
              h = HardSwish(n)
              pooled = GlobalAveragePool(h)
              s = Conv(pooled, squeeze)
              r = Relu(s)
              e = Conv(r, excite)
              gate = HardSigmoid(e)
              g = Mul(h, gate)
              p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(g)
              j = Concat<axis=1>(g, p)
              d = Conv<pads=[1,1,1,1]>(j, mix)
              a = Add(d, g)
              y = ConvTranspose<strides=[2,2]>(a, up, shift)"""
    shapes = {"stem": (16, 3, 3, 3), "squeeze": (4, 16, 1, 1), "excite": (16, 4, 1, 1), "mix": (16, 32, 3, 3)}
    weights = {name: normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}
    weights |= {"up": normal(16, 16, 2, 2) / 4, "gain": 1 + normal(16) ** 2 / 4, "shift": normal(16, seed=1) / 4}
    return build("(float[n,3,16,16] x) => (float[n,16,16,16] y)", body, **weights), {"x": normal(4, 3, 16, 16)}


def test_static_ranges_cover_gates_and_transposed_convolutions(out):
    model, feed = gated_unet()
    report = quantize(model, out, samples=feed)
    assert (report.method, len(report.quantized), report.skipped) == ("static", 5, {})
    assert snr(model, out, {"x": normal(4, 3, 16, 16, seed=1)}, True) > EIGHT_BITS
    assert {(row.runs_in, row.arithmetic) for row in octavo.explain(out)} == {("octavo", "int8")}
    assert not {"Mul", "Add", "GlobalAveragePool", "DequantizeLinear", "QuantizeLinear"} & set(operators(out))


@pytest.mark.parametrize("options", [{}, {"bits": 4}, {"static": True}], ids=str)
@pytest.mark.parametrize("case", [dense, convnet, tied, gated_unet])
def test_a_portable_file_is_plain_onnx(case, options, out):
    model, feed = case()
    quantize(model, out, samples=feed, portable=True, **options)
    assert [entry.domain for entry in onnx.load(out).opset_import] == [""]
    assert b"ai.octavo" not in out.read_bytes()
    onnx.checker.check_model(out, full_check=True)
    assert snr(model, out, feed) > FOUR_BITS
    openvino = pytest.importorskip("openvino")
    compiled = openvino.Core().compile_model(
        out, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    )
    assert decibels(run(model, feed), compiled(feed)[0]) > FOUR_BITS


@pytest.mark.parametrize("options", [{}, {"bits": 4}, {"static": True}], ids=str)
def test_a_float16_model(options, out):
    body = """t = Tanh(x)
              h = MatMul(t, a)
              wide = Cast<to=1>(h)
              s = Softmax(wide)
              narrow = Cast<to=10>(s)
              half = Constant<value=float16 {14336}>()
              u = Mul(narrow, half)
              y = Gemm(u, b, c)"""
    weights = {"a": normal(64, 32) / 8, "b": normal(32, 16), "c": normal(16) / 8}
    halves = {name: array.astype(np.float16) for name, array in weights.items()}
    model, feed = build("(float16[n,64] x) => (float16[n,16] y)", body, **halves), {"x": normal(20, 64).astype("f2")}
    assert len(quantize(model, out, samples=feed, **options).quantized) == 2
    answer = run(out, feed, True)
    assert answer.dtype == np.float16
    assert FOUR_BITS < decibels(run(model, feed).astype("f4"), answer.astype("f4")) < 60
    assert "2 in Octavo's integers" in octavo.InferenceSession(model, quantize=True).outcome


@pytest.mark.parametrize("options", [{}, {"bits": 4}, {"static": True}], ids=str)
def test_a_layer_in_a_loop(options, out):
    body = """y = Loop(count, , x) <body = turn (int64 i, bool go, float[n,64] h) => (bool on, float[n,64] next) {
                  on = Identity(go)
                  [inner] m = MatMul(h, w)
                  next = Tanh(m) }>"""
    model = build("(float[n,64] x) => (float[n,64] y)", body, w=normal(64, 64) / 8, count=np.array(2))
    feed = {"x": normal(8, 64)}
    assert quantize(model, out, samples=feed, **options).quantized == ("inner",)
    assert FOUR_BITS < snr(model, out, feed, True) < 60


def test_every_layer_is_accounted_for(tmp_path, out, capsys):
    body = """t = Tanh(x)
              [memory] all, last = LSTM<hidden_size=8>(t, input_weights, state_weights)
              [kept] a = MatMul(last, w)
              doubled = Add(w, w)
              [computed] b = MatMul(a, doubled)
              [stacked] c = MatMul(b, stack)
              [done] y = MatMul(c, w)"""
    weights = {"input_weights": normal(1, 32, 8), "state_weights": normal(1, 32, 8), "stack": normal(2, 8, 8)}
    model = build("(float[5,1,8] x) => (float[2,1,8] y)", body, w=normal(8, 8), **weights)
    onnx.save(model, source := tmp_path / "float.onnx")
    assert main(["quantize", str(source), str(out), "--exclude", "ke*", "--threads", "1"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"Wrote {out}: 2 of 5 layers quantized (dynamic).",
        "Skipped, since it has fewer than 32 units, and would gain too little: memory",
        "Skipped, since its weight is computed, and not stored: computed",
        "Skipped, since it was excluded: kept",
    ]


def test_op_types(out):
    model, _ = dense()
    report = quantize(model, out, op_types="Gemm", portable=True)
    assert (report.quantized, list(report.skipped)) == (("Gemm_y",), ["MatMul_h"])
    assert [name for name in operators(out) if "MatMul" in name] == ["MatMul", "MatMulInteger"]
    assert [x.op_type for x in quantize_model(model, exclude=["Gemm_y"]).graph].count("Gemm") == 1


def test_the_advice_of_compare_can_be_followed(tmp_path, out, capsys):
    model, feed = fragile()
    source, inputs = tmp_path / "float.onnx", tmp_path / "inputs.npz"
    onnx.save(model, source)
    np.savez(inputs, **feed)
    quantize(source, out)
    assert main(["compare", str(source), str(out), "--inputs", str(inputs)]) == 0
    advice = capsys.readouterr().out.split()[-1]
    assert snr(model, out, feed, True) < EIGHT_BITS
    assert main(["quantize", str(source), str(out), advice]) == 0
    assert snr(model, out, feed, True) > EIGHT_BITS


def test_a_model_that_does_not_run_on_invented_inputs_is_still_quantized(out):
    body = "r = Reshape(x, size)  t = Tanh(r)  y = MatMul(t, w)"
    model = build("(float[n] x) => (float[3,64] y)", body, size=np.array([3, 70]), w=normal(70, 64))
    assert len(quantize(model, out).quantized) == 1
    assert EIGHT_BITS < snr(model, out, {"x": normal(210)}, True) < 60


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("level", [1e-25, 1e25])
def test_activations_near_the_ends_of_float32(level, bits, out):
    body = "t = Sigmoid(x)  s = Mul(t, level)  h = MatMul(s, w)  y = Div(h, level)"
    model = build("(float[1,n,128] x) => (float[1,n,32] y)", body, level=np.array(level, "f4"), w=normal(128, 32))
    feed = {"x": normal(1, 40, 128)}
    for samples in None, feed:
        assert len(quantize(model, out, bits=bits, samples=samples).quantized) == 1
        assert snr(model, out, feed, True) > FOUR_BITS


def test_a_bias_that_is_corrected_on_invented_inputs_does_not_drown_a_quiet_one():
    body = "t = Tanh(x)  h = MatMul(t, a)  r = Abs(h)  y = MatMul(r, b)"
    model = build("(float[1,n,64] x) => (float[1,n,64] y)", body, a=normal(64, 64), b=normal(64, 64, seed=1))
    feed = {"x": normal(1, 20, 64) * np.float32(1e-5)}
    assert snr(model, ir.to_proto(quantize_model(model)), feed) > EIGHT_BITS
