"""Names from models and file systems, made fit to show."""


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def one_line(text: str) -> str:
    return printable(" ".join(line.strip() for line in text.strip().split("\n")))
