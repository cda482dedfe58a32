"""Holds the folders to the order that docs/architecture.md gives them."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE, SOURCES = ROOT / "python/octavo", ROOT / "csrc"

# Each may use only those before it.
PYTHON_LAYERS = [
    "_native",
    "release",
    "errors",
    "text",
    "report",
    "wire",
    "dependencies",
    "library",
    "format",
    "kernels",
    "graph",
    "paddle",
    "files",
    "rewrite",
    "web",
    "optimizer",
    "quantizer",
    "runtime",
    "session",
    "analysis",
    "cli",
    "__main__",
]
REWRITE_LAYERS = [
    "drafts",
    "stage",
    "match",
    "conditions",
    "emit",
    "dialects",
    "normalize",
    "fuse",
    "lower",
    "padding",
    "guard",
    "finish",
    "pipeline",
    "reporting",
]
CPP_LAYERS = ["base", "simd", "kernels", "ops", "hosts"]


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


@pytest.fixture(scope="module")
def imports():
    """Each module's imports from the package, those inside functions too."""
    paths = {module_name(path): path for path in PACKAGE.rglob("*.py")}
    known, found = {*paths, "octavo._native"}, {}
    for module, path in paths.items():
        found[module] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names} & known
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                found[module] |= {name if name in known else node.module for name in names} & known
    return found


def test_no_import_cycle(imports):
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.parametrize(("package", "layers"), [("octavo", PYTHON_LAYERS), ("octavo.rewrite", REWRITE_LAYERS)])
def test_python_folders_use_only_earlier_ones(imports, package, layers):
    def place(module):
        return layers.index(module.removeprefix(f"{package}.").split(".")[0])

    inside = [(a, b) for a in imports for b in imports[a] if all(x.startswith(f"{package}.") for x in (a, b))]
    assert inside
    assert [(a, b) for a, b in inside if place(b) > place(a)] == []


def test_cpp_folders_use_only_earlier_ones():
    includes = [
        (path.relative_to(SOURCES), folder)
        for path in SOURCES.rglob("*")
        if path.suffix in {".h", ".cpp"}
        for folder in re.findall(r'#include "(\w+)/', path.read_text(encoding="utf-8"))
    ]
    assert includes
    assert [(a, b) for a, b in includes if CPP_LAYERS.index(b) > CPP_LAYERS.index(a.parts[0])] == []


def test_no_folder_holds_more_than_twenty_sources():
    paths = (path for top in (PACKAGE, SOURCES, ROOT / "bench", ROOT / "tests") for path in top.rglob("*"))
    counts = Counter(path.parent for path in paths if path.suffix in {".py", ".h", ".cpp"})
    assert {folder: count for folder, count in counts.items() if count > 20} == {}
