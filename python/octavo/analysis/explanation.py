"""Joins what the rewriter did with what the profiles show."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from octavo.analysis.lineage import counterparts
from octavo.analysis.profiling import Kernel, profile
from octavo.analysis.repetition import repeated_layers
from octavo.errors import ModelError
from octavo.files import model_files
from octavo.files.feeds import Feed
from octavo.files.invented_feeds import make_feed
from octavo.files.model_files import ModelSource
from octavo.files.sources import label
from octavo.format.packing import Array
from octavo.graph.heavy_nodes import is_optimized
from octavo.graph.node_names import name_nodes_apart
from octavo.optimizer import named_refusal, rewrite_named
from octavo.report import NodeReport
from octavo.rewrite.finish.tidy import tidy
from octavo.rewrite.normalize.uniform import make_uniform
from octavo.rewrite.reporting import describe
from octavo.runtime.opening import is_worth_rewriting
from octavo.text import squeezed


@dataclass(frozen=True)
class Explanation:
    model: str
    nodes: list[NodeReport]
    notes: list[str]
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    stock_milliseconds: float | None = None
    milliseconds: float | None = None
    stock_other: dict[str, float] = field(default_factory=dict)  # The share of each light operator.
    other: dict[str, float] = field(default_factory=dict)
    light_nodes: list[NodeReport] = field(default_factory=list)  # With `nodes`, they account for all of Octavo's time.
    repeated: list[list[str]] = field(default_factory=list)  # The names of heavy nodes that are one layer, repeated.


def _arithmetic(kernels: list[Kernel]) -> str:
    kinds = {"int8" if kernel.in_integers else "float" for kernel in kernels}
    return "mixed" if len(kinds) > 1 else "".join(kinds)


def _grouped(pairs: Iterable[tuple[str | None, Kernel]]) -> dict[str | None, list[Kernel]]:
    groups = defaultdict(list)
    for name, kernel in pairs:
        groups[name].append(kernel)
    return groups


def _measured(node: NodeReport, covers: list[str], ours: list[Kernel], stock: list[Kernel] | None) -> NodeReport:
    return replace(
        node,
        arithmetic=_arithmetic(ours) or node.arithmetic,
        covers=tuple(covers),
        share=sum(kernel.share for kernel in ours),
        stock_share=None if stock is None else sum(kernel.share for kernel in stock),
        stock_operator="+".join(sorted({kernel.operator for kernel in stock or ()})),
        stock_arithmetic=_arithmetic(stock or []),
    )


def explain_model(
    model: ir.Model,
    name: str,
    strict: bool,
    feed: Feed | None,
    threads: int = 1,
    off_disk: bool = False,
    skip_padding: bool = False,
) -> Explanation:
    """Rewrites `model` in place. Nothing is run without a feed."""
    file_name = Path(name).name  # Reports get shared, so they leave out the user's folders.
    notes = [line for line in model.metadata_props.get("octavo.notes", "").splitlines() if line.strip()]
    if was_optimized := is_optimized(model):
        notes.append("This model is already optimized. Explain the original to see the reasons, and what stock does.")
    if not is_worth_rewriting():
        notes.append("This CPU has only the portable kernels, so a session would leave the model alone.")
    if feed is None:
        rewrite_named(model, name, strict, skip_padding)
        name_nodes_apart(model)
        nodes = describe(model)
        return Explanation(file_name, nodes, notes, repeated=repeated_layers(model, nodes))

    try:
        make_uniform(model)
        tidy(model)
        name_nodes_apart(model)
        original = model_files.sorted_copy(model)
    except ModelError as error:
        raise named_refusal(error, name) from error
    stock = None
    try:
        stock = None if was_optimized else profile(original, file_name, feed, threads, off_disk)
    except ValueError as error:  # If the model or the feed is at fault, Octavo's run below raises too.
        notes.append(f"Stock onnxruntime cannot run this model: {squeezed(error.__cause__ or error)[-200:]}")
    lowered = rewrite_named(model, name, strict, skip_padding)
    name_nodes_apart(model)
    ours = profile(model, name, feed, threads, off_disk) if lowered or stock is None else stock

    became = counterparts(original, model)
    covers = defaultdict(list)
    for old, new in became.items():
        covers[new].append(old)
    stock_kernels = _grouped((became.get(kernel.origin), kernel) for kernel in (stock.kernels if stock else ()))
    our_kernels = stock_kernels if ours is stock else _grouped((kernel.origin, kernel) for kernel in ours.kernels)
    nodes = [
        _measured(node, covers[node.name], our_kernels[node.name], stock_kernels[node.name] if stock else None)
        for node in describe(model)
    ]
    return Explanation(
        file_name,
        nodes,
        notes,
        shapes={key: array.shape for key, array in feed.items()},
        stock_milliseconds=stock.milliseconds if stock else None,
        milliseconds=ours.milliseconds,
        stock_other=stock.other if stock else {},
        other=ours.other,
        light_nodes=ours.light,
        repeated=repeated_layers(model, nodes),
    )


def explain(
    source: ModelSource,
    *,
    strict: bool = False,
    skip_padding: bool = False,
    measure: bool = False,
    inputs: Mapping[str, Array] | None = None,
    light: bool = False,
) -> list[NodeReport]:
    """Each heavy node: how it computes under Octavo, and if it is not in integers, why.

    With `measure` or `inputs`, the model is also run and profiled, in stock onnxruntime and under Octavo. That gives
    each node's share of the time and what stock makes of it. Inputs that are not given are invented.
    `light` measures too, and adds all the other nodes that ran, so that the shares add up to 1.
    """
    model = model_files.load(source, strict)
    feed = make_feed(model, given=inputs) if measure or light or inputs is not None else None
    off_disk = not isinstance(source, str | os.PathLike)
    explanation = explain_model(model, label(source), strict, feed, off_disk=off_disk, skip_padding=skip_padding)
    return explanation.nodes + explanation.light_nodes if light else explanation.nodes
