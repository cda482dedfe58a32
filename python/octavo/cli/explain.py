"""`octavo explain`."""

import argparse
from dataclasses import asdict
from pathlib import Path

import onnx_ir as ir

from octavo.analysis import cached_step, page, summary
from octavo.analysis.explanation import Explanation, explain_model
from octavo.cli.arguments import add_force, add_inputs, add_json, add_model, add_skip_padding, add_strict, add_threads
from octavo.cli.feed import feed_for
from octavo.cli.output import print_json, say
from octavo.cli.replacing import check_replaceable, first_bytes
from octavo.cli.tables import print_table
from octavo.files import destinations, model_files
from octavo.files.feeds import Feed
from octavo.files.lookup import find_model
from octavo.files.sources import source_files
from octavo.text import format_shapes

_SHORT_TABLE = 12


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--all", action="store_true", help="list every heavy node by itself, and every light operator")
    parser.add_argument("--no-run", action="store_true", help="only read the graph: no times, and nothing on stock")
    parser.add_argument(
        "--html", nargs="?", const="-", metavar="FILE", help="write one self-contained page (default: standard output)"
    )
    for add in (add_json, add_inputs, add_threads, add_strict, add_skip_padding, add_force):
        add(parser)
    parser.set_defaults(run=run)


def _print(explanation: Explanation, everything: bool) -> None:
    for line in summary.headlines(explanation):
        say(line)
    measured = explanation.milliseconds is not None
    if measured:
        say(f"Inputs: {format_shapes(explanation.shapes)}")
    every = summary.rows(explanation, grouped=False)
    shown = every if everything else summary.shortened(summary.rows(explanation, grouped=True), _SHORT_TABLE)
    if shown:
        say()
        columns = range(len(summary.HEADINGS)) if measured else (0, 3)
        rows = [[row.cells()[column] for column in columns] for row in shown]
        print_table([summary.HEADINGS[column] for column in columns], rows, ("stock time", "Octavo time"))
    if len(shown) < len(every):
        say("--all lists every heavy node by itself")
    if findings := summary.findings(explanation.nodes):
        say()
        say("Not in Octavo's integers:")
    for why, advice in findings:
        say(f"- {why}")
        say(f"  {advice}")


def _explain(model: ir.Model, feed: Feed | None, arguments: argparse.Namespace) -> Explanation:
    return explain_model(
        model, arguments.model, arguments.strict, feed, arguments.threads, skip_padding=arguments.skip_padding
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.html == "-" and arguments.json:
        raise ValueError("expected a file name after --html, since --json takes standard output")
    arguments.model = find_model(arguments.model).fetch()
    model = model_files.load(arguments.model, arguments.strict)
    target = Path(arguments.html) if arguments.html not in (None, "-") else None
    sources = source_files(arguments.model)
    if target:
        inputs = [*sources, arguments.inputs] if arguments.inputs else sources
        check_replaceable(target, inputs, arguments.force, "a page of Octavo's", lambda x: page.is_page(first_bytes(x)))
    feed = None if arguments.no_run else feed_for(model, arguments)
    later_feed = cached_step.feed_after(model, arguments.model, feed, arguments.strict) if feed else None
    explanation = _explain(model, feed, arguments)
    later = _explain(model_files.load(arguments.model, arguments.strict), later_feed, arguments) if later_feed else None
    on_page = cached_step.with_note(explanation, later) if later else explanation
    if target:
        destinations.write_bytes(target, page.render(on_page).encode(), sources)
    if arguments.html == "-":
        print(page.render(on_page).encode("ascii", "xmlcharrefreplace").decode())  # Whatever the encoding.
    elif arguments.json:
        print_json(asdict(explanation) | ({"cached_step": asdict(later)} if later else {}))
    else:
        _print(explanation, arguments.all)
        if later:
            say()
            say(cached_step.HEADING)
            _print(later, arguments.all)
    return 0
