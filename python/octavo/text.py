"""Names from models and file systems, made fit to show."""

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


def format_shapes(shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Many inputs of one shape, as a decoder's cache has, are named by the first of them."""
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
