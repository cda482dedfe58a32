"""onnxruntime's session, on a model that is rewritten as it opens."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxruntime as ort

from octavo.files import fingerprints, outline
from octavo.files.fingerprints import Fingerprint
from octavo.files.sources import source_files
from octavo.library import StockSession, config_entry
from octavo.runtime import session_options
from octavo.runtime.opening import Opener, require_hook
from octavo.runtime.settings import Settings

if TYPE_CHECKING:
    from octavo.files.model_files import ModelSource

# A few ticks of the system's clock. A model that was saved just before it is opened should not have to be hashed.
_SETTLING_SECONDS = 0.03


class InferenceSession(StockSession):
    """Takes what onnxruntime's session takes, and an `onnx.ModelProto` too. docs/session.md has the details.

    With `strict`, every tensor is quantized exactly where and how the graph says: see docs/numerics.md.
    With `quantize`, a float model is first quantized to dynamic int8.
    With `skip_padding`, outputs are zeros at the positions that the attention mask hides, which are not computed.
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
        skip_padding: bool = False,
        **kwargs: Any,
    ) -> None:
        require_hook()
        self._opener = Opener(path_or_bytes, Settings(bool(strict), bool(quantize), bool(skip_padding)))
        self._keywords = {"strict": strict, "quantize": quantize, "skip_padding": skip_padding, **kwargs}
        super().__init__(self._opener.source, sess_options, providers, provider_options, **kwargs)

    def _create_inference_session(self, providers: Any, provider_options: Any, *rest: Any, **keywords: Any) -> None:
        create = partial(super()._create_inference_session, providers, provider_options, *rest, **keywords)
        self._opener.open(self, providers, create)
        self.outcome, self._requested = self._opener.choice.outcome, (providers, provider_options)
        source = self._opener.source
        self._source = str(Path(source).absolute()) if isinstance(source, str) else source
        self._files: list[Fingerprint] | None = None
        with suppress(OSError):
            self._files = self._opener.choice.sources or [
                fingerprints.take(path, _SETTLING_SECONDS, always_hash=False) for path in self._paths()
            ]
        if logging := sys.modules.get("logging"):  # A program that has not imported it has no handler.
            logging.getLogger("octavo").info("%s", self._opener.log_line)

    def _paths(self) -> list[Path]:
        """The files that the session has read."""
        paths = source_files(self._source)
        if folder := config_entry(self.get_session_options(), session_options.DATA_FOLDER):
            elsewhere = [Path(folder, name).absolute() for name in outline.data_locations(self._source)]
            paths += filter(Path.is_file, elsewhere)
        return paths

    def _hashed_files(self) -> list[Fingerprint]:
        """The fingerprints with hashes, so that the pickle also opens where the files are copies."""
        if not self._files and isinstance(self._source, str):
            raise ValueError(f"cannot pickle the session: {self._opener.label} cannot be read again")
        for known in self._files or ():
            if not fingerprints.confirm(known):
                raise ValueError(f"cannot pickle the session: {known.path} has changed since the session opened")
        self._files = [known if known.digest else fingerprints.take(Path(known.path)) for known in self._files or ()]
        return self._files

    def __getstate__(self) -> dict[str, Any]:
        files = self._hashed_files()
        if given := self._sess_options_initial:
            names = outline.constant_names(self._source), outline.data_locations(self._source)
            if session_options.supplies_any(given, *names):
                raise TypeError("cannot pickle a session whose options supply initializers: a copy would lack them")
            if session_options.has_providers(given) and not self._requested[0]:
                raise TypeError("cannot pickle a session whose options hold its providers: pass them as an argument")
        return {
            "source": self._source,
            "files": [tuple(known) for known in files],
            "options": session_options.read(self.get_session_options()),
            "providers": self._requested,
            "keywords": self._keywords,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = session_options.restore(state["options"])
        InferenceSession.__init__(self, state["source"], options, *state["providers"], **state["keywords"])
        for known in state.get("files", ()):
            if not fingerprints.confirm(Fingerprint(*known)):
                raise ValueError(f"cannot unpickle the session: {known[0]} is not the file that the original opened")
