"""`octavo bench`."""

import argparse
from dataclasses import asdict
from functools import partial
from pathlib import Path

from octavo import _native
from octavo.analysis import cached_step
from octavo.analysis.benchmark import Score, benchmark
from octavo.cli import verdict
from octavo.cli.arguments import add_inputs, add_json, add_model, add_strict, add_threads, positive
from octavo.cli.bench_kernels import run_kernels
from octavo.cli.feed import feed_for
from octavo.cli.lineup import line_up
from octavo.cli.output import format_cosine, format_decibels, print_json, say, say_wrapped
from octavo.cli.tables import print_table
from octavo.graph.noise import draws_noise
from octavo.runtime.opening import is_worth_rewriting
from octavo.runtime.settings import Settings
from octavo.text import format_shapes, format_share


def configure(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    add_model(subject, optional=True)
    subject.add_argument("--kernels", action="store_true", help="time built-in single layers instead of a model")
    add, original = parser.add_argument, parser.add_mutually_exclusive_group()
    add("saved", nargs="?", metavar="SAVED", help="what 'optimize' or 'quantize' made of MODEL, for Octavo to run")
    original.add_argument("--float", metavar="MODEL", help="the float original (default: found by its name)")
    original.add_argument("--no-float", action="store_true", help="do not look for the float original")
    add("--quantize", action="store_true", help="let Octavo quantize a float model as it opens it")
    add("--rounds", type=positive, metavar="N", help="turns for each engine (default: until the speed-up is sure)")
    for add_flags in (add_inputs, add_threads, add_strict, add_json):
        add_flags(parser)
    parser.set_defaults(run=run)


def _print_scores(scores: dict[str, Score]) -> None:
    reference = next(iter(scores))
    headings = (
        "engine",
        "median",
        "10% to 90%",
        "speed",
        "memory",
        f"against {reference}",
        "cosine",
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
            format_cosine(score.cosine),
            format_decibels(score.worst_channel_decibels),
            format_share(score.top_class_agreement),
        )
        for engine, score in scores.items()
    ]
    print_table(headings, rows, headings[1:])


def report(arguments: argparse.Namespace, advises: bool) -> None:
    lineup = line_up(arguments)
    feed, threads = feed_for(lineup.graph, arguments), arguments.threads
    settings, is_noisy = Settings(arguments.strict, arguments.quantize), draws_noise(lineup.graph)
    measure = partial(benchmark, lineup.paths, settings=settings, threads=threads, rounds=arguments.rounds)
    result = measure(feed, judges_accuracy=not is_noisy)
    later_feed = cached_step.feed_after(lineup.graph, lineup.paths["stock"], feed, arguments.strict)
    later = measure(later_feed, judges_accuracy=not is_noisy) if later_feed else None
    later_shapes = {name: array.shape for name, array in (later_feed or {}).items()}
    notes = list(lineup.notes)
    if not is_worth_rewriting():
        notes.append("This CPU has only the portable kernels, so Octavo left the model alone.")
    if is_noisy:
        notes.append("The graph draws random noise, so use 'octavo compare' for its accuracy.")
    sentences = [*verdict.on_speed(result), *verdict.on_accuracy(result, lineup, bool(arguments.inputs))]
    shapes = {name: array.shape for name, array in feed.items()}
    if arguments.json:
        setting = {
            "model": Path(lineup.paths["stock"]).name,
            "isa": _native.isa(),
            "threads": threads,
            "shapes": shapes,
        }
        scores = {engine: asdict(score) for engine, score in result.scores.items()}
        judgement = {"busy": result.timing.is_busy, "reliable": verdict.is_reliable(result), "verdict": sentences}
        if later:
            later_scores = {engine: asdict(score) for engine, score in later.scores.items()}
            setting["cached_step"] = {"shapes": later_shapes, "engines": later_scores}
        print_json({**setting, "reference": next(iter(scores)), "engines": scores, **judgement, "notes": notes})
        return
    say(f"{lineup.original.argument}: {_native.isa()}, {threads} thread{'s' * (threads > 1)}")
    for role, other in ("Float original", lineup.twin), ("Saved model", lineup.saved):
        if other:
            say(f"{role}: {other.argument}")
    say(f"Inputs: {format_shapes(shapes)}")
    say()
    _print_scores(result.scores)
    say()
    for sentence in *notes, *sentences:
        say_wrapped(sentence)
    if later:
        say()
        say(cached_step.HEADING)
        say(f"Inputs: {format_shapes(later_shapes)}")
        say()
        _print_scores(later.scores)
        say()
        for sentence in verdict.on_speed(later):
            say_wrapped(sentence)
    if advises:
        say()
        for line in verdict.what_to_do_next(result, lineup, settings):
            say(line)


def run(arguments: argparse.Namespace) -> int:
    if arguments.kernels:
        return run_kernels(arguments)
    report(arguments, advises=True)
    return 0
