"""What onnxruntime really runs, read from its optimized graph and its profile."""

import json
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import onnx
import onnx_ir as ir
import onnxruntime as ort

from octavo.analysis import engines
from octavo.analysis.lineage import counterparts
from octavo.files import mending
from octavo.files.feeds import Feed
from octavo.files.staging import staging_folder
from octavo.graph.heavy_nodes import computes_in_integers, is_heavy
from octavo.graph.queries import DOMAIN, subgraphs
from octavo.library import opening, register
from octavo.report import NodeReport

_RUNS = 3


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
    light: list[NodeReport]  # All the other nodes that ran.
    milliseconds: float  # All kernels of one run. The profiler adds a little to each.

    @property
    def other(self) -> dict[str, float]:
        """The share of each light operator, largest first."""
        shares: defaultdict[str, float] = defaultdict(float)
        for node in self.light:
            shares[node.operator] += node.share or 0
        return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _microseconds(trace: str, containers: Container[str]) -> Counter[tuple[str, str]]:
    """By node name and operator, without the first run, which allocates.

    A container is a node with bodies. The time of the nodes inside it is taken off its own, and so is the profiler's
    work on each of them. That work is estimated as the median pause between two nodes.
    """
    events = json.loads(trace, strict=False)
    warm = min(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    kernels = [event for event in events if event["ts"] >= warm and event["name"].endswith("_kernel_time")]
    kernels.sort(key=lambda event: (event["ts"], -event["dur"]))
    pauses = [gap for a, b in pairwise(kernels) if (gap := b["ts"] - a["ts"] - a["dur"]) >= 0]
    pause = median_low(pauses or [0])
    spent: Counter[tuple[str, str]] = Counter()
    running: list[tuple[int, tuple[str, str]]] = []  # The containers that have started, and when each ends.
    for event in kernels:
        key = event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]
        while running and running[-1][0] <= event["ts"]:
            running.pop()
        if running:
            spent[running[-1][1]] -= event["dur"] + pause
        spent[key] += event["dur"]
        if key[0] in containers:
            running.append((event["ts"] + event["dur"], key))
    return Counter({key: max(duration, 0) for key, duration in spent.items()})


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
    ours, light = {node.name for node in graph.graph.all_nodes() if node.domain == DOMAIN}, []
    for (alias, operator), duration in spent.items():
        # onnxruntime adds to the names of the nodes that it fuses or inlines, and invents those of new ones.
        restored = re.sub(r"(?<![A-Za-z0-9])n\d+(?!\d)", lambda found: real.get(found[0], found[0]), alias)
        runs_in = "octavo" if alias in ours else "onnxruntime"
        light.append(NodeReport(restored, operator, runs_in, "", "", "", share=duration / total))
    return Profile(kernels, light, total / _RUNS / 1e3)


@contextmanager
def _place_for_graph(source: str | bytes, options: ort.SessionOptions) -> Iterator[str]:
    """Where onnxruntime is to save its optimized graph, weights and all: in memory, if the model is."""
    if isinstance(source, str):
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
        yield str(Path(source).with_name("optimized.onnx"))
        return
    if sys.platform == "win32":  # It has no path for a file that is in no folder.
        with staging_folder() as folder:
            yield str(folder / "optimized.onnx")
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
            events = trace.read()
        graph = onnx.load(optimized, "protobuf", load_external_data=False)
    mending.hide_map_types(graph)
    ran = ir.from_proto(graph)
    return ran, _microseconds(events, {node.name or "" for node in ran.graph.all_nodes() if subgraphs(node)})
