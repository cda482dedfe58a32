"""`octavo.patch`. Libraries bind onnxruntime's class at import, so it is changed in place rather than replaced."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable
from functools import partial, wraps
from importlib.abc import MetaPathFinder
from typing import Any, Self

import onnxruntime as ort

from octavo.library import StockSession
from octavo.runtime.opening import Opener, require_hook
from octavo.runtime.settings import Settings

_log = logging.getLogger("octavo.patch")
_lock = threading.Lock()
_active: list[Patch] = []  # The latest one's settings apply.
_GENAI = "onnxruntime_genai"
_OUT_OF_REACH = "patch() cannot reach onnxruntime-genai's models; give it the result of 'octavo optimize FOLDER OUT'"


def _announce(message: str) -> None:
    """The line shows even in a program that never set logging up, or nobody would notice a model left alone."""
    if _log.hasHandlers():
        _log.info("%s", message)
    elif _log.isEnabledFor(logging.INFO):
        print(f"octavo: {message}", file=sys.stderr)


class _GenaiWatch(MetaPathFinder):
    """Finds no module. It only notices that genai is imported, which makes its sessions in C++."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == _GENAI:
            _announce(_OUT_OF_REACH)


_genai_watch = _GenaiWatch()


def _wrap(original: Callable[..., None]) -> Callable[..., None]:
    @wraps(original)
    def create(session: ort.InferenceSession, providers: Any, *rest: Any, **keywords: Any) -> None:
        proceed, latest = partial(original, session, providers, *rest, **keywords), _active[-1:]
        if not latest or isinstance(session, StockSession):
            proceed()
            return
        if not hasattr(session, "_octavo_opener"):
            source = session._model_path or session._model_bytes
            session._octavo_opener = Opener(source, latest[0].settings, under_patch=True)
        opener: Opener = session._octavo_opener
        opener.open(session, providers, proceed)
        _announce(opener.log_line)

    return create


class Patch:
    """In force until `undo`, or the end of its `with` block. Sessions made meanwhile stay rewritten."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def undo(self) -> None:
        with _lock:
            if self in _active:
                _active.remove(self)
                if not _active:
                    wrapper = ort.InferenceSession._create_inference_session
                    ort.InferenceSession._create_inference_session = wrapper.__wrapped__
                    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _genai_watch]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.undo()


def patch(*, strict: bool = False, quantize: bool = False, skip_padding: bool = False) -> Patch:
    """Makes every onnxruntime session in this process rewrite its model, and log one line about it.

    With `quantize`, float models are first quantized to int8, which changes their answers a little.
    With `skip_padding`, outputs are zeros at the positions that the attention mask hides, which are not computed.
    """
    require_hook()
    if _log.level == logging.NOTSET:
        _log.setLevel(logging.INFO)
    made = Patch(Settings(bool(strict), bool(quantize), bool(skip_padding)))
    with _lock:
        if not _active:
            ort.InferenceSession._create_inference_session = _wrap(ort.InferenceSession._create_inference_session)
            sys.meta_path.insert(0, _genai_watch)
        _active.append(made)
    if _GENAI in sys.modules:
        _announce(_OUT_OF_REACH)
    return made
