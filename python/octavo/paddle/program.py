"""A Paddle program, whichever format it came from. Operators are named, and operands ordered, as in `.json`."""

from dataclasses import dataclass, field
from typing import Any

# What Python raises where a file holds something other than its format promises.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Op:
    kind: str
    inputs: list[str]  # An absent operand is "".
    output: str  # Only the first result matters for inference.
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Variable:
    dtype: str  # NumPy's name for it, or "" if there is none.
    shape: list[int]  # -1 where unknown.


@dataclass
class Program:
    ops: list[Op] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)
    # These three map a public name to its variable.
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)
