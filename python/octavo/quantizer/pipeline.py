"""From a float model to the saved result. What is measured is built exactly as what is saved."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir
import onnxruntime as ort
from rich.console import Console
from rich.progress import Progress

from octavo.errors import ModelError
from octavo.files import destinations, model_files, saving, serializing
from octavo.files.feeds import Feed
from octavo.files.outline import read_outline
from octavo.files.sources import label, plain_source, source_files
from octavo.files.staging import staging_folder
from octavo.format.packing import Array
from octavo.graph.heavy_nodes import is_quantized
from octavo.optimizer import opening_check, rewrite_and_save, rewrite_named
from octavo.quantizer import probes, search, static, writer
from octavo.quantizer.fidelity import Fidelity, float_outputs, judge, worst_of
from octavo.quantizer.outcome import QuantizeReport
from octavo.quantizer.planning import Plan
from octavo.quantizer.prepare import prepare
from octavo.quantizer.recipe import Form
from octavo.quantizer.running import Runner, run
from octavo.quantizer.samples import Labelled, Samples, listed, read_feeds
from octavo.quantizer.workshop import SILENT_ROWS, Workshop

_Item = TypeVar("_Item")
_Outputs = dict[str, Array]

_MOST_CHECKS = 6  # Samples on which methods are compared.
# How many samples give rows to each layer, and how many rows in all. Rounding to 4 bits needs their covariance.
_FEEDS_AND_ROWS = {8: (8, 256), 4: (64, 2048)}


@dataclass(frozen=True)
class Settings:
    bits: int
    block_size: int
    static: bool | None  # None leaves the choice to the measurements.
    min_snr: float | None
    exclude: tuple[str, ...]
    op_types: tuple[str, ...] | None
    portable: bool
    threads: int
    progress: bool
    force: bool

    def opset_for(self, model: ir.Model) -> int:
        if self.bits == 4 and self.portable:
            return writer.BLOCKED_OPSET
        has_convolutions = any(node.op_type in {"Conv", "ConvTranspose"} for node in model.graph.all_nodes())
        return static.OPSET if self.static or (self.static is None and has_convolutions) else writer.OPSET


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """At most so many, evenly spaced."""
    return list(items[:: -(-len(items) // most)])


def quantize_to(
    source: model_files.ModelSource, target: Path, samples: Samples | None, settings: Settings
) -> QuantizeReport:
    name, source = label(source), plain_source(source)
    original, sources = model_files.load(source, name=name), source_files(source)
    given = [] if samples is None else listed(samples)
    destinations.check_writable(target, [*sources, *(Path(x) for x in given if isinstance(x, str | os.PathLike))])
    if not settings.force and sources and read_outline(sources[0]).is_ours:
        saving.check_not_an_original(target, name)
    model = prepare(original, settings.opset_for(original), name)
    feeds = read_feeds(given, model)
    with (
        Progress(console=Console(stderr=True), transient=True, disable=not settings.progress) as progress,
        destinations.blaming(target),
        # Beside the result, since the system's temporary folder may be small or in memory.
        staging_folder(None if destinations.is_stream(target) else target.parent) as folder,
    ):
        task, runner = progress.add_task("Quantizing", total=None), Runner(settings.threads)
        workshop = Workshop(model, runner, settings.block_size, settings.exclude, settings.op_types)
        if not workshop.has_layers or (not workshop.layers and is_quantized(model)):
            raise ModelError(f"{name} has no layer with float weights to quantize{_hint(workshop, model)}")
        if feeds:
            plan, kept, fidelity = _Trials(original, workshop, runner, settings, progress, name).choose(feeds)
        else:
            planner = workshop.planner_without_samples()
            plan, kept, fidelity = planner.four_bits() if settings.bits == 4 else planner.dynamic(), [], None

        progress.update(task, description="Writing")
        result, external = workshop.build(plan, settings.portable), bool(model_files.external_tensors(original))
        check = opening_check(source, target, name)
        if settings.portable:
            saving.stamp(result)
            saving.save(result, target, external, sources=sources, check=check)
        else:
            # Through a file, so that the rewriter can map large weights rather than copy them.
            external = external or not serializing.fits_one_file(result)
            serializing.write(result, standard := folder / "standard.onnx", "standard.data" if external else None)
            rewrite_and_save(str(standard), target, name, sources, check=check)
    is_static = any(recipe.form == Form.STATIC for recipe in plan.recipes.values())
    return QuantizeReport(
        "4-bit" if settings.bits == 4 else "static" if is_static else "dynamic",
        tuple(layer.name for layer in workshop.layers if layer.name in plan.recipes),
        tuple(kept),
        snr=fidelity.decibels if fidelity else None,
        worst_channel_snr=fidelity.worst_channel if fidelity else None,
        top_class_agreement=fidelity.top_class if fidelity else None,
        skipped=workshop.skipped | plan.skipped,
    )


def _hint(workshop: Workshop, model: ir.Model) -> str:
    reasons = (f"; {name} is skipped, since {why}" for name, why in workshop.skipped.items())
    return "; it is quantized already" if is_quantized(model) else next(reasons, "")


class _Trials:
    """Runs candidates on the samples. The truth is what the user's own model gives, before any conversion."""

    def __init__(
        self, original: ir.Model, workshop: Workshop, runner: Runner, settings: Settings, progress: Progress, name: str
    ) -> None:
        self._original, self._workshop, self._runner = original, workshop, runner
        self._settings, self._progress, self._name = settings, progress, name
        self._truths: dict[int, _Outputs] = {}  # By the id of the feed.

    def choose(self, samples: list[Labelled]) -> tuple[Plan, list[str], Fidelity | None]:
        """The plan, the layers that `min_snr` keeps out of it, and how it does on the samples."""
        settings, checks = self._settings, _spread(samples, _MOST_CHECKS)
        variations = probes.variations([feed for _, feed in samples], seed=1) if settings.bits == 8 else []
        varied = self._find_truths(samples, [("a varied sample", feed) for feed in variations])
        is_measurable = all(self._truths.values())
        if settings.min_snr is not None and not is_measurable:
            raise ValueError(f"{self._name} has no float output to measure an SNR on")

        compare = cache(partial(self._measure, [checks, varied] if varied else [checks]))
        plan = chosen = self._method(samples, compare if is_measurable else None)
        if not is_measurable:
            return plan, [], None

        @cache
        def on_samples(plan: Plan) -> Fidelity:
            return (
                compare(plan) if plan is chosen and len(checks) == len(samples) else self._measure([samples], plan)
            )[0]

        kept = [] if settings.min_snr is None else search.layers_to_keep(plan, on_samples, settings.min_snr)
        plan = plan.without(kept) if kept else plan
        return plan, kept, on_samples(plan)

    def _calibration(self, samples: list[Labelled]) -> list[tuple[str, Feed, int]]:
        """The samples and variations of them, each with the number of rows that the layers keep from it."""
        given, (most_feeds, rows) = [feed for _, feed in samples], _FEEDS_AND_ROWS[self._settings.bits]
        varied = probes.variations(given, seed=0) if self._settings.bits == 8 else []
        giving_rows = {id(feed) for feed in (*_spread(given, most_feeds), *varied)}
        count = max(32, rows // len(giving_rows))
        feeds = [(name, feed, count * (id(feed) in giving_rows)) for name, feed in samples]
        return feeds + [("", x, count) for x in varied] + [("", x, SILENT_ROWS) for x in probes.silenced(given[0])]

    def _method(self, samples: list[Labelled], compare: search.Compare | None) -> Plan:
        settings, workshop = self._settings, self._workshop
        candidates = [
            x for x in workshop.layers if x.is_convolution or (settings.static and x.is_product and not x.stack)
        ]
        candidates = [] if settings.static is False else candidates
        planner = workshop.planner_for(self._tracked(self._calibration(samples), "Calibrating"), candidates)
        if settings.bits == 4:
            return planner.four_bits()
        plan, recipes = planner.dynamic(), workshop.static_recipes(planner, candidates)
        if settings.static:
            return plan.with_recipes(recipes)
        if compare is None:
            return plan
        plan = search.better_of(plan, workshop.planner_without_samples().dynamic(), compare)
        return search.with_harmless_static_ranges(plan, recipes, compare, settings.min_snr) if recipes else plan

    def _find_truths(self, samples: list[Labelled], varied: list[Labelled]) -> list[Labelled]:
        """Returns the varied feeds that the model takes."""
        with self._runner.session(self._original.clone()) as session:
            for name, feed in self._tracked(samples, "Running in float"):
                self._truths[id(feed)] = float_outputs(run(session, feed, name))
            for name, feed in varied:
                with suppress(ValueError):
                    self._truths[id(feed)] = float_outputs(run(session, feed, name))
        return [item for item in varied if id(item[1]) in self._truths]

    def _measure(self, groups: list[list[Labelled]], plan: Plan) -> list[Fidelity]:
        """The worst output on each group of feeds."""
        model = self._workshop.build(plan, self._settings.portable)
        if not self._settings.portable and not rewrite_named(model, self._name, strict=False):
            model = self._workshop.build(plan, portable=False)
        with self._runner.session(model) as session:
            return [self._judged(session, feeds) for feeds in groups]

    def _judged(self, session: ort.InferenceSession, feeds: list[Labelled]) -> Fidelity:
        runs = [(self._truths[id(feed)], run(session, feed, name)) for name, feed in self._tracked(feeds, "Measuring")]
        worst = worst_of(judge(name, [(truth[name], answer[name]) for truth, answer in runs]) for name in runs[0][0])
        assert worst is not None
        return worst

    def _tracked(self, items: list[_Item], description: str) -> Iterator[_Item]:
        """A bar that goes away when done, since a search repeats these steps."""
        task = self._progress.add_task(description, total=len(items))
        for item in items:
            yield item
            self._progress.advance(task)
        self._progress.remove_task(task)
