"""English text that every Python has."""

import re
from functools import cache
from pydoc_data.topics import topics

import numpy as np


@cache
def paragraphs() -> list[str]:
    """The plain prose of Python's own reference, in a fixed random order."""
    found = (" ".join(block.split()) for text in topics.values() for block in text.split("\n\n"))
    prose = sorted({block for block in found if re.fullmatch(r"[A-Z][A-Za-z0-9 ,.;:()’-]{120,}\.", block)})  # noqa: RUF001
    return [prose[index] for index in np.random.default_rng(0).permutation(len(prose))]


@cache
def sentences() -> list[str]:
    found = (sentence for paragraph in paragraphs() for sentence in re.split(r"(?<=\.) (?=[A-Z])", paragraph))
    return list(dict.fromkeys(sentence for sentence in found if 40 < len(sentence) < 200))
