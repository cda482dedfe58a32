"""`octavo quantize`."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from octavo.cli.arguments import add_force, positive
from octavo.cli.output import format_decibels, say_beside
from octavo.cli.replacing import check_replaceable
from octavo.files.outline import read_outline
from octavo.files.sources import source_files
from octavo.quantizer.api import BLOCK_SIZES, quantize
from octavo.quantizer.layers import OP_TYPES
from octavo.quantizer.outcome import QuantizeReport
from octavo.text import format_share


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="a float32 or float16 ONNX model")
    add("destination", type=Path, help="where to write the result")
    add("--bits", type=int, choices=(4, 8), default=8, help="bits of a weight (default: 8)")
    add("--block-size", type=int, choices=BLOCK_SIZES, default=32, help="4-bit weights to a scale (default: 32)")
    add("--samples", type=Path, nargs="+", action="extend", metavar="NPZ", help="files of one feed each, or folders")
    add("--min-snr", type=float, metavar="DB", help="keep the most harmful layers in float until this is reached")
    add("--dynamic", action="store_true", help="use no static ranges, whatever the samples show")
    add("--static", action="store_true", help="use static ranges for every layer, whatever the samples show")
    add(
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="layers to leave in float; * is any text",
    )
    add("--op-types", nargs="+", action="extend", metavar="OP", help=f"quantize only some of: {' '.join(OP_TYPES)}")
    add("--threads", type=positive, metavar="N", help="threads for running the model (default: one for each core)")
    add("--portable", action="store_true", help="write standard ONNX, which runs without Octavo")
    add_force(parser)
    parser.set_defaults(run=run)


def _lines(report: QuantizeReport, path: Path) -> Iterator[str]:
    total = len(report.quantized) + len(report.kept_in_float) + len(report.skipped)
    yield f"Wrote {path}: {len(report.quantized)} of {total} layers quantized ({report.method})."
    if report.kept_in_float:
        yield f"Kept in float: {', '.join(report.kept_in_float)}"
    for reason in dict.fromkeys(report.skipped.values()):
        yield f"Skipped, since {reason}: {', '.join(name for name, why in report.skipped.items() if why == reason)}"
    if report.snr is not None:
        output, channel = format_decibels(report.snr), format_decibels(report.worst_channel_snr)
        yield f"On the samples, against the float model: worst output {output}, worst channel {channel}."
    if report.top_class_agreement is not None:
        yield f"The top class agrees in {format_share(report.top_class_agreement)} of the clear cases."


def run(arguments: argparse.Namespace) -> int:
    path, inputs = arguments.destination, [*source_files(arguments.source), *(arguments.samples or ())]
    check_replaceable(path, inputs, arguments.force, "a model that Octavo wrote", lambda old: read_outline(old).is_ours)
    report = quantize(
        arguments.source,
        arguments.destination,
        bits=arguments.bits,
        block_size=arguments.block_size,
        samples=arguments.samples,
        min_snr=arguments.min_snr,
        dynamic=arguments.dynamic,
        static=arguments.static,
        exclude=arguments.exclude,
        op_types=arguments.op_types and [name for word in arguments.op_types for name in word.split(",")],
        portable=arguments.portable,
        threads=arguments.threads,
        progress=sys.stderr.isatty(),
        force=arguments.force,
    )
    for line in _lines(report, path):
        say_beside(path, line)
    return 0
