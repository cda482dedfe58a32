"""Quantizes float models. The work is imported on first use, which keeps `import octavo` quick."""

from octavo.quantizer.api import quantize, quantize_model
from octavo.quantizer.outcome import QuantizeReport, TargetError

__all__ = ["QuantizeReport", "TargetError", "quantize", "quantize_model"]
