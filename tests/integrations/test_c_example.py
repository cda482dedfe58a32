import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import octavo
from support.small_models import WIDTH, answer, assert_close, dynamic, mlp

PREFIX = os.environ.get("ONNXRUNTIME_PREFIX")
SOURCE = Path(__file__).parents[2] / "examples/c/run_model.c"


@pytest.mark.skipif(not PREFIX, reason="needs ONNXRUNTIME_PREFIX")
def test_c_program_runs_a_saved_model(tmp_path):
    original, saved, program = mlp(tmp_path / "float.onnx"), tmp_path / "fast.onnx", tmp_path / "run_model"
    octavo.optimize(dynamic(original), saved)
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{PREFIX}/include/onnxruntime/core/session"]
    libraries = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lonnxruntime"]
    subprocess.run(["cc", *flags, SOURCE, "-o", program, *libraries], check=True)
    printed = subprocess.run([program, octavo.library_path(), saved], capture_output=True, text=True, check=True)
    ramp = (np.arange(WIDTH, dtype=np.float32)[None] % 16) / 8 - 1
    assert_close(np.array(printed.stdout.split(), np.float32), answer(original, {"x": ramp}))
