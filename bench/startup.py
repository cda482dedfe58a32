"""What it costs a new process to reach its first answer, and what workers that serve one model hold. Linux only."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

import octavo
from bench.harness import tables
from bench.models.applications import APPLICATIONS
from bench.models.catalog import recipe_named
from bench.models.exporting import built
from bench.models.folder import given_to_octavo
from bench.models.workloads import WORKLOADS

# All that the measured process runs. It imports nothing that a user's program would not.
_OPEN = """
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
import {package}
session = {package}.InferenceSession({model!r}, options, ["CPUExecutionProvider"]{keywords})
session.run(None, dict(numpy.load({inputs!r})))
"""
_REPORT = """
import time
status = dict(line.split(":") for line in open("/proc/self/status"))
print(time.monotonic(), status["VmHWM"].split()[0], status["VmRSS"].split()[0])
"""
_APPLICATION = """
print("ready", flush=True)
def application(environment, respond):
    respond("204 No Content", [])
    return []
"""


class Start(NamedTuple):
    seconds: float
    peak: float  # Megabytes.
    resident: float


def _program(package: str, model: Path, inputs: Path, quantize: bool = False) -> str:
    keywords = ", quantize=True" * quantize
    return _OPEN.format(package=package, model=str(model), inputs=str(inputs), keywords=keywords)


def _start(program: str, python: str = sys.executable) -> Start:
    began = time.monotonic()
    answered, peak, resident = map(float, subprocess.check_output([python, "-c", program + _REPORT]).split())
    return Start(answered - began, peak * 1024 / 1e6, resident * 1024 / 1e6)


def _median(starts: list[Start]) -> Start:
    return Start(*map(statistics.median, zip(*starts, strict=True)))


def _programs(folder: Path, scratch: Path) -> dict[str, str]:
    inputs, saved = folder / "inputs.npz", scratch / f"{folder.name}.onnx"
    given, quantize = given_to_octavo(folder)
    (octavo.quantize if quantize else octavo.optimize)(given, saved)
    return {
        "stock": _program("onnxruntime", folder / "model.onnx", inputs),
        "original": _program("octavo", given, inputs, quantize),
        "saved": _program("octavo", saved, inputs),
    }


def warm(folders: list[Path], scratch: Path, arguments: argparse.Namespace) -> None:
    tables.header("model", "stock, ms", "cached", "saved", "stock's peak, MB", "cached", "saved")
    for folder in folders:
        programs = _programs(folder, scratch)
        _start(programs["original"])
        rounds = [[_start(program) for program in programs.values()] for _ in range(arguments.rounds)]
        stock, *ours = (_median(list(starts)) for starts in zip(*rounds, strict=True))
        times, peaks = [f"{x.seconds / stock.seconds:.2f}" for x in ours], [f"{x.peak / stock.peak:.2f}" for x in ours]
        tables.row(folder.name, f"{1e3 * stock.seconds:.0f}", *times, f"{stock.peak:.0f}", *peaks)


def first(folders: list[Path], scratch: Path, arguments: argparse.Namespace) -> None:
    other = ["the other release, ms"] if arguments.other_python else []
    tables.header("model", "first opening, ms", *other, "resident beyond a warm start, MB")
    for folder in folders:
        program, ours, theirs = _programs(folder, scratch)["original"], [], []
        for _ in range(arguments.rounds):
            shutil.rmtree(os.environ["OCTAVO_CACHE"], ignore_errors=True)
            theirs += [_start(program, arguments.other_python)] if other else []
            shutil.rmtree(os.environ["OCTAVO_CACHE"], ignore_errors=True)
            ours.append(_start(program))
        times = [f"{1e3 * _median(starts).seconds:.0f}" for starts in (ours, theirs) if starts]
        tables.row(folder.name, *times, f"{_median(ours).resident - _start(program).resident:.0f}")


def _serving_megabytes(program: str, scratch: Path) -> float:
    """Of two workers. A page that several processes share counts in part for each."""
    (scratch / "served.py").write_text(program + _APPLICATION)
    command = [sys.executable, "-m", "gunicorn", "--workers=2", "--bind=unix:socket", "--log-level=error", "served"]
    with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            ready = ""
            while ready.count("ready") < 2:
                if not (line := server.stdout.readline()):
                    raise RuntimeError("gunicorn stopped")
                ready += line
            return sum(worker.memory_full_info().pss for worker in psutil.Process(server.pid).children()) / 1e6
        finally:
            server.terminate()


def workers(folders: list[Path], scratch: Path, arguments: argparse.Namespace) -> None:
    tables.header("model", "two workers in stock, MB", "from an empty cache", "cached", "saved with --external-data")
    for folder in folders:
        programs, shared = _programs(folder, scratch), scratch / "shared.onnx"
        octavo.optimize(scratch / f"{folder.name}.onnx", shared, external_data=True)
        shutil.rmtree(os.environ["OCTAVO_CACHE"], ignore_errors=True)
        served = programs["stock"], *[programs["original"]] * 2, _program("octavo", shared, folder / "inputs.npz")
        tables.row(folder.name, *(f"{_serving_megabytes(program, scratch):.0f}" for program in served))


_PARTS = {part.__name__: part for part in (warm, first, workers)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", type=recipe_named, metavar="NAME", help="by default, every workload")
    parser.add_argument("--part", action="append", choices=list(_PARTS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--other-python", metavar="PYTHON", help="one with another release, to compare first openings")
    arguments = parser.parse_args()
    folders = [built(recipe)[0] for recipe in arguments.recipes or (*WORKLOADS, *APPLICATIONS)]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OCTAVO_CACHE"] = str(Path(scratch, "cache"))
        for name in arguments.part or _PARTS:
            _PARTS[name](folders, Path(scratch), arguments)


if __name__ == "__main__":
    main()
