"""Octavo's operators and their limits, as the C++ library declares them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from octavo import _native

T = TypeVar("T")

MAX_RANK = _native.LIMITS["rank"]
MAX_STEPS = _native.LIMITS["steps"]
MAX_PROJECTIONS = _native.LIMITS["projections"]
MAX_WINDOW = _native.LIMITS["window"]
MAX_EXACT_DEPTH = _native.LIMITS["exact_depth"]  # The most products of two codes whose sum surely fits in int32.
HIDING_BIAS = _native.LIMITS["hiding_bias"]  # A bias or a fill of this or less hides a key from attention.


class Product(StrEnum):
    """What an operator multiplies."""

    NONE = "none"
    FLOATS = "floats"
    INT8_WEIGHTS = "int8 weights"
    BLOCK_WEIGHTS = "block weights"
    ACTIVATIONS = "activations"  # Two of them, in integers if they come with scales.


@dataclass(frozen=True)
class Schema:
    inputs: tuple[str, ...]
    product: Product

    def position(self, name: str) -> int:
        return self.inputs.index(name)

    def numbered(self, stem: str) -> list[str]:
        """The inputs that differ only in a number, such as the operands of an epilogue's steps."""
        return [name for name in self.inputs if name.removeprefix(stem).isdigit()]

    def in_order(self, named: Mapping[str, T | None]) -> list[T | None]:
        """The inputs as a node lists them, up to the last one that is given."""
        given = {self.position(name): value for name, value in named.items() if value is not None}
        return [given.get(position) for position in range(max(given, default=-1) + 1)]


SCHEMAS = {name: Schema(inputs, Product(product)) for name, (inputs, product) in _native.OPERATORS.items()}


def choice_index(attribute: str, name: str) -> int | None:
    """The number that stands for one of ONNX's names in a saved attribute. None if the operators lack it."""
    names = _native.CHOICES[attribute]
    return names.index(name) if name in names else None
