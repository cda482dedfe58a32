import json
import os
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper

import octavo
from octavo import _native
from octavo.cli import main
from support.small_models import FEED, answer, assert_close, dynamic, matrices, mlp, rows, save, static

MARKUP = '<script>"x"</script>[/red]\\\x1b[2J'


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dynamic(mlp(tmp_path / "m.onnx"))
    np.savez("feed.npz", **FEED)


@pytest.fixture
def command(capfd):
    def call(line):
        capfd.readouterr()
        assert main(line.split()) == 0
        printed = capfd.readouterr().out
        return json.loads(printed, parse_constant=pytest.fail) if "--json" in line else printed

    return call


def true_decibels(quantized):
    truth = answer("m.onnx")
    return pytest.approx(20 * np.log10(np.linalg.norm(truth) / np.linalg.norm(truth - answer(quantized))), abs=0.01)


def test_optimize_writes_a_model_for_a_plain_session(command):
    assert "3 in Octavo's integers" in command("optimize m-int8.onnx fast.onnx --strict")
    session = ort.InferenceSession("fast.onnx", octavo.register(ort.SessionOptions()))
    assert_close(session.run(None, FEED)[0], answer("m.onnx"))


def test_a_damaged_compressed_feed_is_named(capfd):
    np.savez_compressed("packed.npz", **FEED)
    data = bytearray(Path("packed.npz").read_bytes())
    data[55:65] = b"\xff" * 10  # The start of the compressed stream.
    Path("packed.npz").write_bytes(data)
    assert main(["explain", "m.onnx", "--inputs", "packed.npz"]) == 1
    assert "packed.npz is not an .npz" in capfd.readouterr().err


def test_quantize_prints_names_as_text(capfd):
    assert main(["quantize", "m.onnx", "\x1b[2J.onnx"]) == 0
    assert "Wrote \\x1b[2J.onnx" in capfd.readouterr().out


def test_info_as_a_module():
    printed = subprocess.run([sys.executable, "-m", "octavo", "info"], capture_output=True, text=True, check=True)
    assert ort.__version__ in printed.stdout
    assert octavo.library_path() in printed.stdout


def test_info_says_when_stock_may_be_faster(command, monkeypatch):
    monkeypatch.setattr("cpuinfo.get_cpu_info", dict)  # It takes a second.
    monkeypatch.setattr(_native, "supported_isas", lambda: ["portable"])
    assert ["may be faster" in line for line in command("info --json")["warnings"]] == [True]


@pytest.mark.parametrize(
    ("asked", "chosen", "said"),
    [("", "avx512vnni", "only with OCTAVO_ISA=amx"), ("amx", "avx512vnni", "does not let"), ("amx", "amx", None)],
)
def test_info_says_why_amx_is_not_used(command, monkeypatch, asked, chosen, said):
    monkeypatch.setattr("cpuinfo.get_cpu_info", dict)
    monkeypatch.setattr(_native, "supported_isas", lambda: ["portable", "avx512vnni", "amx"])
    monkeypatch.setattr(_native, "isa", lambda: chosen)
    monkeypatch.setenv("OCTAVO_ISA", asked)
    assert [said in line for line in command("info --json")["warnings"]] == [True] * bool(said)


def test_bench(command):
    engines = command("bench m-int8.onnx --float m.onnx --inputs feed.npz --rounds 1 --json")["engines"]
    assert list(engines) == ["float", "stock", "octavo"]
    assert engines["stock"]["decibels"] == true_decibels("m-int8.onnx")
    assert all(e["low_milliseconds"] <= e["milliseconds"] <= e["high_milliseconds"] for e in engines.values())


def test_bench_table(command, monkeypatch):
    monkeypatch.setattr("octavo.analysis.benchmark._megabytes", lambda *_: 0.0)  # It starts a process for each engine.
    printed = command("bench m-int8.onnx --no-float --shape batch=5 --threads 2 --rounds 1")
    assert "x=5x64" in printed
    assert "against stock" in printed


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_compare_finds_the_damaged_layer(command, form):
    weights = matrices(3)
    weights["w1"][:, ::4] *= -1
    source = mlp(Path("damaged.onnx"), weights=weights)
    damaged = dynamic(source) if form == "dynamic" else static(source, form)
    result = command(f"compare m.onnx {damaged} --inputs feed.npz --json")
    assert result["outputs"][0]["stock_decibels"] == true_decibels(damaged)
    assert len(result["layers"]) == 3
    assert result["layers"][0]["decibels"] > 30
    assert "Most is lost at second" in command(f"compare m.onnx {damaged} --inputs feed.npz")


def test_compare_refuses_an_answer_that_is_all_nan(capfd):
    np.savez("nan.npz", **{name: array * np.nan for name, array in FEED.items()})
    nodes = [helper.make_node("MatMul", ["x", "w0"], ["y"])]
    source = save("plain.onnx", nodes, [rows("x")], [rows("y")], matrices(1))
    assert main(["compare", str(source), str(dynamic(source)), "--inputs", "nan.npz"]) != 0
    assert "only NaN" in capfd.readouterr().err


def test_compare_copes_with_noise_and_lengths(command):
    def speech(name, length):
        nodes = [
            helper.make_node("MatMul", ["x", "w0"], ["h"], "decoder"),
            helper.make_node("RandomNormalLike", ["h"], ["noise"]),
            helper.make_node("Add", ["h", "noise"], ["noisy"]),
            helper.make_node("Reshape", ["noisy", "flat"], ["wave"]),
            helper.make_node("Slice", ["wave", "start", "end"], ["y"]),
        ]
        constants = {"flat": np.array([-1]), "start": np.array([0]), "end": np.array([length])}
        output = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["samples"])
        return save(name, nodes, [rows("x")], [output], matrices(1) | constants)

    pair = f"{speech('a.onnx', 4000)} {dynamic(speech('b.onnx', 3900))}"
    (output,) = command(f"compare {pair} --shape 64x64 --json")["outputs"]
    assert (output["float_shape"], output["shape"]) == ([4000], [3900])
    assert min(output["decibels"], output["spectral_decibels"]) > 30


def test_explain_prints_notes(command):
    model = onnx.load("m-int8.onnx")
    helper.set_model_props(model, {"octavo.notes": "one\ntwo"})
    onnx.save(model, "m-int8.onnx")
    assert "Note: one\nNote: two\n" in command("explain m-int8.onnx --no-run")
    assert command("explain m-int8.onnx --json")["notes"] == ["one", "two"]


def test_markup_in_names_stays_text(command):
    model = dynamic(mlp(Path("<b>[red].onnx"), names=(MARKUP, "plain")))
    printed = command(f"explain {model} --html page.html")
    assert "\x1b" not in printed
    assert '<script>"x"</script>[/red]' in printed
    assert "<b>[red]" in printed

    tags, texts, page = set(), [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.add(tag), texts.append
    page.feed(Path("page.html").read_text())
    assert not tags & {"script", "b", "link", "img"}
    assert '<script>"x"</script>' in "".join(texts)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *(
            (template.format(name), name)
            for template in ("optimize {} out.onnx", "explain {}", "bench {}", "compare m.onnx {}")
            for name in ("absent.onnx", "feed.npz")
        ),
        ("bench m.onnx --float absent.onnx", "absent.onnx"),
        ("optimize m.onnx m.onnx", "one of the inputs"),
        ("optimize m.onnx absent/out.onnx", "absent"),
        ("explain m.onnx --html m.onnx", "one of the inputs"),
        ("explain m.onnx --inputs feed.npz --html feed.npz", "one of the inputs"),
        ("explain m.onnx --shape 2x3", "expected the shape [batch, 64]"),
        ("explain m.onnx --shape z=2x3", "expected an input (x)"),
        ("explain m.onnx --shape 2xa", "as in 1x128"),
        ("explain m.onnx --inputs m.onnx", "not an .npz"),
        ("bench m.onnx --threads 0", "expected a whole number"),
        ("bench m.onnx --fast", "--fast"),
        ("run", "expected a command"),
        ("run ./absent", "no such program"),
        ("", "COMMAND"),
    ],
)
def test_bad_input_gets_one_line(capfd, line, expected):
    capfd.readouterr()
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(line.split()))
    printed = capfd.readouterr()
    (message,) = printed.err.splitlines()
    assert stop.value.code
    assert expected in message
    assert not printed.out
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("shape", ["2X64", "[2,64]", "2, 64", "(2, 64)", "x=[2, 64]", "2 x 64", "batch=(2,)"])
def test_shapes_as_people_write_them(capfd, shape):
    assert main(["explain", "m.onnx", "--json", "--shape", shape]) == 0
    assert json.loads(capfd.readouterr().out)["shapes"] == {"x": [2, 64]}


def test_a_sound_model_gets_no_warnings_and_any_name_can_be_printed(tmp_path):
    old = onnx.load("m.onnx")
    old.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(3, np.float32), "unused"))
    old.graph.input.append(helper.make_tensor_value_info("w0", TensorProto.FLOAT, [64, 64]))
    old.graph.value_info.append(helper.make_tensor_value_info("gone", TensorProto.FLOAT, [1]))
    old.graph.node.insert(0, old.graph.node.pop())
    onnx.save(old, "模型.onnx")
    lines = [
        "optimize 模型.onnx 快.onnx",
        "quantize 模型.onnx 小.onnx --samples feed.npz",
        "explain 模型.onnx --html",
        "compare 模型.onnx 小.onnx",
    ]
    code = f"from octavo.cli import main; assert not any(main(line.split()) for line in {lines!a})"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")


def test_info_sees_two_packages_in_onnxruntimes_folder(command, monkeypatch, tmp_path):
    monkeypatch.setattr("cpuinfo.get_cpu_info", dict)
    for package, folder in ("onnxruntime-gpu", "onnxruntime"), ("onnxruntime-extensions", "onnxruntime_extensions"):
        (record := tmp_path / f"site/{package.replace('-', '_')}-1.21.0.dist-info").mkdir(parents=True)
        (record / "METADATA").write_text(f"Name: {package}\nVersion: 1.21.0\n")
        (record / "top_level.txt").write_text(folder)
    assert "pip uninstall" not in command("info")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu==1.21.0\n" in command("info")
