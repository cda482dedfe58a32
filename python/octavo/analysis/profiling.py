"""What onnxruntime really runs, read from its optimized graph and its profile."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime as ort

from octavo.analysis import engines
from octavo.analysis.lineage import counterparts
from octavo.files import mending
from octavo.files.feeds import Feed
from octavo.files.staging import staging_folder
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


def _microseconds(trace: str) -> Counter[tuple[str, str]]:
    """By node name and operator, without the first run, which allocates."""
    events = json.loads(trace, strict=False)
    warm = min(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    spent: Counter[tuple[str, str]] = Counter()
    for event in events:
        if event["ts"] >= warm and event["name"].endswith("_kernel_time"):
            operator = event["args"]["op_name"]
            if operator not in _CONTAINERS:
                spent[event["name"].removesuffix("_kernel_time"), operator] += event["dur"]
    return spent


def profile(model: ir.Model, name: str, feed: Feed, threads: int, off_disk: bool) -> Profile:
    """Runs the model as it stands, without rewriting it. Its nodes must have names of their own.

    With `off_disk`, not even a large model is written to a file.
    """
    # onnxruntime writes names into its JSON unescaped, so the nodes run under plain ones.
    names = {node: node.name for node in model.graph.all_nodes()}
    real = {f"n{index}": original or "" for index, original in enumerate(names.values())}
    try:
        for node, alias in zip(names, real, strict=True):
            node.name = alias
        graph, spent = _run(model, name, feed, threads, off_disk)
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


@contextmanager
def _place_for_graph(source: str | bytes, options: ort.SessionOptions) -> Iterator[str]:
    """Where onnxruntime is to save its optimized graph, weights and all: in memory, if the model is."""
    if isinstance(source, str):
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
        yield str(Path(source).with_name("optimized.onnx"))
        return
    with os.fdopen(os.memfd_create("graph")) if hasattr(os, "memfd_create") else tempfile.TemporaryFile() as file:
        yield f"/dev/fd/{file.fileno()}"


def _run(
    model: ir.Model, name: str, feed: Feed, threads: int, off_disk: bool
) -> tuple[ir.Model, Counter[tuple[str, str]]]:
    options = register(engines.quiet_options(threads))
    # Folding can make the saved graph four times as large as the model.
    with engines.staged(model, growth=1 if off_disk else 4) as source, _place_for_graph(source, options) as optimized:
        options.optimized_model_filepath = optimized
        # onnxruntime opens the trace as the session is made. From then on the file needs no name.
        with staging_folder() as folder, opening(name):
            options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
            session = engines.open_stock(source, options)
            trace = next(folder.iterdir()).open(errors="replace")
        with trace:
            for _ in range(1 + _RUNS):
                engines.run(session, feed, name)
            session.end_profiling()
            spent = _microseconds(trace.read())
        graph = onnx.load(optimized, "protobuf", load_external_data=False)
    mending.hide_map_types(graph)
    return ir.from_proto(graph), spent
