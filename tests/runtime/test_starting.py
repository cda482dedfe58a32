"""What a start imports, what it leaves in memory, and what it leaves on disk."""

import gc
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from numpy.testing import assert_array_equal

import octavo
from octavo.files import serializing
from support.small_models import FEED, dynamic, mlp, rows, save

HEAVY = ["google", "ml_dtypes", "onnx", "onnx_ir", "psutil", "cpuinfo", "rich", "sympy"]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return dynamic(mlp(tmp_path / "float.onnx")).rename("m.onnx")


def python(code, missing=()):
    """In a new process, to which some packages are not installed."""
    start = f"import sys; sys.modules.update(dict.fromkeys({list(missing)}))\n"
    done = subprocess.run([sys.executable, "-c", start + textwrap.dedent(code)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_deployment_needs_only_onnxruntime():
    octavo.optimize("m.onnx", "fast.onnx", external_data=True)
    copied = save("plain.onnx", [onnx.helper.make_node("Neg", ["x"], ["y"])], [rows("x")], [rows("y")], {})
    octavo.optimize(copied, "copied.onnx")
    code = """
        import pickle, warnings
        import numpy as np, onnxruntime as ort, octavo
        from octavo.cli import main

        warnings.simplefilter("error")
        x = {"x": np.ones((1, 64), np.float32)}
        session = octavo.InferenceSession("fast.onnx", ort.SessionOptions())
        assert "already optimized: of 3 heavy nodes, 3 in" in session.outcome
        plain = ort.InferenceSession("fast.onnx", octavo.register(ort.SessionOptions()))
        assert np.array_equal(pickle.loads(pickle.dumps(session)).run(None, x), plain.run(None, x))
        with octavo.patch():
            ort.InferenceSession("fast.onnx")
        octavo.InferenceSession(open("copied.onnx", "rb").read())
        assert (octavo.kernels.Linear(np.ones((64, 3), np.int8), 1.0)(x["x"]) == 64).all()
        assert main(["info"]) == 0 and main(["optimize", "m.onnx", "other.onnx"]) == 1
        for attempt in lambda: octavo.optimize, lambda: octavo.InferenceSession("m.onnx"):
            try:
                attempt()
            except (ImportError, octavo.RewriteWarning) as error:
                print(error, file=sys.stderr)
    """
    assert python(code, [*HEAVY, "platformdirs"]).stderr.count("pip install onnx onnx-ir") == 3


def test_a_cached_model_needs_no_rewriter(on_disk):
    octavo.InferenceSession("m.onnx"), octavo.InferenceSession("float.onnx", quantize=True)
    code = """
        import onnxruntime as ort, octavo
        print(octavo.InferenceSession("m.onnx", ort.SessionOptions()).outcome)
        print(octavo.InferenceSession("float.onnx", quantize=True).outcome)
    """
    assert python(code, HEAVY).stdout.count("rewritten: of 3 heavy nodes") == 2


def test_sympy_is_imported_only_when_onnx_ir_uses_it():
    python("""
        import octavo
        assert "onnxruntime" not in sys.modules
        assert octavo.InferenceSession("m.onnx").outcome.startswith("rewritten")
        assert "sympy" not in sys.modules
        import onnx_ir as ir
        assert (ir.SymbolicDim("max(n, 3)") + 1).evaluate({"n": 5}) == 6
        assert type(sys.modules["sympy"]) is type(sys)
    """)


@pytest.mark.parametrize("cached", [True, False])
def test_no_graph_waits_for_the_collector(cached, monkeypatch):
    def graphs():
        return sum(isinstance(item, ir.Graph) for item in gc.get_objects())

    if not cached:
        monkeypatch.setenv("OCTAVO_CACHE", "off")
    gc.collect()
    before = graphs()
    session = octavo.InferenceSession("float.onnx", quantize=True)
    assert (graphs(), gc.isenabled()) == (before, True)
    assert "rewritten" in session.outcome


def test_a_model_given_as_bytes_is_written_nowhere(tmp_path, cache_folder):
    (scratch := tmp_path / "scratch").mkdir()
    code = f"""
        import os
        os.environ["TMPDIR"] = {str(scratch)!r}
        import onnx, octavo
        data, proto = open("m.onnx", "rb").read(), onnx.load("float.onnx")
        written = []
        def watch(event, given):
            if event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR):
                written.append(given[0])
        sys.addaudithook(watch)
        sys.dont_write_bytecode = True
        sessions = octavo.InferenceSession(data), octavo.InferenceSession(proto, quantize=True)
        assert all("rewritten" in session.outcome for session in sessions)
        assert not written, written
        assert octavo.explain(data, measure=True)[0].share
        assert not [path for path in written if str(path).endswith((".onnx", ".data"))], written
        octavo.InferenceSession("m.onnx")
        os._exit(0)  # Nothing gets to tidy up.
    """
    python(code)
    assert not list(scratch.iterdir())
    assert len(list(cache_folder.glob("*"))) <= 1


def test_a_model_too_large_for_one_message_opens_without_a_cache(monkeypatch):
    truth = octavo.InferenceSession("m.onnx").run(None, FEED)
    monkeypatch.setenv("OCTAVO_CACHE", "off")
    monkeypatch.setattr(serializing, "MOST_INLINE_BYTES", 0)
    session = octavo.InferenceSession("m.onnx")
    gc.collect()
    clutter = [np.full(4096, 255, np.uint8) for _ in range(100)]  # Takes the place of any weights that were freed.
    assert_array_equal(session.run(None, FEED), truth)
    session.set_providers(["CPUExecutionProvider"])
    assert_array_equal(session.run(None, FEED), truth)
    assert clutter


@pytest.mark.parametrize("line", ["demo", "info"])
def test_commands_turn_telemetry_off_before_onnxruntime_loads(tmp_path, monkeypatch, line):
    """Against a stand-in, so that nothing can be sent."""
    (tmp_path / "onnxruntime.py").write_text(
        "import os\nprint(os.getenv('ORT_DISABLE_TELEMETRY'), flush=True)\nos._exit(0)"
    )
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert python(f"from octavo.cli import main; main({line.split()})").stdout.strip() == "1"


def test_run_leaves_telemetry_to_the_user(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    program = [sys.executable, "-c", "import os; print(os.getenv('ORT_DISABLE_TELEMETRY'))"]
    assert python(f"from octavo.cli import main; main({['run', *program]})").stdout.strip() == "None"


def test_the_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert octavo.__version__ == project["version"]
