"""`octavo quantize`."""

import argparse
import sys
from pathlib import Path

from octavo.cli.arguments import Subparsers
from octavo.cli.output import say
from octavo.quantizer.api import BLOCK_SIZES, quantize


def add_command(subparsers: Subparsers) -> None:
    summary = "quantize a float model"
    parser = subparsers.add_parser("quantize", help=summary, description=summary.capitalize() + ".")
    add = parser.add_argument
    add("source", type=Path, help="a float32 ONNX model")
    add("destination", type=Path, help="where to write the result")
    add("--bits", type=int, choices=(4, 8), default=8, help="bits of a weight (default: 8)")
    add("--block-size", type=int, choices=BLOCK_SIZES, default=32, help="4-bit weights to a scale (default: 32)")
    add("--samples", type=Path, nargs="+", action="extend", metavar="NPZ", help="inputs by name, one feed a file")
    add("--min-snr", type=float, metavar="DB", help="keep the most harmful layers in float until this is reached")
    add("--dynamic", action="store_true", help="use the samples only to measure, not to calibrate static ranges")
    add("--portable", action="store_true", help="write standard ONNX, which runs without Octavo")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    report = quantize(
        arguments.source,
        arguments.destination,
        bits=arguments.bits,
        block_size=arguments.block_size,
        samples=arguments.samples,
        min_snr=arguments.min_snr,
        dynamic=arguments.dynamic,
        portable=arguments.portable,
        progress=sys.stderr.isatty(),
    )
    total = len(report.quantized) + len(report.kept_in_float)
    say(f"Wrote {arguments.destination}: {len(report.quantized)} of {total} layers quantized ({report.method}).")
    if report.kept_in_float:
        say(f"Kept in float: {', '.join(report.kept_in_float)}")
    if report.snr is not None:
        say(f"On the samples, the worst output is {report.snr:.1f} dB above its error.")
    return 0
