"""A first opening: rewrites a model, and keeps the result in the cache or in memory. This part needs onnx."""

import gc
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from octavo.dependencies import collector_paused
from octavo.errors import ModelError, OutsideFolderError, TooLargeError
from octavo.files import fingerprints, model_files, outline, serializing
from octavo.files.fingerprints import Fingerprint
from octavo.files.sources import label, source_files
from octavo.files.staging import flush_to_disk, staging_folder
from octavo.graph.heavy_nodes import is_quantized
from octavo.optimizer import named_refusal
from octavo.report import summarize
from octavo.rewrite import pipeline
from octavo.rewrite.reporting import describe
from octavo.runtime import cache
from octavo.runtime.choice import SUPPLIED, Choice, failure
from octavo.runtime.heap import release_free_memory
from octavo.runtime.settings import Settings

Supplies = Callable[[list[str], list[str]], bool]  # Whether the options replace any of these constants or data files.


def rewritten(source: str | bytes, settings: Settings, supplies: Supplies | None, entry: cache.Entry | None) -> Choice:
    """Stores the result in `entry` if it can. The memory that all this took is free again afterwards."""
    with collector_paused():
        try:
            choice = _rewritten(source, settings, supplies, entry)
        except OutsideFolderError:
            raise
        except Exception as error:
            choice = failure(f"rewriting raised {type(error).__name__}", error)
        # Only the collector frees a graph, which has cycles. It is in generation 0, unless collecting has resumed.
        gc.collect(2 if gc.isenabled() else 0)
    release_free_memory()
    return choice


def _unreadable(error: ModelError) -> Choice:
    """Keeps a copy of the error, whose traceback would hold the whole graph."""
    return Choice(
        f"left alone: {error}", unreadable=None if isinstance(error, TooLargeError) else ModelError(str(error))
    )


def _rewritten(source: str | bytes, settings: Settings, supplies: Supplies | None, entry: cache.Entry | None) -> Choice:
    files = source_files(entry.source) if entry else []
    if any(map(cache.is_in_memory, files)):
        entry = None
    # Before the files are read, so that a change meanwhile cannot pass unseen.
    sources = [fingerprints.take(path) for path in files] if entry else []
    try:
        model = model_files.load(source, settings.strict)
    except OutsideFolderError:
        raise
    except ModelError as error:
        return _unreadable(error)
    constants = outline.constant_names(source) if entry or supplies else []
    if supplies and supplies(constants, outline.data_locations(source)):
        return Choice(SUPPLIED)
    try:
        result, outcome = _transform(model, settings, label(source))
    except ModelError as error:
        return _unreadable(error)
    note = "not cached"
    if entry and all(map(fingerprints.confirm, sources)):
        try:
            record = cache.Record(entry.key, outcome, constants, sources, [], cache.present_boot())
            record = _store(result, record, entry)
            return Choice(outcome, record.files[0].path if record.files else None, "now cached", sources)
        except OSError as error:
            note = f"not cached: {error.strerror or error}"
    if result is None:
        return Choice(outcome, cache_note=note)
    data, weights = _in_memory(result)
    return Choice(outcome, data, note, weights=weights)


def _transform(model: ir.Model, settings: Settings, name: str) -> tuple[ir.Model | None, str]:
    """The rewritten model, or None if the original is as good; and the outcome."""
    quantizes = settings.quantize and not is_quantized(model)
    if quantizes:
        from octavo.quantizer import quantize_model  # Only now, since it would double the time of Octavo's imports.

        try:
            model = quantize_model(model)
        except ModelError as error:
            raise RuntimeError(f"it cannot be quantized: {error}") from error
    was_float = not is_quantized(model)
    remark = " (the model is float)" if was_float else ""
    try:
        if not pipeline.rewrite(model, settings.strict, settings.float_activations, settings.skip_padding):
            return None, f"left alone: it has nothing that Octavo rewrites{remark}"
    except ModelError as error:
        raise named_refusal(error, name) from error
    done = "quantized and rewritten" if quantizes and not was_float else "rewritten"
    return model, f"{done}{remark}: {summarize(describe(model))}"


def _sealed(path: Path) -> Fingerprint:
    """Sets the file's mtime back, so that any later write changes it at once. Readers then need not hash the file."""
    path.chmod(0o600)
    os.utime(path, (earlier := time.time() - 2 * fingerprints.SETTLING_SECONDS, earlier))
    if not cache.present_boot():
        flush_to_disk(path)
    return fingerprints.take(path, settling_seconds=0)


def _store(model: ir.Model | None, record: cache.Record, entry: cache.Entry) -> cache.Record:
    """Returns the record of whoever came first, so that workers which start together share one file of weights."""
    entry.path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with staging_folder(entry.path.parent) as folder:
        if model is not None:
            # No other write has these names, so a graph can never meet the weights of an entry that replaced it.
            name = os.urandom(8).hex()
            one_file = entry.settings.one_file
            names = [f"{name}.onnx"] if one_file else [f"{name}.onnx", f"{name}.data"]
            serializing.write(model, folder / names[0], None if one_file else names[1])
            record = record._replace(files=[_sealed(folder / name) for name in names])
        entry.write_record(folder, record)
        with suppress(OSError):  # If the place is taken, by a good entry or by a stale one.
            folder.rename(entry.path)
        if folder.exists():
            if theirs := entry.read():
                return theirs
            cache.remove(entry.path)
            folder.rename(entry.path)
    return record._replace(files=[item._replace(path=str(entry.path / Path(item.path).name)) for item in record.files])


def _in_memory(model: ir.Model) -> tuple[bytes, dict[str, ort.OrtValue]]:
    """The weights of a model that is too large for one message reach onnxruntime through the session's options."""
    if serializing.fits_one_file(model):
        return serializing.to_bytes(model), {}
    return serializing.with_weights_apart(model)
