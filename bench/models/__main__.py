"""Whole models beside onnxruntime and OpenVINO, taking turns in one run."""

import argparse
import json
import statistics
from dataclasses import asdict
from pathlib import Path

from bench.harness.scoring import lead, measure, print_header, print_scores
from bench.models.catalog import recipe_named
from bench.models.exporting import built, name_of
from bench.models.others import OTHER_MODELS
from bench.models.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=recipe_named, help="default: the workloads")
    parser.add_argument("--others", action="store_true", help="the models that are not among the workloads")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, help="also write the scores here, for bench.chart")
    arguments = parser.parse_args()
    recipes = arguments.names or (OTHER_MODELS if arguments.others else WORKLOADS)
    models = {name_of(recipe): built(recipe) for recipe in recipes}
    print_header()
    results = {}
    for name, (folder, feed) in models.items():
        results[name] = measure(folder, feed, arguments.threads, arguments.rounds)
        print_scores(name, results[name])
    print(f"\nMilliseconds. Geometric mean of the leads: {statistics.geometric_mean(map(lead, results.values())):.2f}")
    if arguments.json:
        arguments.json.write_text(json.dumps(results, default=asdict))


if __name__ == "__main__":
    main()
