"""A bound on what more cores can gain: each task is timed on one thread, and laid on the first idle ideal core.

A node that stays in onnxruntime is serial, and counts with the node of Octavo's before it. Waking a thread and
sharing the memory's bandwidth are free.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import octavo
from bench.harness import tables
from bench.harness.engines import Feed
from bench.models.applications import APPLICATIONS
from bench.models.catalog import recipe_named
from bench.models.exporting import built, name_of
from bench.models.folder import given_to_octavo
from bench.models.workloads import WORKLOADS
from octavo.analysis.engines import quiet_options

_WARMING_RUNS, _TIMED_RUNS = 4, 7
_LIBRARY = octavo.library_path().encode()


def _compile(folder: Path) -> Path:
    here, result = Path(__file__).parent, folder / "ideal_cores.so"
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", f"-I{here.parent / 'csrc'}"]
    subprocess.run(["c++", *flags, here / "harness" / "ideal_cores.cpp", "-o", result, "-ldl", "-pthread"], check=True)
    return result


def _open(model: Path, library: Path, profiles: bool = False) -> ort.InferenceSession:
    options = quiet_options(1)
    options.register_custom_ops_library(str(library))
    options.enable_profiling, options.profile_file_prefix = profiles, str(model.with_name("profile"))
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def _nodes_in_order(model: Path, feed: Feed) -> list[onnx.NodeProto]:
    """Octavo's nodes, in the order in which they run. This takes a separate run, since the profiler slows it."""
    nodes = onnx.load(model, load_external_data=False).graph.node
    ours = {f"{node.name}_kernel_time": node for node in nodes if node.domain == "ai.octavo"}
    session = _open(model, Path(octavo.library_path()), profiles=True)
    session.run(None, feed)
    events = json.loads(Path(session.end_profiling()).read_text())
    return [ours[event["name"]] for event in events if event["name"] in ours]


def _best_seconds(model: Path, feed: Feed, shim: Path, counts: tuple[int, ...]) -> np.ndarray:
    """For each count of cores, the time before Octavo's first node, and from each of its nodes to the next."""
    control, sessions = ctypes.CDLL(str(shim)), []
    control.seconds.restype = ctypes.c_double

    def run(session: ort.InferenceSession, cores: int, is_counted: bool) -> list[float]:
        control.start_run(_LIBRARY, cores, is_counted)
        session.run(None, feed)
        return list(map(control.seconds, range(control.end_run())))

    control.start_run(_LIBRARY, 1, False)
    for cores in counts:
        sessions.append((_open(model, shim), cores))
        for _ in range(_WARMING_RUNS):
            run(*sessions[-1], is_counted=True)
    return np.min([[run(*each, is_counted=False) for each in sessions] for _ in range(_TIMED_RUNS)], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=recipe_named, default=[*WORKLOADS, *APPLICATIONS], metavar="NAME")
    parser.add_argument("--cores", type=int, default=8)
    arguments, gains = parser.parse_args(), []
    tables.header("workload", f"bound on {arguments.cores} cores", "share of that time lost, by operator")
    with tempfile.TemporaryDirectory() as scratch:
        shim, model = _compile(Path(scratch)), Path(scratch, "model.onnx")
        for recipe in arguments.models:
            folder, feed = built(recipe)
            given, quantize = given_to_octavo(folder)
            (octavo.quantize if quantize else octavo.optimize)(given, model)
            one, many = _best_seconds(model, feed, shim, (1, arguments.cores))
            operators = ["the start", *(node.op_type for node in _nodes_in_order(model, feed))]
            losses: dict[str, float] = defaultdict(float)
            for operator, lost in zip(operators, many - one / arguments.cores, strict=True):
                losses[operator] += lost / many.sum()
            worst = sorted(losses, key=losses.__getitem__, reverse=True)[:3]
            gains.append(one.sum() / many.sum())
            tables.row(name_of(recipe), f"{gains[-1]:.1f}", ", ".join(f"{name} {losses[name]:.0%}" for name in worst))
    tables.row("geometric mean", f"{statistics.geometric_mean(gains):.1f}", "")


if __name__ == "__main__":
    main()
