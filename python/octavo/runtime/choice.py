"""What a session is to open."""

from typing import NamedTuple

import onnxruntime as ort

from octavo.files.fingerprints import Fingerprint
from octavo.text import squeezed

SUPPLIED = "left alone: the session options supply its initializers"


class Choice(NamedTuple):
    outcome: str
    model: str | bytes | None = None  # The rewritten model, or its path. None stands for the original.
    cache_note: str = "not cached"
    sources: list[Fingerprint] | None = None  # What the source's files held, if the cache knows.
    weights: dict[str, ort.OrtValue] | None = None  # Those that did not fit in the bytes.
    unreadable: Exception | None = None  # Why Octavo could not read the model. onnxruntime still may.
    failed: bool = False  # Whether rewriting was tried, and went wrong.


def failure(what: str, error: Exception) -> Choice:
    return Choice(f"left alone: {what}: {squeezed(error)[:400]}", failed=True)
