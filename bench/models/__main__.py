"""Whole models beside onnxruntime and OpenVINO, taking turns in one run."""

import argparse
import json
import os
import statistics
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import cpuinfo

from bench.harness.scoring import lead, measure, print_header, print_scores
from bench.models.applications import APPLICATIONS
from bench.models.catalog import recipe_named
from bench.models.exporting import built, name_of
from bench.models.families import FAMILIES
from bench.models.others import OTHER_MODELS
from bench.models.workloads import WORKLOADS
from octavo import _native


def setting(threads: int) -> dict[str, object]:
    releases = {package: ".".join(version(package).split(".")[:2]) for package in ("onnxruntime", "openvino")}
    return {"cpu": cpuinfo.get_cpu_info()["brand_raw"], "isa": _native.isa(), "threads": threads, **releases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=recipe_named, help="default: the first set of workloads")
    sets = parser.add_mutually_exclusive_group()
    sets.add_argument("--applications", dest="chosen", action="store_const", const=APPLICATIONS, help="the second set")
    sets.add_argument(
        "--others", dest="chosen", action="store_const", const=OTHER_MODELS, help="the models in neither set"
    )
    sets.add_argument("--families", dest="chosen", action="store_const", const=FAMILIES, help="further architectures")
    sets.add_argument("--all", dest="chosen", action="store_const", const=(*WORKLOADS, *APPLICATIONS), help="both sets")
    parser.add_argument(
        "--baseline",
        metavar="COMMAND",
        default=os.environ.get("OCTAVO_BASELINE"),
        help="the octavo command of another release, to time as well (default: $OCTAVO_BASELINE)",
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--json", type=Path, help="also write the scores here, for bench.publish")
    arguments = parser.parse_args()
    recipes = arguments.names or arguments.chosen or WORKLOADS
    models = {name_of(recipe): built(recipe) for recipe in recipes}
    print_header(bool(arguments.baseline))
    results = {}
    for name, (folder, feed) in models.items():
        results[name] = measure(folder, feed, arguments.threads, arguments.rounds, arguments.baseline)
        print_scores(name, results[name])
    print(f"\nMilliseconds. Geometric mean of the leads: {statistics.geometric_mean(map(lead, results.values())):.2f}")
    if arguments.json:
        arguments.json.write_text(
            json.dumps({"setting": setting(arguments.threads), "models": results}, default=asdict)
        )


if __name__ == "__main__":
    main()
