"""Chooses what a session opens, the rewritten model or the one it was given, and hands that to onnxruntime.

A saved model needs only what is imported here. The cache and the rewriter are imported when a session turns to them.
"""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxruntime as ort

from octavo import _native
from octavo.dependencies import MissingPackageError, importing_the_rewriter, naming_missing_packages
from octavo.errors import ModelError, RewriteWarning
from octavo.files.outline import data_locations, read_outline
from octavo.files.sources import data_file, is_ort_format, label, needs_translation, plain_source
from octavo.library import RUNTIME_ERRORS, config_entry, register
from octavo.runtime import session_options
from octavo.runtime.choice import SUPPLIED, Choice, failure
from octavo.runtime.heap import release_free_memory
from octavo.runtime.settings import Settings
from octavo.text import one_line

if TYPE_CHECKING:
    from octavo.files.model_files import ModelSource
    from octavo.runtime.cache import Entry
    from octavo.runtime.rewriting import Supplies


def is_worth_rewriting() -> bool:
    """The portable kernels are slower than onnxruntime's own, so they run only on request."""
    return _native.isa() != "portable" or os.environ.get("OCTAVO_ISA") == "portable"


def require_hook() -> None:
    if not hasattr(ort.InferenceSession, "_create_inference_session"):
        raise RuntimeError(
            f"onnxruntime {ort.__version__} has no InferenceSession._create_inference_session, which Octavo wraps; "
            "upgrade Octavo, or use octavo.optimize and octavo.register"
        )


def _accelerator(options: ort.SessionOptions, providers: Sequence[Any] | None) -> str | None:
    names = [entry[0] if isinstance(entry, tuple) else entry for entry in providers or ()]
    if not names and session_options.has_providers(options):
        return "a provider from the session options"
    # Azure's provider takes no nodes, so the one after it decides.
    first = next((name for name in names if name != "AzureExecutionProvider"), None)
    return None if first in (None, "CPUExecutionProvider") else str(first)


def _warn(message: str) -> None:
    """The warning names the user's line that made the session."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in {"octavo", "onnxruntime"}:
        frame, level = frame.f_back, level + 1
    warnings.warn(one_line(message), RewriteWarning, stacklevel=level)


class Opener:
    """Lives as long as its session, and chooses again for each `set_providers`."""

    def __init__(self, source: ModelSource, settings: Settings, under_patch: bool = False) -> None:
        self.label, self.source, self.settings = label(source), plain_source(source), settings
        self._under_patch = under_patch
        self.choice = Choice("")  # The last one that opened.
        self.log_line = ""

    def open(self, session: ort.InferenceSession, providers: Sequence[Any] | None, create: Callable[[], None]) -> None:
        """Calls onnxruntime's `create` on the best choice that it accepts."""
        start, given = time.perf_counter(), session._sess_options
        choices, refusal = self._choices(given, providers), None
        while True:
            try:
                options = session._sess_options = register(given or session._sess_options or ort.SessionOptions())
                choice = next(choices, refusal)
                assert choice is not None  # The choices end only after a refusal.
                model = choice.model or self._original()
            except Exception:
                session.disable_fallback()  # Or onnxruntime would take our error for a provider's, and retry.
                raise
            try:
                _create(session, options, model, choice.weights, create)
                break
            except RUNTIME_ERRORS as error:
                if choice.model is not None:
                    refusal = failure("onnxruntime refused the rewritten model", error)
                elif choice.unreadable and not self._under_patch:
                    session.disable_fallback()
                    raise choice.unreadable from error
                else:
                    raise
        choices.close()
        was_in_memory = isinstance(choice.model, bytes)
        self.choice = choice = choice._replace(model=None, weights=None, unreadable=None)
        if was_in_memory:  # onnxruntime has made its own copy.
            del model
            release_free_memory()
        details = f"{_native.isa()}, {time.perf_counter() - start:.2f} s, {choice.cache_note}"
        self.log_line = one_line(f"{self.label}: {choice.outcome} ({details})")
        if choice.failed:
            _warn(f"{self.label}: {choice.outcome}")

    def _original(self) -> str | bytes:
        if not needs_translation(self.source):
            return self.source
        with importing_the_rewriter():
            from octavo.files.model_files import as_given
        return as_given(self.source, self.settings.strict)

    def _reason_to_leave(self, options: ort.SessionOptions, providers: Sequence[Any] | None) -> str | None:
        if self._under_patch and options.optimized_model_filepath:
            return "the session saves a model, which others must be able to open"
        if accelerator := _accelerator(options, providers):
            return f"{accelerator} comes first"
        if not is_worth_rewriting():
            return "only the portable kernels can be used"
        if is_ort_format(self.source) or config_entry(options, "session.load_model_format") == "ORT":
            return "it is in onnxruntime's own format"
        folder = config_entry(options, session_options.DATA_FOLDER)
        home = Path(self.source).parent.resolve() if isinstance(self.source, str) else None
        if folder and Path(folder).resolve() != home and data_locations(self.source):
            return "the session options say where its weights are"
        return None

    def _saved(self) -> Choice | None:
        outline = read_outline(self.source)
        # A float model that `optimize` could only copy may yet be quantized.
        if not outline.is_optimized or (self.settings.quantize and not outline.has_our_nodes):
            return None
        return Choice(
            "already optimized" + (f": {outline.summary}" if outline.summary else ""), None, "no cache needed"
        )

    def _choices(
        self, given: ort.SessionOptions | None, providers: Sequence[Any] | None
    ) -> Generator[Choice, None, None]:
        """Each is tried only if onnxruntime refused the one before. A choice of the original is always the last."""
        options = given or ort.SessionOptions()
        try:
            if reason := self._reason_to_leave(options, providers):
                yield Choice(f"left alone: {reason}")
            if saved := self._saved():
                yield saved._replace(unreadable=self._check_data_files())
        except OSError as error:
            self._tidy_cache()
            yield Choice(f"left alone: {error}", unreadable=error)
        supplies = partial(session_options.supplies_any, given) if given else None
        try:
            yield from self._rewritten(self.settings.adjusted_to(options), supplies)
        except MissingPackageError as error:
            yield Choice(f"left alone: {error}", failed=True)

    def _check_data_files(self) -> ModelError | None:
        """Raises if a data file lies outside the model's folder.

        For a missing one it returns the error instead, since the session's options may supply that file.
        """
        if isinstance(self.source, bytes):
            return None
        missing = [name for name in data_locations(self.source) if not data_file(Path(self.source), name).is_file()]
        if not missing:
            return None
        return ModelError(f"{self.label} needs the external data file {missing[0]!r}, which is missing")

    def _tidy_cache(self) -> None:
        with suppress(ImportError):
            from octavo.runtime import cache

            if folder := cache.folder():
                cache.drop_orphans(folder)

    def _rewritten(self, settings: Settings, supplies: Supplies | None) -> Iterator[Choice]:
        if isinstance(self.source, bytes):
            yield self._rewrite(settings, supplies, None)
            return
        with naming_missing_packages():
            from octavo.runtime import cache
        if folder := cache.folder():
            bound = cache.most_bytes()
            cache.drop_orphans(folder)
            entry = cache.Entry(folder, self.source, settings)
            if found := _recalled(entry, supplies):
                yield found
            else:
                # Workers that start together then pay for one rewriting, in time and in memory.
                with cache.turn_to_fill(entry):
                    choice = _recalled(entry, supplies) or self._rewrite(settings, supplies, entry)
                try:
                    yield choice
                finally:  # Only now, since the session needs its entry until it has opened.
                    cache.trim(folder, bound)
                if isinstance(choice.model, bytes):
                    return
            with suppress(OSError):
                cache.remove(entry.path)
        yield self._rewrite(settings, supplies, None)

    def _rewrite(self, settings: Settings, supplies: Supplies | None, entry: Entry | None) -> Choice:
        with importing_the_rewriter():
            from octavo.runtime.rewriting import rewritten
        return rewritten(self.source, settings, supplies, entry)


def _recalled(entry: Entry, supplies: Supplies | None) -> Choice | None:
    """What the cache holds for the model, if anything."""
    if not (record := entry.read()):
        return None
    locations = [os.path.relpath(item.path, entry.source.parent) for item in record.sources[1:]]
    if supplies and supplies(record.constants, locations):
        return Choice(SUPPLIED)
    return Choice(record.outcome, record.files[0].path if record.files else None, "from the cache", record.sources)


def _create(
    session: ort.InferenceSession,
    options: ort.SessionOptions,
    model: str | bytes,
    weights: dict[str, ort.OrtValue] | None,
    create: Callable[[], None],
) -> None:
    """Has onnxruntime open `model`. The session then names the original again, since libraries copy that file."""
    original = session._model_path, session._model_bytes
    session._model_path, session._model_bytes = (model, None) if isinstance(model, str) else (None, model)
    if weights:
        session._sess_options = register(session_options.copy(options))
        session._sess_options.add_external_initializers(list(weights), list(weights.values()))
    try:
        create()
    except BaseException:
        session._sess_options = options
        raise
    finally:
        session._model_path, session._model_bytes = original
