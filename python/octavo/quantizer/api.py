"""The public functions, and the checks of their arguments."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnx_ir as ir

from octavo.files import model_files
from octavo.files.model_files import ModelSource
from octavo.quantizer.layers import OP_TYPES
from octavo.quantizer.outcome import QuantizeReport
from octavo.quantizer.pipeline import Settings, quantize_to
from octavo.quantizer.prepare import prepare
from octavo.quantizer.running import Runner
from octavo.quantizer.samples import Samples
from octavo.quantizer.workshop import Workshop
from octavo.quantizer.writer import OPSET

BLOCK_SIZES = (16, 32, 64, 128, 256)


def _words(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _op_types(given: str | Iterable[str] | None) -> tuple[str, ...] | None:
    chosen = None if given is None else _words(given)
    if unknown := [name for name in chosen or () if name not in OP_TYPES]:
        raise ValueError(f"an operator type must be one of {', '.join(OP_TYPES)}, not {unknown[0]!r}")
    return chosen


def quantize(
    source: ModelSource,
    destination: str | os.PathLike[str],
    *,
    bits: int = 8,
    block_size: int = 32,
    samples: Samples | None = None,
    min_snr: float | None = None,
    dynamic: bool = False,
    static: bool = False,
    exclude: str | Iterable[str] = (),
    op_types: str | Iterable[str] | None = None,
    portable: bool = False,
    threads: int | None = None,
    progress: bool = False,
    force: bool = False,
) -> QuantizeReport:
    """Saves a quantized copy of a float model: rewritten for Octavo, or as standard ONNX if `portable`.

    `samples` are feeds, as dictionaries, `.npz` files or folders of those. Convolutions get static ranges from them if
    that is measured to cost little: never with `dynamic`, and with `static` always, as products then do.
    With `min_snr`, the layers that hurt most stay in float until every channel is that many decibels above its error.
    Layers stay in float if their names match a pattern in `exclude`, or if their operators are not in `op_types`.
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
    if static and (samples is None or dynamic or bits == 4):
        raise ValueError("static ranges need samples and 8 bits, and exclude dynamic ones")
    if threads is not None and (not isinstance(threads, int) or not 0 < threads < 2**15):
        raise ValueError(f"threads must be a whole number from 1 to {2**15 - 1}, not {threads!r}")
    settings = Settings(
        bits=bits,
        block_size=int(block_size),
        static=False if dynamic or samples is None or bits == 4 else bool(static) or None,
        min_snr=min_snr,
        exclude=_words(exclude),
        op_types=_op_types(op_types),
        portable=portable,
        threads=threads or 0,
        progress=progress,
        force=force,
    )
    return quantize_to(source, Path(destination), samples, settings)


def quantize_model(
    model: onnx.ModelProto | ir.Model, *, exclude: str | Iterable[str] = (), op_types: str | Iterable[str] | None = None
) -> ir.Model:
    """A dynamic int8 copy in standard ONNX, made in memory and without samples."""
    copy = prepare(model if isinstance(model, ir.Model) else model_files.load(model), OPSET)
    # One thread, since a session that quantizes may be one of many workers.
    workshop = Workshop(copy, Runner(threads=1), exclude=_words(exclude), op_types=_op_types(op_types))
    return workshop.build(workshop.planner_without_samples().dynamic(), portable=True)
