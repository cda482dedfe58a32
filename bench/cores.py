"""A bound on what more cores can gain: each task is timed on one thread, and laid on the first idle ideal core.

Nodes that stay in onnxruntime count as serial. Waking a thread and sharing the memory's bandwidth count as free.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import onnx
import onnxruntime as ort

import octavo
from bench.harness import tables
from bench.harness.engines import Feed
from bench.models.applications import APPLICATIONS
from bench.models.catalog import recipe_named
from bench.models.exporting import built, name_of
from bench.models.workloads import WORKLOADS
from octavo.analysis.engines import quiet_options

_WARMING_RUNS, _TIMED_RUNS = 4, 7
_LIBRARY = octavo.library_path().encode()


def _compile(folder: Path) -> Path:
    here, result = Path(__file__).parent, folder / "ideal_cores.so"
    flags = ["-std=c++20", "-O2", "-shared", "-fPIC", f"-I{here.parent / 'csrc'}"]
    subprocess.run(["c++", *flags, here / "harness" / "ideal_cores.cpp", "-o", result, "-ldl", "-pthread"], check=True)
    return result


def _seconds(model: Path, feed: Feed, shim: Path, cores: int) -> dict[str, float]:
    """For each operator. A node counts with its best run."""
    control, options = ctypes.CDLL(str(shim)), quiet_options(1)
    control.saving.restype = ctypes.c_double
    control.configure(_LIBRARY, cores, True)
    options.register_custom_ops_library(str(shim))
    options.enable_profiling, options.profile_file_prefix = True, str(shim.with_name("profile"))
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    for run in range(_WARMING_RUNS + _TIMED_RUNS):
        if run == _WARMING_RUNS:
            control.configure(_LIBRARY, cores, False)
        session.run(None, feed)
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = [event for event in events if event["name"].endswith("_kernel_time")]
    ours = {node.name for node in onnx.load(model, load_external_data=False).graph.node if node.domain == "ai.octavo"}
    best: dict[tuple[str, str], float] = {}
    savings = map(control.saving, range(len(nodes)))
    for event in nodes[len(nodes) // (_WARMING_RUNS + _TIMED_RUNS) * _WARMING_RUNS :]:
        name, operator = event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]
        key = operator if name in ours else f"onnxruntime's {operator}", name
        best[key] = min(best.get(key, float("inf")), event["dur"] / 1e6 - (next(savings) if name in ours else 0))
    totals: dict[str, float] = defaultdict(float)
    for (operator, _), seconds in best.items():
        totals[operator] += seconds
    return totals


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
            if name_of(recipe).endswith("-own"):
                octavo.quantize(folder / "float.onnx", model)
            else:
                octavo.optimize(folder / "model.onnx", model)
            one, many = (_seconds(model, feed, shim, cores) for cores in (1, arguments.cores))
            losses = {name: (many[name] - one[name] / arguments.cores) / sum(many.values()) for name in many}
            worst = sorted(losses, key=losses.__getitem__, reverse=True)[:3]
            gains.append(sum(one.values()) / sum(many.values()))
            tables.row(name_of(recipe), f"{gains[-1]:.1f}", ", ".join(f"{name} {losses[name]:.0%}" for name in worst))
    tables.row("geometric mean", f"{statistics.geometric_mean(gains):.1f}", "")


if __name__ == "__main__":
    main()
