"""From a float model to the saved result. What is measured is built exactly as what is saved."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import onnx_ir as ir
from rich.console import Console
from rich.progress import Progress

from octavo.errors import ModelError
from octavo.files import destinations, model_files, saving
from octavo.files.feeds import Feed
from octavo.files.outline import read_outline
from octavo.files.sources import label, source_files
from octavo.files.staging import staging_folder
from octavo.optimizer import rewrite_and_save
from octavo.quantizer import measure, static, without_data
from octavo.quantizer.layers import find_layers
from octavo.quantizer.outcome import QuantizeReport
from octavo.quantizer.prepare import prepare
from octavo.quantizer.samples import Samples, listed, read_feeds
from octavo.quantizer.search import layers_to_keep

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Settings:
    method: str
    block_size: int
    min_snr: float | None
    portable: bool
    progress: bool
    force: bool

    @property
    def opset(self) -> int:
        if self.method == "4-bit" and self.portable:
            return without_data.BLOCKED_OPSET
        return static.OPSET if self.method == "static" else without_data.OPSET


def run(source: model_files.ModelSource, target: Path, samples: Samples | None, settings: Settings) -> QuantizeReport:
    model, given, sources = model_files.load(source), [] if samples is None else listed(samples), source_files(source)
    data = [tensor.path for tensor in model_files.external_tensors(model)]
    destinations.check_writable(target, [*sources, *(Path(x) for x in given if isinstance(x, str | os.PathLike))])
    if not settings.force and sources and read_outline(sources[0]).is_ours:
        saving.check_not_an_original(target, label(source))
    model = prepare(model, settings.opset)
    feeds = read_feeds(given, model)
    with (
        Progress(console=Console(stderr=True), transient=True, disable=not settings.progress) as progress,
        destinations.blaming(target),
        # Beside the result, since the system's temporary folder may be small or in memory.
        staging_folder(None if destinations.is_stream(target) else target.parent) as folder,
    ):
        job = _Job(model, settings, folder, bool(data), progress, label(source), sources)
        return job.run(feeds, target)


@dataclass(frozen=True)
class _Job:
    model: ir.Model
    settings: Settings
    folder: Path
    external: bool
    progress: Progress
    label: str
    sources: list[Path]  # The result is no more readable than these files.

    def run(self, feeds: list[Feed], target: Path) -> QuantizeReport:
        task = self.progress.add_task(f"Quantizing ({self.settings.method})", total=None)
        truth = []
        if feeds:  # First, so that a sample that cannot run is reported by us and not by the calibrator.
            saving.save(self.model.clone(), self.folder / "float.onnx", self.external)
            truth = measure.float_outputs(self.folder / "float.onnx", self._tracked(feeds, "Running in float"))
        measurable = any(truth)
        if self.settings.min_snr is not None and not measurable:
            raise ValueError(f"{self.label} has no float output to measure an SNR on")
        layers, build = self._method(feeds)
        if not layers:
            raise ModelError(f"{self.label} has no layer with float32 weights to quantize; is it quantized or float16?")

        @cache
        def snr_of(chosen: frozenset[str]) -> float:
            with tempfile.TemporaryDirectory(dir=self.folder) as trial:
                path = Path(trial, "trial.onnx")
                self._save(build(chosen), path)
                return measure.decibels(truth, measure.float_outputs(path, self._tracked(feeds, "Measuring")))

        wanted = self.settings.min_snr
        kept = [] if wanted is None else layers_to_keep(layers, snr_of, wanted, self.progress)
        chosen = frozenset(layers).difference(kept)
        snr = snr_of(chosen) if measurable else None
        self.progress.update(task, description=f"Writing ({self.settings.method})")
        self._save(build(chosen), target)
        return QuantizeReport(self.settings.method, tuple(x for x in layers if x in chosen), tuple(kept), snr)

    def _method(self, feeds: list[Feed]) -> tuple[list[str], Callable[[frozenset[str]], ir.Model]]:
        """The names of the layers, and a function that quantizes a choice of them."""
        if self.settings.method != "static":
            return [layer.name for layer in find_layers(self.model)], self._without_data
        calibration = partial(self._tracked, feeds, "Calibrating")
        quantizer = static.StaticQuantizer(self.model, calibration, self.folder, self.external, self.settings.portable)
        return quantizer.layers, quantizer.quantize

    def _without_data(self, chosen: frozenset[str]) -> ir.Model:
        model = self.model.clone()
        layers = self._tracked([layer for layer in find_layers(model) if layer.name in chosen], "Rounding weights")
        block_size = self.settings.block_size if self.settings.method == "4-bit" else None
        without_data.quantize_layers(model, layers, block_size, self.settings.portable)
        return model

    def _save(self, model: ir.Model, path: Path) -> None:
        if self.settings.portable:
            saving.stamp(model)
            saving.save(model, path, self.external, sources=self.sources)
            return
        with tempfile.TemporaryDirectory(dir=self.folder) as staging:
            standard = Path(staging, "standard.onnx")
            saving.save(model, standard, self.external)
            rewrite_and_save(str(standard), path, self.label, self.sources)

    def _tracked(self, items: list[_Item], description: str) -> Iterator[_Item]:
        """A bar that goes away when done, since a search repeats these steps."""
        task = self.progress.add_task(description, total=len(items))
        for item in items:
            yield item
            self.progress.advance(task)
        self.progress.remove_task(task)
