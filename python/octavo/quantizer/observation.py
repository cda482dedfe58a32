"""Runs the float model, and keeps a small sample of what each layer reads."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx_ir as ir

from octavo.files.feeds import Feed
from octavo.format.packing import Array
from octavo.graph.queries import FLOAT, attribute, source
from octavo.quantizer.layers import Layer
from octavo.quantizer.running import Runner, run

_FEWEST_FOR_A_MEDIAN = 16


@dataclass
class Span:
    """The least and the greatest value of each of a tensor's channels, for each feed. Both include 0."""

    lows: list[Array] = field(default_factory=list)
    highs: list[Array] = field(default_factory=list)

    def add(self, x: Array, axis: int) -> None:
        others = tuple(index for index in range(x.ndim) if index != axis % x.ndim)
        self.lows.append(x.min(others, initial=0))
        self.highs.append(x.max(others, initial=0))

    def limits(self, factors: Array | None = None) -> Array:
        """[2, feeds]: the least and the greatest value of the whole tensor, once it is divided by the factors."""
        scale = 1 if factors is None else factors
        return np.array([[(x / scale).min() for x in self.lows], [(x / scale).max() for x in self.highs]])


@dataclass
class Activity:
    """Some rows of a layer's input. A row is what one result is computed from: [channels, taps], or [channels, 1]."""

    by_feed: list[Array] = field(default_factory=list)
    span: Span = field(default_factory=Span)
    rows_in_a_run: float = 0
    is_real: bool = True  # Whether it comes from the user's samples.

    @cached_property
    def rows(self) -> Array:
        rows = np.concatenate(self.by_feed)
        # From now on the parts are views of the whole, so that the rows are held only once.
        self.by_feed = np.split(rows, np.cumsum([len(part) for part in self.by_feed[:-1]], dtype=np.int64))
        return rows

    @cached_property
    def steady(self) -> Array | None:
        """The part of a row that is there whatever the input.

        For each value it is the median nearest to zero among the feeds, shrunk where the rows vary much around it.
        """
        if len(self.rows) < _FEWEST_FOR_A_MEDIAN:
            return None
        medians = np.array([np.median(rows[:64], axis=0) for rows in self.by_feed if len(rows)])
        common = medians.min(0).clip(0) + medians.max(0).clip(max=0)
        spread = np.abs(self.rows[:: -(-len(self.rows) // 128)] - common).mean(0, dtype=np.float64)
        return np.asarray(common * np.square(common / (np.hypot(common, spread) + 1e-300)), np.float32)


@dataclass(frozen=True)
class Observations:
    activities: dict[str, Activity] = field(default_factory=dict)  # By layer. Those in bodies have none.
    spans: dict[str, Span] = field(default_factory=dict)  # By tensor.


def _patches(layer: Layer, x: Array, count: int, rng: np.random.Generator) -> tuple[Array, int]:
    """Some rows of a convolution's input, and about how many it has. Where exactly the windows lie hardly matters."""
    sizes, ones = x.shape[2:], [1] * (x.ndim - 2)
    kernel = ones if layer.is_transposed else layer.weight.shape[2:]
    total = len(x) * math.prod(sizes)
    sample, *centre = np.unravel_index(rng.choice(total, min(count, total), replace=False), (len(x), *sizes))
    is_padded = any(attribute(layer.node, "pads", ())) or attribute(layer.node, "auto_pad", "").startswith("SAME")
    taps, places = np.indices(kernel).reshape(len(kernel), -1), []
    inside: Array = np.ones(1, np.bool_)
    for size, middle, tap, dilation in zip(sizes, centre, taps, attribute(layer.node, "dilations", ones), strict=True):
        place = middle[:, None] + (tap - tap.max() // 2) * dilation
        places.append(place.clip(0, size - 1))
        inside = inside & ((place == places[-1]) | (not is_padded))
    rows = np.moveaxis(x, 1, -1)[sample[:, None], *places] * inside[..., None]
    strides = ones if layer.is_transposed else attribute(layer.node, "strides", ones)
    return np.ascontiguousarray(rows.transpose(0, 2, 1)), -(-total // math.prod(strides))


def _record(activity: Activity, layer: Layer, x: Array, count: int, rng: np.random.Generator) -> None:
    if layer.is_convolution:
        rows, total = _patches(layer, x, count, rng)
    else:
        x = (x.T if attribute(layer.node, "transA") else x).reshape(-1, layer.channels)
        rows, total = x[rng.permutation(len(x))[:count], :, None], len(x)
    activity.span.add(x, 1)
    activity.by_feed.append(rows)
    activity.rows_in_a_run = max(activity.rows_in_a_run, total)


def _giving(model: ir.Model, names: Collection[str]) -> ir.Model:
    """A copy whose outputs are these tensors."""
    copy = model.clone()
    copy.graph.outputs[:] = [value for node in copy.graph for value in node.outputs if value.name in names]
    for value in copy.graph.outputs:
        value.type, value.shape = ir.TensorType(FLOAT), None
    return copy


def observe(
    model: ir.Model,
    layers: list[Layer],
    feeds: Iterable[tuple[str, Feed, int]],
    runner: Runner,
    images: Collection[str] = (),
) -> Observations:
    """Records the activity of each layer, and the spans of the tensors that `images` names.

    A feed comes with its label, and how many rows to keep from it. A feed without a label was not given by the user, so
    it is passed over if the model cannot run it.
    """
    result, rng = Observations(), np.random.default_rng(0)
    readers: dict[tuple[str, object], list[Layer]] = {}
    for layer in layers:
        if not layer.is_table and layer.node.graph is model.graph:
            window = layer.name if layer.is_convolution else attribute(layer.node, "transA", 0)
            readers.setdefault((source(layer.node).name or "", window), []).append(layer)
    if not readers:
        return result
    copy = _giving(model, {*images, *(name for name, _ in readers)})
    if not copy.graph.outputs:
        copy.graph.outputs.extend(copy.graph.inputs[:1])
    with runner.session(copy, as_written=True) as session:
        for label, feed, count in feeds:
            try:
                tensors = feed | run(session, feed, label)
            except ValueError:
                if label:
                    raise
                continue
            usable = {name: x for name, x in tensors.items() if x.dtype == np.float32 and x.size and x.ndim}
            usable = {name: x for name, x in usable.items() if np.isfinite(x.min()) and np.isfinite(x.max())}
            for name in usable.keys() & images:
                result.spans.setdefault(name, Span()).add(usable[name].reshape(1, -1), 0)
            for (name, _), (first, *others) in readers.items():
                if name in usable and (count or first.name in result.activities):
                    activity = result.activities.setdefault(first.name, Activity())
                    result.activities.update({layer.name: activity for layer in others})
                    _record(activity, first, usable[name], count, rng)
    return result
