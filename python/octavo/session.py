"""onnxruntime's session, on a model that is rewritten as it opens."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxruntime as ort

from octavo.files.sources import as_given
from octavo.library import StockSession, register
from octavo.runtime import session_options
from octavo.runtime.opening import Opener, open_choice, require_hook
from octavo.text import one_line

if TYPE_CHECKING:
    from octavo.files.model_files import ModelSource

_log = logging.getLogger("octavo")


class InferenceSession(StockSession):
    """Takes what onnxruntime's session takes, and an `onnx.ModelProto` too. docs/session.md has the details.

    With `strict`, every tensor is quantized exactly where and how the graph says: see docs/numerics.md.
    With `quantize`, a float model is first quantized to dynamic int8.
    """

    outcome: str
    """One line on what was rewritten, or why nothing was."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: ort.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        strict: bool = False,
        quantize: bool = False,
        **kwargs: Any,
    ) -> None:
        require_hook()
        given = as_given(path_or_bytes, strict)
        source = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else given
        options = register(ort.SessionOptions() if sess_options is None else sess_options)
        self._opener = Opener(source, strict, quantize, has_options=sess_options is not None)
        self._source = str(Path(source).absolute()) if isinstance(source, str) else source
        self._keywords = kwargs
        # Chosen here, since onnxruntime would take an error in its own constructor for a provider's, and retry.
        unreadable = self._opener.choose(options, providers).unreadable
        try:
            super().__init__(given, options, providers, provider_options, **kwargs)
        except Exception as error:
            if unreadable is None:
                raise
            raise unreadable from error

    def _create_inference_session(self, providers: Any, provider_options: Any, *rest: Any, **keywords: Any) -> None:
        choice = self._opener.choose(self._sess_options, providers)
        create = partial(super()._create_inference_session, providers, provider_options, *rest, **keywords)
        choice = open_choice(self, self._opener.label, choice, create)
        self.outcome, self._requested = choice.outcome, (providers, provider_options)
        _log.info("%s", one_line(f"{self._opener.label}: {choice.outcome}"))

    def __getstate__(self) -> dict[str, Any]:
        if self._opener.supplies_initializers:
            raise TypeError("cannot pickle a session whose options supply initializers: a copy would lack them")
        return {
            "source": self._source,
            "options": session_options.read(self.get_session_options()),
            "providers": self._requested,
            "keywords": {"strict": self._opener.strict, "quantize": self._opener.quantize, **self._keywords},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = session_options.restore(state["options"])
        InferenceSession.__init__(self, state["source"], options, *state["providers"], **state["keywords"])
