"""`octavo optimize`."""

import argparse

from octavo.cli.arguments import Subparsers, add_strict
from octavo.cli.output import say
from octavo.optimizer import optimize


def add_command(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser("optimize", help="rewrite a model ahead of time")
    parser.add_argument("source", metavar="SRC", help="the model, which is never changed")
    parser.add_argument("destination", metavar="DST", help="where to save the result")
    parser.add_argument(
        "--target",
        choices=["native", "web"],
        default="native",
        help="an ONNX model for onnxruntime (native, the default), or a plan for the octavo-web package (web)",
    )
    add_strict(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from octavo.report import summarize

    reports = optimize(arguments.source, arguments.destination, strict=arguments.strict, target=arguments.target)
    say(f"Wrote {arguments.destination}: {summarize(reports)}.")
    if any(report.reason for report in reports):
        say("'octavo explain' on the original says why for each.")
    return 0
