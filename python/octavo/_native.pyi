from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT: int
OPERATORS: dict[str, tuple[tuple[str, ...], str]]  # The names of each one's inputs, and what its product multiplies.
STEP_READS_OPERAND: dict[str, bool]
CHOICES: dict[str, tuple[str, ...]]  # For an attribute that is saved as an index, ONNX's name for each value.
LIMITS: dict[str, int]  # Of csrc/base/limits.h.

class Operator:
    """An operator of docs/format.md. It keeps the kernels that OCTAVO_ISA allowed when it was made."""

    def __init__(self, name: str, attributes: Mapping[str, object], always_winograd: bool = False) -> None:
        """`always_winograd` is for tests: it takes that algorithm wherever it applies, whatever it costs."""

    def keep(self, input: int, array: NDArray[Any]) -> None:
        """Promises that an array will not change. Runs that get it as this input may use data prepared from it."""

    @property
    def prepared_bytes(self) -> int: ...
    def run(
        self, inputs: Sequence[NDArray[Any] | None], threads: int = 1, out: NDArray[Any] | None = None
    ) -> list[NDArray[Any]]:
        """The first output is `out`, if that is dense and has its type and shape. It must overlap no input."""

def pack_int8(codes: NDArray[np.uint8], is_unsigned: bool) -> tuple[NDArray[np.int8], NDArray[np.int32]]:
    """The panels of a [depth, columns] matrix of bytes, and each column's sum as signed bytes."""

def pack_float(matrix: NDArray[np.float32]) -> NDArray[np.float32]: ...
def isa() -> str: ...
def supported_isas() -> list[str]: ...
def scratch_usage() -> tuple[int, int]:
    """The bytes that the kernels' scratch pool holds, and how many times it has allocated."""

def int8_peak(rounds: int) -> float:
    """Runs bare multiply-adds, and returns how many operations that was."""

def float_peak(rounds: int) -> float: ...
