"""Quantizes float models."""

from octavo.quantizer.api import quantize, quantize_model
from octavo.quantizer.outcome import QuantizeReport, TargetError

__all__ = ["QuantizeReport", "TargetError", "quantize", "quantize_model"]
