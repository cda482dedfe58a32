"""What quantizing ends in."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class QuantizeReport:
    """The last three figures compare the worst output with the float model's, if there were samples."""

    method: str  # "dynamic", "static" or "4-bit"
    quantized: tuple[str, ...]  # Names of layers.
    kept_in_float: tuple[str, ...]  # To reach `min_snr`, the most harmful first.
    snr: float | None  # In decibels.
    worst_channel_snr: float | None = None
    top_class_agreement: float | None = None  # From 0 to 1, if an output has classes.
    skipped: Mapping[str, str] = field(default_factory=dict, hash=False)  # Why each other layer stays in float.


class TargetError(ValueError):
    """`min_snr` cannot be met with any layer quantized. `best` is the most that was reached, in decibels."""

    def __init__(self, target: float, best: float) -> None:
        super().__init__(target, best)
        self.target, self.best = target, best

    def __str__(self) -> str:
        if self.best >= self.target:
            return f"cannot keep the top class at {self.target:g} dB, even with only one layer quantized"
        return f"cannot reach {self.target:g} dB: the best was {self.best:.1f} dB, with only one layer quantized"
