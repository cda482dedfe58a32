"""Epilogues: what an operator does to its results before it stores them. docs/format.md lists the steps."""

from collections.abc import Iterable
from typing import NamedTuple


class Step(NamedTuple):
    name: str
    constants: tuple[float, ...] = ()

    @property
    def reads_operand(self) -> bool:
        return self.name in {"add", "mul", "add_codes", "quantize_table"}


STORE = Step("store")

# The limits of csrc/kernels/epilogue/epilogue.h and csrc/ops/core/chain.h.
MAX_STEPS = 12
MAX_OPERANDS = 8
MAX_CHAINS = 8


def encode(steps: Iterable[Step]) -> dict[str, str | list[float]]:
    """The attributes that stand for the steps."""
    steps = list(steps)
    attributes: dict[str, str | list[float]] = {"steps": " ".join(step.name for step in steps)}
    if constants := [float(constant) for step in steps for constant in step.constants]:
        attributes["constants"] = constants
    return attributes
