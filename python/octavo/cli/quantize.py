"""`octavo quantize`."""

import argparse
import sys
from functools import partial
from pathlib import Path

from octavo.cli.arguments import add_force, check_replaceable
from octavo.cli.output import say_beside
from octavo.files.outline import read_outline
from octavo.files.sources import source_files
from octavo.quantizer.api import BLOCK_SIZES, quantize


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="a float32 ONNX model")
    add("destination", type=Path, help="where to write the result")
    add("--bits", type=int, choices=(4, 8), default=8, help="bits of a weight (default: 8)")
    add("--block-size", type=int, choices=BLOCK_SIZES, default=32, help="4-bit weights to a scale (default: 32)")
    add("--samples", type=Path, nargs="+", action="extend", metavar="NPZ", help="inputs by name, one feed a file")
    add("--min-snr", type=float, metavar="DB", help="keep the most harmful layers in float until this is reached")
    add("--dynamic", action="store_true", help="use the samples only to measure, not to calibrate static ranges")
    add("--portable", action="store_true", help="write standard ONNX, which runs without Octavo")
    add_force(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    path, inputs = arguments.destination, [*source_files(arguments.source), *(arguments.samples or ())]
    check_replaceable(path, inputs, arguments.force, "a model that Octavo wrote", lambda old: read_outline(old).is_ours)
    say = partial(say_beside, path)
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
        force=arguments.force,
    )
    total = len(report.quantized) + len(report.kept_in_float)
    say(f"Wrote {arguments.destination}: {len(report.quantized)} of {total} layers quantized ({report.method}).")
    if report.kept_in_float:
        say(f"Kept in float: {', '.join(report.kept_in_float)}")
    if report.snr is not None:
        say(f"On the samples, the worst output is {report.snr:.1f} dB above its error.")
    return 0
