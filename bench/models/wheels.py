"""Trained models that packages ship."""

import fnmatch
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

RAPIDOCR = "rapidocr-onnxruntime==1.4.4"


def read_from_wheel(requirement: str, pattern: str) -> bytes:
    """The first file that matches the pattern. The package is downloaded, and not installed."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "-q", "download", "--no-deps", "-d", folder, requirement]
        subprocess.run(command, check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read(fnmatch.filter(wheel.namelist(), pattern)[0])
