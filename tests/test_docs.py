"""The manual's examples run, and its links lead somewhere.

A page's `python` blocks, and the `octavo` lines of its `sh` blocks, run in order in a folder that `files` fills. The
blocks share their variables, and start with `np`, `octavo` and an input `x`. These are left out:

- a block that imports a package which Octavo does not depend on (tests/integrations runs those recipes);
- a block with a comment that starts with "Needs", as in `# Needs the download above.`;
- `octavo demo`, which has a test of its own.
"""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import octavo
from octavo import _native, kernels
from octavo.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
AVAILABLE = {*sys.stdlib_module_names, "numpy", "octavo", "onnx", "onnx_ir", "onnxruntime"}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
X = np.random.default_rng(0).standard_normal((32, 64), np.float32)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def float_model():
    """Two layers on the first 64 columns of `x`, so that an example's `--shape` may be wider."""
    rng = np.random.default_rng(1)
    constants = {name: rng.standard_normal((64, 64), np.float32) / 8 for name in ("w0", "w1")}
    nodes = [
        helper.make_node("Gather", ["x", "columns"], ["rows"], axis=1),
        helper.make_node("MatMul", ["rows", "w0"], ["product"], "first"),
        helper.make_node("Relu", ["product"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "w1"], ["y"], "second"),
    ]
    graph = helper.make_graph(
        nodes,
        "example",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "width"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 64])],
        [numpy_helper.from_array(array, name) for name, array in {**constants, "columns": np.arange(64)}.items()],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Everything that the examples name."""
    folder = tmp_path_factory.mktemp("manual")
    onnx.save(float_model(), folder / "float.onnx")
    octavo.quantize(folder / "float.onnx", folder / "model.onnx", portable=True)
    (folder / "data").mkdir()
    for name in "samples.npz", "data/0.npz", "data/1.npz":
        np.savez(folder / name, x=X)
    (folder / "app.py").write_text("import onnxruntime\n\nonnxruntime.InferenceSession('float.onnx')\n")
    # These two fixtures are one network, and have the same weights.
    for name in "static/model.pdmodel", "json/model.json", "static/model.pdiparams":
        shutil.copy(ROOT / "tests/paddle/fixtures" / name, folder)
    return folder


def imports(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def run_command(line):
    words = shlex.split(line, comments=True)[1:]
    words = [str(path) for word in words for path in (sorted(Path().glob(word)) if "*" in word else [word])]
    if words[0] == "run":  # It replaces its process.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run([sys.executable, "-m", "octavo", *words], check=True, env={**os.environ, "PATH": path})
    elif words[0] != "demo":
        assert main([*words, "--rounds=1"] if words[0] == "bench" else words) == 0, line


@every_page
def test_examples(page, files, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "examples"))
    patch = octavo.patch

    def patch_for_this_test(**options):
        made = patch(**options)
        request.addfinalizer(made.undo)
        return made

    monkeypatch.setattr(octavo, "patch", patch_for_this_test)
    monkeypatch.setattr("octavo.analysis.benchmark._megabytes", lambda *_: 0.0)  # It starts a process for each engine.
    monkeypatch.setattr("octavo.analysis.timing._TURN_SECONDS", 0)
    text, variables = page.read_text(encoding="utf-8"), {"np": np, "octavo": octavo, "x": X}
    for block in FENCE.finditer(text):
        language, code = block[1], textwrap.dedent(block[2])
        if "# Needs" in code:
            continue
        if language == "python" and set(imports(code)) <= AVAILABLE:
            lines_before = "\n" * text.count("\n", 0, block.start(2))  # So that a traceback points into the page.
            exec(compile(lines_before + code, page, "exec"), variables)
        elif language == "sh":
            for line in re.findall(r"^octavo .*", code.replace("\\\n", " "), re.MULTILINE):
                run_command(line)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(link)] == []


@pytest.mark.parametrize(
    ("page", "names"), [("api.md", [*octavo.__all__, *kernels.__all__]), ("format.md", _native.OPERATORS)]
)
def test_nothing_is_left_out(page, names):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert [name for name in names if not re.search(rf"^{name}\(|`{name}[`(]", text, re.MULTILINE)] == []


@pytest.mark.parametrize("page", ["README.md", "docs/installing.md"])
def test_the_install_line_for_other_runtimes_lacks_only_onnxruntime(page):
    (line,) = re.findall(
        r"^pip install --no-deps \. && pip install (.*)", (ROOT / page).read_text("utf-8"), re.MULTILINE
    )
    required = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    assert shlex.split(line) == [name for name in required if not name.startswith("onnxruntime")]
