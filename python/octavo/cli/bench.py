"""`octavo bench`."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from octavo import _native
from octavo.analysis.benchmark import benchmark
from octavo.cli.arguments import add_inputs, add_json, add_strict, add_threads, positive
from octavo.cli.feed import feed_for
from octavo.cli.output import format_decibels, format_shapes, format_share, print_json, say
from octavo.cli.tables import print_table
from octavo.files import model_files
from octavo.graph.heavy_nodes import is_optimized
from octavo.graph.noise import draws_noise
from octavo.runtime.opening import is_worth_rewriting


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--float", metavar="MODEL", help="the float original, to time too and to judge accuracy by")
    parser.add_argument("--rounds", type=positive, default=7, metavar="N", help="turns for each engine (default 7)")
    for add in (add_inputs, add_threads, add_strict, add_json):
        add(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    model = model_files.load(arguments.model, arguments.strict)
    if is_optimized(model):
        raise ValueError(f"{arguments.model} is already optimized, so stock cannot run it; expected the original")
    if arguments.float:
        model_files.load(arguments.float)  # Its errors are clearer than onnxruntime's.
    feed, threads = feed_for(model, arguments), arguments.threads
    scores = benchmark(
        arguments.model, arguments.float, feed, threads=threads, strict=arguments.strict, rounds=arguments.rounds
    )
    notes = [] if is_worth_rewriting() else ["This CPU has only the portable kernels, so Octavo left the model alone."]
    if draws_noise(model):
        unjudged: dict[str, Any] = dict.fromkeys(("decibels", "worst_channel_decibels", "top_class_agreement"))
        scores = {engine: replace(score, **unjudged) for engine, score in scores.items()}
        notes.append("The graph draws random noise, so use 'octavo compare' for its accuracy.")
    shapes, reference = {name: array.shape for name, array in feed.items()}, next(iter(scores))
    if arguments.json:
        setting = {"model": Path(arguments.model).name, "isa": _native.isa(), "threads": threads, "shapes": shapes}
        results = {engine: asdict(score) for engine, score in scores.items()}
        print_json({**setting, "reference": reference, "engines": results, "notes": notes})
        return 0
    say(f"{arguments.model}: {_native.isa()}, {threads} thread{'s' * (threads > 1)}")
    say(f"Inputs: {format_shapes(shapes)}")
    say()
    headings = (
        "engine",
        "median",
        "10% to 90%",
        "speed",
        "memory",
        f"against {reference}",
        "worst channel",
        "top class",
    )
    rows = [
        (
            engine,
            f"{score.milliseconds:.3f} ms",
            f"{score.low_milliseconds:.3f} to {score.high_milliseconds:.3f}",
            f"{score.speedup:.2f}x",
            f"{score.megabytes:.0f} MB",
            format_decibels(score.decibels),
            format_decibels(score.worst_channel_decibels),
            format_share(score.top_class_agreement),
        )
        for engine, score in scores.items()
    ]
    print_table(headings, rows, headings[1:])
    for note in notes:
        say(note)
    return 0
