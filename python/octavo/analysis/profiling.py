"""What onnxruntime really runs, read from its optimized graph and its profile."""

import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from octavo.analysis import engines
from octavo.analysis.lineage import counterparts
from octavo.files.feeds import Feed
from octavo.graph.heavy_nodes import computes_in_integers, is_heavy
from octavo.library import opening, register

_RUNS = 3
_CONTAINERS = {"If", "Loop", "Scan"}  # The nodes inside are in the profile too.


@dataclass(frozen=True)
class Kernel:
    """A heavy node as it ran."""

    origin: str  # The name of its node in the model that was profiled.
    operator: str
    in_integers: bool
    share: float


@dataclass(frozen=True)
class Profile:
    kernels: list[Kernel]
    other: dict[str, float]  # The share of each remaining operator, largest first.
    milliseconds: float  # All kernels of one run. The profiler adds a little to each.


def _microseconds(trace: Path) -> Counter[tuple[str, str]]:
    """By node name and operator, without the first run, which allocates."""
    events = json.loads(trace.read_text(errors="replace"), strict=False)
    warm = min(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    spent: Counter[tuple[str, str]] = Counter()
    for event in events:
        if event["ts"] >= warm and event["name"].endswith("_kernel_time"):
            operator = event["args"]["op_name"]
            if operator not in _CONTAINERS:
                spent[event["name"].removesuffix("_kernel_time"), operator] += event["dur"]
    return spent


def profile(model: ir.Model, name: str, feed: Feed, threads: int) -> Profile:
    """Runs the model as it stands, without rewriting it. Its nodes must have names of their own."""
    # onnxruntime writes names into its JSON unescaped, so the nodes run under plain ones.
    names = {node: node.name for node in model.graph.all_nodes()}
    real = {f"n{index}": original or "" for index, original in enumerate(names.values())}
    try:
        for node, alias in zip(names, real, strict=True):
            node.name = alias
        graph, spent = _run(model, name, feed, threads)
        origins = counterparts(graph, model)
    finally:
        for node, original in names.items():
            node.name = original
    total = spent.total() or 1
    kernels = []
    for node in filter(is_heavy, graph.graph.all_nodes()):
        if (origin := origins.get(node.name or "")) is not None:
            share = spent.pop((node.name or "", node.op_type), 0) / total
            kernels.append(Kernel(real[origin], node.op_type, computes_in_integers(node), share))
    other: Counter[str] = Counter()
    for (_, operator), duration in spent.items():
        other[operator] += duration
    return Profile(kernels, {operator: time / total for operator, time in other.most_common()}, total / _RUNS / 1e3)


def _run(model: ir.Model, name: str, feed: Feed, threads: int) -> tuple[ir.Model, Counter[tuple[str, str]]]:
    with tempfile.TemporaryDirectory(prefix="octavo-") as folder:
        options, optimized = register(engines.quiet_options(threads)), str(Path(folder, "optimized.onnx"))
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        options.optimized_model_filepath = optimized
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
        with opening(name):
            session = engines.open_stock(engines.stage(model, folder, "model"), options)
        for _ in range(1 + _RUNS):
            engines.run(session, feed, name)
        spent = _microseconds(Path(session.end_profiling()))
        return ir.from_proto(onnx.load(optimized, load_external_data=False)), spent
