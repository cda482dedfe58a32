"""`octavo compare`."""

import argparse
import shlex
from dataclasses import asdict

from octavo.analysis.comparison import LayerScore, OutputScore, compare
from octavo.cli.arguments import add_inputs, add_json, add_strict
from octavo.cli.feed import feed_for
from octavo.cli.output import format_decibels, print_json, say
from octavo.cli.tables import print_table
from octavo.files import model_files
from octavo.text import format_share

_LONGEST_BAR = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("float", metavar="FLOAT", help="the float original")
    parser.add_argument("quantized", metavar="QUANTIZED")
    for add in (add_inputs, add_strict, add_json):
        add(parser)
    parser.set_defaults(run=run)


def _remark(output: OutputScore) -> str:
    if output.shape == output.float_shape:
        return ""
    spectrum = "" if output.spectral_decibels is None else f"; spectrum {format_decibels(output.spectral_decibels)}"
    return f"shape {list(output.shape)} for {list(output.float_shape)}{spectrum}"


def _print_layers(layers: list[LayerScore]) -> None:
    say()
    rows = [
        (
            layer.name,
            format_decibels(layer.decibels),
            f"{layer.lost_decibels:.1f} dB",
            "#" * round(min(layer.lost_decibels, _LONGEST_BAR)),
        )
        for layer in layers
    ]
    print_table(("layer", "Octavo", "lost here", ""), rows, ("Octavo", "lost here"))
    worst = max(layers, key=lambda layer: layer.lost_decibels)
    if worst.lost_decibels >= 1:
        say()
        say(f"Most is lost at {worst.name}: {worst.lost_decibels:.1f} dB.")
        say(f"To leave it in float, give 'octavo quantize' this option: --exclude={shlex.quote(worst.name)}")


def run(arguments: argparse.Namespace) -> int:
    names = arguments.float, arguments.quantized
    original, quantized = (model_files.load(name, arguments.strict) for name in names)
    feed = feed_for(original, arguments)
    if extra := [v.name for v in quantized.graph.inputs if v.name not in feed and not v.is_initializer()]:
        raise ValueError(f"{names[1]}: expected the inputs of {names[0]} ({', '.join(feed)}), not {extra[0]}")
    result = compare(original, quantized, names, feed, arguments.strict)
    if arguments.json:
        print_json(asdict(result))
        return 0
    rows = [
        (
            output.name,
            format_decibels(output.stock_decibels),
            format_decibels(output.decibels),
            format_decibels(output.worst_channel_decibels),
            format_share(output.top_class_agreement),
            _remark(output),
        )
        for output in result.outputs
    ]
    figures = ("stock", "Octavo", "worst channel", "top class")
    print_table(("output", *figures, ""), rows, figures)
    if result.layers:
        _print_layers(result.layers)
    for note in result.notes:
        say(note)
    return 0
