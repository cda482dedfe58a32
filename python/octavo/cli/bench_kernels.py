"""`octavo bench --kernels`."""

import argparse
import platform
from dataclasses import asdict

import onnxruntime

from octavo.analysis.microbenchmarks import instruction_sets, time_layers
from octavo.cli.info import cpu_name
from octavo.cli.output import print_json, say
from octavo.cli.tables import print_table
from octavo.release import VERSION

_ROUNDS = 15


def run_kernels(arguments: argparse.Namespace) -> int:
    """Fails if two instruction sets disagree."""
    if arguments.float or arguments.quantize or arguments.shape or arguments.inputs:
        raise ValueError("--kernels times layers of its own, so it takes no --float, --quantize, --shape or --inputs")
    isas, threads, cpu = instruction_sets(), arguments.threads, cpu_name()
    results = time_layers(isas, threads, arguments.rounds or _ROUNDS, arguments.strict)
    differing = [result.layer for result in results if not result.same_bits]
    if arguments.json:
        versions = {"octavo": VERSION, "onnxruntime": onnxruntime.__version__}
        setting = {"cpu": cpu, "system": platform.system(), "threads": threads, **versions}
        print_json({**setting, "layers": [asdict(result) for result in results]})
        return int(bool(differing))
    say(f"{cpu}, {platform.system()}, {threads} thread{'s' * (threads > 1)}")
    say(f"Octavo {VERSION} against onnxruntime {onnxruntime.__version__}")
    say()
    headings = ["layer", "stock", *(heading for isa in isas for heading in (isa, "speed"))]
    rows = []
    for result in results:
        times = result.milliseconds
        ours = (cell for isa in isas for cell in (f"{times[isa]:.3f} ms", f"{times['stock'] / times[isa]:.2f}x"))
        rows.append([result.layer, f"{times['stock']:.3f} ms", *ours])
    print_table(headings, rows, headings[1:])
    if isas[0] in ("avx2", "avx512"):
        say()
        say("Without VNNI, stock lets int8 sums saturate on such random codes. Octavo keeps them exact.")
    if differing:
        say(f"This is a fault in Octavo: {' and '.join(isas)} give different results for {', '.join(differing)}.")
    return int(bool(differing))
