"""`octavo demo`: the main job from end to end, with no download."""

import argparse
import logging
import tempfile
from pathlib import Path

from octavo.cli import bench
from octavo.cli.arguments import Parser, Subparsers
from octavo.cli.output import say


def add_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("demo", help="make and quantize a Transformer encoder, and time it")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    from octavo.cli.demo_encoder import write_encoder

    # That advice is for someone who quantizes a model of their own.
    logging.getLogger().addFilter(lambda record: "pre-processing" not in record.getMessage())
    with tempfile.TemporaryDirectory(prefix="octavo-") as folder:
        original, quantized, inputs = (Path(folder, name) for name in ("float.onnx", "int8.onnx", "inputs.npz"))
        write_encoder(original, inputs)
        quantize_dynamic(original, quantized, weight_type=QuantType.QUInt8)
        before, after = (path.stat().st_size / 1e6 for path in (original, quantized))
        say(f"A Transformer encoder of {before:.1f} MB, and {after:.1f} MB after onnxruntime's quantize_dynamic.")
        parser = Parser(prog="octavo")
        bench.add_command(parser.add_subparsers())
        return bench.run(
            parser.parse_args(["bench", str(quantized), f"--float={original}", f"--inputs={inputs}", "--threads=1"])
        )
