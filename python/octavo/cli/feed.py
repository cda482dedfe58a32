"""The inputs that --shape and --inputs ask for."""

import argparse

import onnx_ir as ir

from octavo.files.feeds import Feed, read_feed
from octavo.files.invented_feeds import make_feed


def feed_for(model: ir.Model, arguments: argparse.Namespace) -> Feed:
    try:
        return make_feed(model, arguments.shape, read_feed(arguments.inputs) if arguments.inputs else None)
    except MemoryError as error:
        raise ValueError(f"expected shapes that fit in memory: {error}") from error
