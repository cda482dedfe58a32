"""The inputs that --shape and --inputs ask for."""

import argparse

import onnx_ir as ir

from octavo.analysis.engines import Feed
from octavo.analysis.inputs import make_feed, read_arrays


def feed_for(model: ir.Model, arguments: argparse.Namespace) -> Feed:
    try:
        return make_feed(model, arguments.shape, read_arrays(arguments.inputs) if arguments.inputs else None)
    except MemoryError as error:
        raise ValueError(f"expected shapes that fit in memory: {error}") from error
