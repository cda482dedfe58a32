"""The truth is always the float model, in onnxruntime with optimizations off."""

import argparse

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import octavo
from octavo.cli.quantize import configure
from octavo.quantizer import TargetError, quantize, quantize_model
from support.float_models import (
    EIGHT_BITS,
    FOUR_BITS,
    branching,
    build,
    convnet,
    dense,
    fragile,
    normal,
    operators,
    snr,
    tied,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "résultat 1.onnx"


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("case", [dense, convnet, tied, branching])
def test_without_data(case, bits, portable, out):
    model, feed = case()
    report = quantize(model, out, bits=bits, portable=portable)
    assert len(report.quantized) == 2
    assert report.snr is None
    # Above 60 dB, nothing was rounded.
    assert (FOUR_BITS if bits == 4 else EIGHT_BITS) < snr(model, out, feed, not portable) < 60
    assert list(out.parent.iterdir()) == [out]
    if portable:
        onnx.checker.check_model(out, full_check=True)
        assert {node.domain for node in ir.load(out).graph.all_nodes()} == {""}


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("case", [dense, convnet, tied])
def test_static(case, portable, out):
    model, feed = case()
    report = quantize(model, out, samples=[feed], static=True, portable=portable)
    assert report.method == "static"
    assert EIGHT_BITS < snr(model, out, feed, not portable) < 60
    # onnxruntime's fused operators round a few values the other way.
    assert report.snr == pytest.approx(snr(model, out, feed, not portable), abs=1)
    assert not portable or "QuantizeLinear" in operators(out)


def test_products_run_in_octavos_integers(out):
    quantize(dense()[0], out)
    assert [(row.runs_in, row.arithmetic) for row in octavo.explain(out)] == [("octavo", "int8")] * 2


def test_depthwise_stays_in_float(out):
    quantize(convnet()[0], out, portable=True)
    assert [name for name in operators(out) if "Conv" in name] == ["ConvInteger", "Conv", "ConvInteger"]


def test_a_shared_weight_is_stored_once(out):
    quantize(branching()[0], out, portable=True)
    assert out.stat().st_size < 2 * 64 * 64


@pytest.mark.parametrize("block_size", [16, 64, 256])
def test_both_4_bit_forms_hold_the_same_weights(block_size, tmp_path):
    model, feed = dense()
    quantize(model, tmp_path / "a.onnx", bits=4, block_size=block_size)
    quantize(model, tmp_path / "b.onnx", bits=4, block_size=block_size, portable=True)
    assert snr(tmp_path / "b.onnx", tmp_path / "a.onnx", feed, True) > EIGHT_BITS  # Activations may be 8-bit.


@pytest.mark.parametrize("convert", [lambda model: model, ir.from_proto])
def test_in_memory_leaves_its_argument_alone(convert):
    model, feed = dense()
    given = convert(model)
    before = str(given)
    assert EIGHT_BITS < snr(model, ir.to_proto(quantize_model(given)), feed) < 60
    assert str(given) == before


@pytest.mark.parametrize(("bits", "calibrated"), [(8, False), (4, False), (8, True)])
def test_old_opset_with_external_data(bits, calibrated, tmp_path, out):
    model, feed = dense(opset=9)
    source = tmp_path / "float.onnx"
    onnx.save(model, source, save_as_external_data=True, location="weights.bin")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    quantize(source, out, bits=bits, samples=feed if calibrated else None, portable=True)
    assert snr(source, out, feed) > FOUR_BITS
    for path in before:
        with pytest.raises(ValueError, match="one of the inputs"):
            quantize(source, path)
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("axis", [1, 2])
def test_an_old_softmax_is_reshaped_only_if_it_must_be(axis, out):
    body = f"""h = MatMul(x, w)
               size = Shape(h)
               r = Reshape(h, size)
               y = Softmax<axis={axis}>(r)"""
    model = build("(float[n,3,32] x) => (float[n,3,8] y)", body, opset=11, w=normal(32, 8) / 8)
    feed = {"x": normal(4, 3, 32)}
    quantize(model, out, bits=4, portable=True)
    assert snr(model, out, feed) > FOUR_BITS
    assert ("Flatten" in operators(out)) == (axis == 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_min_snr_keeps_only_the_harmful_layer(dynamic, out):
    model, feed = fragile()
    report = quantize(model, out, samples=feed, min_snr=EIGHT_BITS, dynamic=dynamic, progress=True)
    assert (report.quantized, report.kept_in_float) == (("first", "last"), ("middle",))
    assert snr(model, out, feed, True) >= EIGHT_BITS


def test_an_unreachable_target_gives_the_best_and_writes_nothing(out):
    model, feed = dense()
    out.write_text("earlier")
    with pytest.raises(TargetError, match=r"cannot reach 90 dB: the best was \d\d\.\d dB") as caught:
        quantize(model, out, samples=feed, min_snr=90)
    assert EIGHT_BITS < caught.value.best < 60
    assert [path.read_text() for path in out.parent.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("sample", "fault"),
    [
        ({"image": normal(2, 70)}, "lacks the input 'x'"),
        ({}, "lacks the input 'x'"),
        ({"x": normal(70)}, r"float32\[70\]"),
        ({"x": normal(2, 71)}, r"float32\[2, 71\]"),
        ({"x": np.full((2, 70), "a")}, "<U1"),
        ({"x": normal(0, 70)}, "is empty"),
        ({"x": normal(2, 70) * np.inf}, "infinite"),
        ({"x": np.full((2, 70), 1e300)}, "infinite"),
        ({"x": normal(2, 70) * np.nan}, "NaN"),
    ],
)
def test_a_wrong_sample_says_what_is_expected(sample, fault, out):
    model, feed = dense()
    with pytest.raises(ValueError, match=rf"sample 2 .*{fault}.*; the model expects x: float32\[n, 70\]"):
        quantize(model, out, samples=[feed, sample])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 3}, "4 or 8"),
        ({"block_size": 20}, "block size"),
        ({"min_snr": 20}, "needs samples"),
        ({"static": True}, "need samples"),
        ({"threads": 0}, "threads"),
        ({"op_types": ["Matmul"]}, "must be one of Conv, .* not 'Matmul'"),
        ({"exclude": "nothing*"}, r"no layer matches 'nothing\*'"),
        ({"samples": []}, "empty"),
        ({"samples": __file__}, "not an .npz file"),
    ],
)
def test_wrong_options(options, message, out):
    with pytest.raises(ValueError, match=message):
        quantize(dense()[0], out, **options)


def test_a_quantized_model_is_refused(out):
    with pytest.raises(octavo.ModelError, match="no layer with float weights to quantize; it is quantized already"):
        quantize(ir.to_proto(quantize_model(dense()[0])), out)


def test_command(tmp_path, out, capsys):
    model, feed = fragile()
    source, samples = tmp_path / "float.onnx", tmp_path / "samples.npz"
    onnx.save(model, source)
    np.savez(samples, **feed)
    parser = argparse.ArgumentParser()
    configure(parser)
    arguments = parser.parse_args([str(source), str(out), "--samples", str(samples), "--min-snr", "28"])
    assert arguments.run(arguments) == 0
    assert "Kept in float: middle" in capsys.readouterr().out
    assert snr(model, out, feed, True) >= 28


def test_a_patch_does_not_quantize_the_reference(tmp_path):
    model, feed = dense()
    alone = quantize(model, tmp_path / "alone.onnx", samples=feed, dynamic=True).snr
    with octavo.patch(quantize=True):
        assert quantize(model, tmp_path / "patched.onnx", samples=feed, dynamic=True).snr == alone
