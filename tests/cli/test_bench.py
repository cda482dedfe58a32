import ast
import json
import math
import os
import shutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx
import pytest

import octavo
from octavo import _native
from octavo.analysis import layers, microbenchmarks, timing
from octavo.analysis.timing import Call, Timing, median_with_range
from octavo.cli import main
from octavo.files import variants
from support.small_models import FEED, answer, assert_close, dynamic, matrices, mlp


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """A folder as publishers lay it out."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("octavo.analysis.benchmark._megabytes", lambda *_: 0.0)  # It starts a process for each engine.
    Path("published/onnx").mkdir(parents=True)
    dynamic(mlp(Path("published/onnx/model.onnx"))).rename("published/onnx/model_quantized.onnx")
    Path("published/onnx/._model.onnx").write_bytes(b"left by macOS")
    np.savez("feed.npz", **FEED)
    return tmp_path / "published"


@pytest.fixture
def bench(capfd, monkeypatch):
    """Runs the command on a made-up clock. `rounds` has stock's time and Octavo's, as seconds or as a `Call`."""

    def call(line, rounds=((2, 1),) * 7, free_cores=64):
        def measure(calls, pair, threads, _):
            turns = [
                [[x if isinstance(x, Call) else Call(x, x)] for x in column] for column in zip(*rounds, strict=True)
            ]
            return Timing({name: turns[name == "octavo"] for name in calls}, threads, free_cores)

        monkeypatch.setattr("octavo.analysis.benchmark.time_until_sure", measure)
        capfd.readouterr()
        status, printed = main(["bench", *line.split()]), capfd.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in line else printed.out

    return call


@pytest.fixture
def hub(repository, tmp_path, monkeypatch):
    """Stands for huggingface_hub, and serves the folder as someone/network. Gives the list of what was asked."""
    module, asked = ModuleType("huggingface_hub"), []

    def list_repo_files(name):
        asked.append(name)
        if name != "someone/network":
            raise RuntimeError("404\nRepository Not Found")
        return [path.relative_to(repository).as_posix() for path in repository.rglob("[!.]*") if path.is_file()]

    def hf_hub_download(name, file):
        asked.append(file)
        (copy := tmp_path / "downloads" / file).parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(repository / file, copy))

    module.__spec__ = ModuleSpec("huggingface_hub", None)
    module.list_repo_files, module.hf_hub_download = list_repo_files, hf_hub_download
    monkeypatch.setitem(sys.modules, "huggingface_hub", module)
    return asked


def advised_session(printed):
    code = "\n".join(line.strip() for line in printed.splitlines() if line.startswith(("    path =", "    session =")))
    variables = {"octavo": octavo, "huggingface_hub": sys.modules.get("huggingface_hub")}
    exec(code, variables)
    return variables["session"]


@pytest.mark.parametrize(
    ("files", "chosen", "twin"),
    [
        ("model_bnb4 model_fp16 model_int8 model_q4 model_quantized model", "model_quantized", "model"),
        ("model model_O3 model_qint8_avx512_vnni model_quint8_avx2", "model_quint8_avx2", "model"),
        ("net.int8 net", "net.int8", "net"),
        ("ResNet50-v1-12-qdq resnet50-v1-12", "ResNet50-v1-12-qdq", "resnet50-v1-12"),
        ("float model", "model", "float"),
        ("model_fp32 model", "model", "model_fp32"),
        ("float int8", "int8", "float"),
        ("model_fp16 model_q4", "model_q4", None),
        ("model_fp16 model", "model", None),
        ("a/model b/model_int8", None, None),
        ("fast model", "model", None),
        ("encoder_model decoder_model encoder_model_quantized", None, None),
    ],
)
def test_forms_are_told_by_name(files, chosen, twin):
    models = [f"{name}.onnx" for name in files.split()]
    assert variants.choose(models, wants_float=False) == (chosen and f"{chosen}.onnx")
    assert not chosen or variants.float_twin(f"{chosen}.onnx", models) == (twin and f"{twin}.onnx")
    assert not twin or variants.choose(models, wants_float=True) == f"{twin}.onnx"


@pytest.mark.parametrize(
    "name",
    ["published", "published/onnx/model_quantized.onnx", "someone/network", "someone/network:model_quantized.onnx"],
)
def test_the_float_twin_is_found(bench, hub, name):
    result = bench(f"{name} --inputs feed.npz --json")
    truth, stock = (answer(f"published/onnx/{file}.onnx").ravel() for file in ("model", "model_quantized"))
    cosine = np.dot(truth / np.linalg.norm(truth), stock / np.linalg.norm(stock))
    assert (result["model"], result["reference"]) == ("model_quantized.onnx", "float")
    assert result["engines"]["stock"]["cosine"] == pytest.approx(cosine, abs=1e-6)  # Float32's rounding.
    assert bool(hub) == name.startswith("someone")


def test_only_what_is_needed_is_downloaded(bench, hub, repository):
    path = repository / "onnx/model_quantized.onnx"
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
    printed = bench("someone/network --no-float --inputs feed.npz")
    assert hub == ["someone/network", "onnx/model_quantized.onnx", "onnx/weights.bin"]
    assert "does not say which is the more accurate" in printed
    assert advised_session(printed).outcome.startswith("rewritten")
    assert main(["explain", "someone/network", "--no-run"]) == 0


@pytest.mark.parametrize("damage", ["quantized", "other inputs", "pointer"])
def test_a_false_twin_is_passed_over(bench, repository, damage):
    twin = repository / "onnx/model.onnx"
    if damage == "other inputs":
        onnx.save(onnx.compose.add_prefix(onnx.load(twin), "other_"), twin)
    else:
        quantized = (repository / "onnx/model_quantized.onnx").read_bytes()
        twin.write_bytes(quantized if damage == "quantized" else b"version https://git-lfs.github.com/spec/v1")
    result = bench("published --json")
    assert result["reference"] == "stock"
    assert "not used as the float original" in result["notes"][0]


def test_the_advised_line_works_for_any_name(bench, repository):
    name = "a'b\"\\c.onnx"
    shutil.copy(repository / "onnx/model.onnx", name)
    printed = bench(f"{name} --quantize")
    assert "Octavo is 2.00 times as fast as stock onnxruntime." in printed
    assert "Its answers against the float model's: cosine" in printed
    session = advised_session(printed)
    assert session.outcome.startswith("quantized")
    assert_close(session.run(None, FEED)[0], answer(name))


@pytest.mark.parametrize("pair", ["{} saved.onnx", "saved.onnx {}"])
def test_a_saved_model_runs_beside_its_original(bench, pair):
    original = "published/onnx/model_quantized.onnx"
    weights = matrices(3)
    weights["w1"][:, ::4] *= -1
    octavo.optimize(dynamic(mlp(Path("damaged.onnx"), weights=weights)), "saved.onnx")
    printed = bench(pair.format(original))
    assert "further from the float model's than stock's" in printed
    assert ast.literal_eval(printed.rpartition("InferenceSession")[2]) == "saved.onnx"
    assert "octavo bench ORIGINAL SAVED" in bench("saved.onnx")


def test_a_portable_result_is_judged_by_its_float_original(bench):
    octavo.quantize("published/onnx/model.onnx", "plain.onnx", portable=True)
    result = bench("published/onnx/model.onnx plain.onnx --json")
    assert (result["model"], list(result["engines"])) == ("plain.onnx", ["float", "stock", "octavo"])


@pytest.mark.parametrize(
    ("line", "expected", "asks_the_hub"),
    [
        ("private/model.onnx", "No such file", False),
        ("published/mistyped", "No such file", False),
        ("someone/else", "hub did not give it: 404 Repository Not Found", True),
        ("someone/network:other.onnx", "someone/network:onnx/model.onnx, someone/network:onnx/model_quantized", True),
        ("empty", "holds no .onnx file", False),
        ("published published", "what 'optimize' or 'quantize' made", False),
    ],
)
def test_a_wrong_name_gets_one_line(bench, hub, line, expected, asks_the_hub):
    Path("empty").mkdir()
    (message,) = bench(line).splitlines()
    assert expected in message
    assert bool(hub) == asks_the_hub


def test_the_hub_needs_its_package(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in bench("someone/network")


INTERRUPTED = [(Call(2 + wait, 2), Call(7 - wait, 1)) for wait in range(7)]


@pytest.mark.parametrize(
    ("flags", "rounds", "free_cores", "expected"),
    [
        ("", [(2 * drift, drift) for drift in range(1, 8)], 2, "2.00 times as fast as stock"),
        ("", INTERRUPTED, 0, "2.00 times as fast as stock"),
        ("--threads 2", INTERRUPTED, 2, "cannot be trusted: 2 threads did not have 2 cores"),
        ("--threads 2", [(2, 1)] * 7, 1, "cannot be trusted: 2 threads did not have 2 cores"),
        ("", [(2 + noise / 7, 1) for noise in range(7)], 2, "cannot be trusted: the times varied"),
        ("", [(2, 1)] * 3, 2, "cannot be trusted: there were too few rounds"),
        ("", [(1.01, 1)] * 7, 2, "about as fast as stock"),
        ("", [(1, 1.5)] * 7, 2, "it takes 1.50 times as long"),
    ],
)
def test_the_verdict_on_speed(bench, flags, rounds, free_cores, expected):
    result = bench(f"published --json {flags}", rounds, free_cores)
    assert expected in result["verdict"][0]
    assert result["reliable"] == ("cannot" not in expected)


def test_no_gain_gets_no_line_to_change(bench):
    printed = bench("published/onnx/model.onnx", [(1, 1)] * 7)
    assert "InferenceSession" not in printed
    assert "octavo bench published/onnx/model.onnx --quantize" in printed


@pytest.mark.parametrize(("count", "low"), [(5, 0), (6, 1), (9, 2), (20, 6), (100, 40)])
def test_the_range_of_a_median(count, low):
    """The ranks are those of the sign test's tables, at 5% on both sides together."""
    found = median_with_range(range(1, count + 1))
    assert (found.low, found.high) == (low, count + 1 - low if low else math.inf)


@pytest.mark.parametrize(("noise", "enough"), [(0.001, True), (0.9, False)])
def test_timing_goes_on_while_it_is_unsure(monkeypatch, rng, noise, enough):
    now = [0.0]

    def take_turn(call, seconds):
        now[0] += 0.1
        return [Call(*[1 + noise * rng.uniform(-1, 1)] * 2)]

    monkeypatch.setattr(timing, "_take_turn", take_turn)
    monkeypatch.setattr(timing, "time", ModuleType("time"))
    vars(timing.time).update(perf_counter=lambda: now[0], process_time=lambda: now[0])
    rounds = len(timing.time_until_sure({"a": None, "b": None}, ("a", "b"), threads=1).turns["a"])
    assert rounds == 20 if enough else rounds > 100


@pytest.fixture
def short_turns(monkeypatch):
    monkeypatch.setattr("octavo.analysis.microbenchmarks._TURN_SECONDS", 0)
    monkeypatch.setattr("cpuinfo.get_cpu_info", lambda: {"brand_raw": "Some CPU"})


@pytest.fixture
def one_layer(short_turns, monkeypatch):
    monkeypatch.setattr(microbenchmarks, "_cases", lambda: [layers.integer_gemm(20, 64, 32)])


def test_kernels_are_timed_on_octavos_operators(short_turns, monkeypatch, capfd, cache_folder):
    outcomes, open_octavo = [], microbenchmarks.open_octavo

    def spy(*arguments):
        outcomes.append((session := open_octavo(*arguments)).outcome)
        return session

    monkeypatch.setattr(microbenchmarks, "open_octavo", spy)
    environment = dict(os.environ)
    assert main(["bench", "--kernels", "--rounds", "1", "--json"]) == 0
    printed = json.loads(capfd.readouterr().out)
    assert printed["cpu"] == "Some CPU"
    assert len(printed["layers"]) == 15
    assert all(min(layer["milliseconds"][name] for name in ("stock", _native.isa())) > 0 for layer in printed["layers"])
    assert all(outcome.startswith("rewritten") for outcome in outcomes)
    assert os.environ == environment
    assert not cache_folder.exists()


def test_kernels_beside_those_without_matrix_instructions(one_layer, monkeypatch, capfd):
    supported = [isa for isa in _native.supported_isas() if isa != "amx"]  # The system might refuse that one.
    monkeypatch.setattr(_native, "supported_isas", lambda: supported)
    monkeypatch.setattr(microbenchmarks, "_MATRIX_ISAS", supported[-1:])
    monkeypatch.delenv("OCTAVO_ISA")
    assert main(["bench", "--kernels"]) == 0
    title, _, _, headings, _, row, *_ = capfd.readouterr().out.splitlines()
    assert title.startswith("Some CPU")
    assert headings.split()[2::2] == supported[-2:]
    assert row.split()[:3] == ["int8", "GEMM", "20x64x32"]

    monkeypatch.setattr(np, "array_equal", lambda *_: False)
    assert main(["bench", "--kernels"]) == 1
    assert "give different results for int8 GEMM" in capfd.readouterr().out


def test_kernels_take_no_model(capfd):
    for words in ["bench"], ["bench", "model.onnx", "--kernels"]:
        with pytest.raises(SystemExit, match="2"):
            main(words)
    assert main(["bench", "--kernels", "--shape", "1x2"]) == 1
    assert "takes no" in capfd.readouterr().err
