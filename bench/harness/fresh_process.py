"""Memory and start-up time, each in a new process, which can reuse nothing. Linux only."""

import importlib
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import octavo
from bench.harness import engines


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(action: str, model: Path, other: Path) -> tuple[float, float]:
    """Seconds to open or to rewrite, and the peak of resident megabytes beyond the interpreter's.

    `action` is "stock" or "saved", which run the model on the inputs in `other`; or "optimize", which writes `other`.
    """
    printed = subprocess.check_output([sys.executable, "-m", __name__, action, model, other])
    seconds, megabytes = map(float, printed.split())
    return seconds, megabytes


def _run(action: str, model: Path, other: Path) -> None:
    feed = None if action == "optimize" else dict(np.load(other))
    if action == "optimize":
        importlib.import_module("octavo.optimizer")  # Importing is not part of the figures.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = _megabytes("VmRSS"), time.perf_counter()
    if feed is None:
        octavo.optimize(model, other)
    else:
        run = {"stock": engines.stock, "saved": engines.saved}[action](model)
    seconds = time.perf_counter() - start
    for _ in range(3) if feed else ():
        run(feed)
    print(seconds, _megabytes("VmHWM") - before)


if __name__ == "__main__":
    _run(sys.argv[1], *map(Path, sys.argv[2:]))
