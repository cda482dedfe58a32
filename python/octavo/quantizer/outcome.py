"""What quantizing ends in."""

from dataclasses import dataclass


@dataclass(frozen=True)
class QuantizeReport:
    method: str  # "dynamic", "static" or "4-bit"
    quantized: tuple[str, ...]  # Names of layers.
    kept_in_float: tuple[str, ...]  # To reach `min_snr`, the most harmful first.
    snr: float | None  # Decibels of the worst output against the float model, if there were samples.


class TargetError(ValueError):
    """`min_snr` cannot be met with any layer quantized. `best` is the most that was reached, in decibels."""

    def __init__(self, target: float, best: float) -> None:
        super().__init__(target, best)
        self.target, self.best = target, best

    def __str__(self) -> str:
        return f"cannot reach {self.target:g} dB: the best was {self.best:.1f} dB, with only one layer quantized"
