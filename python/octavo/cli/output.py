"""Printing. Everything goes out as plain text, since names come from users' files."""

import json
import math
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from octavo.text import printable


def say(text: str = "") -> None:
    print(printable(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Iterable[str] = ()) -> None:
    table, right = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), set(numeric)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 400  # A row stays on one line, for grep.
    console.print(table)


def _portable(value: object) -> object:
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_portable(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: object) -> None:
    """JSON has no infinity, so it is written as the string "inf" or "-inf"."""
    print(json.dumps(_portable(value), indent=2))


def format_decibels(value: float | None) -> str:
    if value is None:
        return ""
    return {math.inf: "exact", -math.inf: "no match"}.get(value, f"{value:.1f} dB")


def format_shapes(shapes: dict[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{name}={'x'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items()) or "none"
