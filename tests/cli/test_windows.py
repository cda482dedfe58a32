"""The package must not need what Python lacks on Windows. This takes those things away, and is no run on Windows."""

import subprocess
import sys

import pytest

from support.small_models import dynamic, mlp

PROGRAM = """
import ctypes, os, signal, sys
import numpy, onnx, onnx_ir, onnxruntime, platformdirs, psutil, rich.console
from octavo import library

library._FILE_NAMES["win32"] = os.path.basename(library.library_path())
sys.platform, sys.modules["fcntl"] = "win32", None
del signal.SIGHUP, os.O_DIRECTORY, os.O_NOFOLLOW, os.chown, os.getuid, os.major, os.memfd_create
ctypes.CDLL = lambda name, load=ctypes.CDLL: load(os.fspath(name))  # Windows has no library called None.

import octavo
from octavo.cli import main

for _ in range(2):  # The second replaces the file.
    assert main(["optimize", sys.argv[1], "fast.onnx"]) == 0
assert main(["explain", sys.argv[1]]) == 0
assert octavo.InferenceSession(sys.argv[1]).outcome.startswith("rewritten")
del os.execvpe
main(["run", sys.executable, "-c", "raise SystemExit(7)"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it takes away what Linux has")
def test_a_model_is_saved_explained_and_opened_without_posix(tmp_path):
    model = dynamic(mlp(tmp_path / "m.onnx"))
    assert subprocess.call([sys.executable, "-c", PROGRAM, model], cwd=tmp_path) == 7
    assert not list(tmp_path.glob(".octavo-*"))
