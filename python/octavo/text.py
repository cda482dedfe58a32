"""Names from models and file systems, made fit to show."""


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def squeezed(error: object) -> str:
    """Another library's message, without its line breaks and indents."""
    return " ".join(str(error).split())


def one_line(text: str) -> str:
    return printable(" ".join(line.strip() for line in text.strip().split("\n")))
