"""`octavo demo`: the main job from end to end, with no download."""

import argparse
import logging
import os
from pathlib import Path

from onnxruntime.quantization import QuantType, quantize_dynamic

from octavo.cli import bench
from octavo.cli.arguments import Parser
from octavo.cli.demo_encoder import write_encoder
from octavo.cli.output import say
from octavo.files.staging import staging_folder


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    # That advice is for someone who quantizes a model of their own.
    logging.getLogger().addFilter(lambda record: "pre-processing" not in record.getMessage())
    os.environ["OCTAVO_CACHE"] = "off"  # The model does not outlive the command.
    with staging_folder() as folder:
        original, quantized, inputs = (Path(folder, name) for name in ("float.onnx", "int8.onnx", "inputs.npz"))
        write_encoder(original, inputs)
        quantize_dynamic(original, quantized, weight_type=QuantType.QUInt8)
        before, after = (path.stat().st_size / 1e6 for path in (original, quantized))
        say(f"A Transformer encoder of {before:.1f} MB, and {after:.1f} MB after onnxruntime's quantize_dynamic.")
        parser = Parser(prog="octavo")
        bench.configure(parser)
        flags = [str(quantized), f"--float={original}", f"--inputs={inputs}", "--threads=1"]
        bench.report(parser.parse_args(flags), advises=False)
    say("To try a model of your own, run: octavo bench MODEL")
    return 0
