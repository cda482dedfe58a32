"""Text for people: names from models and file systems made safe to show, and figures."""

from collections import defaultdict
from collections.abc import Mapping

_MOST_ALIKE = 4


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def squeezed(error: object) -> str:
    """Another library's message, without its line breaks and indents."""
    return " ".join(str(error).split())


def one_line(text: str) -> str:
    return printable(" ".join(line.strip() for line in text.strip().split("\n")))


def format_share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def format_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    """If many inputs have one shape, as in a decoder's cache, only the first of them is named."""
    alike = defaultdict(list)
    for name, shape in shapes.items():
        alike[shape].append(name)
    parts = []
    for name, shape in shapes.items():
        part, names = f"{name}={'x'.join(map(str, shape)) or 'scalar'}", alike[shape]
        if len(names) <= _MOST_ALIKE:
            parts.append(part)
        elif name == names[0]:
            parts.append(f"{part} (and {len(names) - 1} more of that shape)")
    return ", ".join(parts) or "none"
