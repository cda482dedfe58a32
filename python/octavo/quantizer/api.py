"""The public functions, and the checks of their arguments."""

import math
import os
from pathlib import Path

import onnx
import onnx_ir as ir

from octavo.files import model_files
from octavo.files.model_files import ModelSource
from octavo.quantizer.layers import find_layers
from octavo.quantizer.outcome import QuantizeReport
from octavo.quantizer.pipeline import Settings, run
from octavo.quantizer.prepare import prepare
from octavo.quantizer.samples import Samples
from octavo.quantizer.without_data import OPSET, quantize_layers

BLOCK_SIZES = (16, 32, 64, 128, 256)


def quantize(
    source: ModelSource,
    destination: str | os.PathLike[str],
    *,
    bits: int = 8,
    block_size: int = 32,
    samples: Samples | None = None,
    min_snr: float | None = None,
    dynamic: bool = False,
    portable: bool = False,
    progress: bool = False,
    force: bool = False,
) -> QuantizeReport:
    """Saves a quantized copy of a float model: rewritten for Octavo, or as standard ONNX if `portable`.

    `samples` are feeds, as dictionaries or `.npz` files. At 8 bits they calibrate static ranges, unless `dynamic`.
    With `min_snr`, the layers that hurt most stay in float until the outputs are that many decibels above their error.
    The destination is written whole or not at all, and the source is never changed. Unless `force`, arguments that are
    plainly swapped are refused.
    """
    if bits not in (4, 8):
        raise ValueError(f"bits must be 4 or 8, not {bits!r}")
    if block_size not in BLOCK_SIZES:
        raise ValueError(f"the block size must be one of {', '.join(map(str, BLOCK_SIZES))}, not {block_size!r}")
    if bits == 8 and block_size != 32:
        raise ValueError("a block size applies only to 4 bits")
    if min_snr is not None and samples is None:
        raise ValueError("a minimum SNR needs samples to measure it on")
    if min_snr is not None and not math.isfinite(min_snr):
        raise ValueError(f"the minimum SNR must be a finite number of decibels, not {min_snr}")
    method = "4-bit" if bits == 4 else "dynamic" if dynamic or samples is None else "static"
    return run(
        source, Path(destination), samples, Settings(method, int(block_size), min_snr, portable, progress, force)
    )


def quantize_model(model: onnx.ModelProto | ir.Model) -> ir.Model:
    """A dynamic int8 copy in standard ONNX, made in memory and without data."""
    copy = prepare(model.clone() if isinstance(model, ir.Model) else model_files.load(model), OPSET)
    quantize_layers(copy, find_layers(copy))
    return copy
