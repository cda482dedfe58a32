"""Epilogues: what an operator does to its results before it stores them. docs/format.md lists the steps."""

from collections.abc import Iterable
from typing import NamedTuple

from octavo import _native


class Step(NamedTuple):
    name: str
    constants: tuple[float, ...] = ()

    @property
    def reads_operand(self) -> bool:
        return self.name == "quantize_table" or _native.STEP_READS_OPERAND.get(self.name, False)


STORE = Step("store")


def encode(steps: Iterable[Step]) -> dict[str, str | list[float]]:
    """The attributes that stand for the steps."""
    steps = list(steps)
    attributes: dict[str, str | list[float]] = {"steps": " ".join(step.name for step in steps)}
    if constants := [float(constant) for step in steps for constant in step.constants]:
        attributes["constants"] = constants
    return attributes
