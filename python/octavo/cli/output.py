"""Printing. Everything goes out as plain text, since names come from users' files."""

import json
import math
import os
import shutil
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

from octavo.text import printable


def say(text: str = "") -> None:
    print(printable(text))


def say_wrapped(sentences: str) -> None:
    """Wraps the sentences to the terminal's width. In a pipe they stay on one line, for grep."""
    text = printable(sentences)
    print(textwrap.fill(text, shutil.get_terminal_size().columns) if sys.stdout.isatty() else text)


def say_beside(result: os.PathLike[str] | str, text: str) -> None:
    """Prints a line about a file that was written: on standard error, if that file is standard output."""
    stream = sys.stdout
    with suppress(OSError, ValueError):
        stream = sys.stderr if os.path.samestat(Path(result).stat(), os.fstat(sys.stdout.fileno())) else stream
    print(printable(text), file=stream)


def _without_infinities(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_infinities(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_infinities(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: object) -> None:
    """JSON has no infinity, so it is written as the string "inf" or "-inf"."""
    print(json.dumps(_without_infinities(value), indent=2))


def format_decibels(value: float | None) -> str:
    if value is None:
        return ""
    return {math.inf: "exact", -math.inf: "no match"}.get(value, f"{value:.1f} dB")


def format_cosine(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"
