"""`octavo optimize`."""

import argparse
from pathlib import Path

from octavo.cli.arguments import add_force, add_skip_padding, add_strict
from octavo.cli.output import say_beside
from octavo.cli.replacing import check_replaceable, first_bytes
from octavo.files.genai_folders import is_genai_folder
from octavo.files.outline import read_outline
from octavo.files.sources import source_files
from octavo.optimizer import optimize
from octavo.report import summarize
from octavo.web.container import MAGIC
from octavo.web.export import PlanReports


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SRC", help="the model, or a folder for onnxruntime-genai; it is never changed"
    )
    parser.add_argument("destination", metavar="DST", help="where to save the result")
    parser.add_argument(
        "--target",
        choices=["native", "web"],
        default="native",
        help="an ONNX model for onnxruntime (native, the default), or a plan for the octavo-web package (web)",
    )
    parser.add_argument(
        "--external-data", action="store_true", help="put the weights in DST.data, which processes then share"
    )
    add_strict(parser)
    add_skip_padding(parser)
    add_force(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    path, sources = Path(arguments.destination), source_files(arguments.source)
    if arguments.target == "web":
        check_replaceable(path, sources, arguments.force, "a plan for the web", _is_plan)
    elif not is_genai_folder(arguments.source):
        check_replaceable(path, sources, arguments.force, "a model that Octavo optimized", _is_optimized)
    reports = optimize(
        arguments.source,
        path,
        strict=arguments.strict,
        skip_padding=arguments.skip_padding,
        target=arguments.target,
        external_data=arguments.external_data,
        force=arguments.force,
    )
    say_beside(path, f"Wrote {arguments.destination}: {summarize(reports)}.")
    if any(report.reason for report in reports):
        say_beside(path, "'octavo explain' on the original says why for each.")
    if isinstance(reports, PlanReports):
        for line in reports.describe_crossings():
            say_beside(path, line)
    return 0


def _is_plan(path: Path) -> bool:
    return first_bytes(path).startswith(MAGIC)


def _is_optimized(path: Path) -> bool:
    return read_outline(path).is_optimized
