"""Checks a range of seeds, and prints each failure as a small graph. Run it in tests/: python -m differential 0 1000"""

import argparse
import faulthandler
import gc
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import octavo.optimizer  # noqa: F401  Once, and not in each child.
from differential.check import Failure, check
from differential.generate import Case, generate
from differential.shrink import show, shrink
from differential.stock import Refused

STOCK_CRASHES = "skipped: stock crashes or hangs"


def mode_of(seed):
    """Two seeds in three are strict, whose tolerance is the narrower. One in seven is saved."""
    return {"strict": seed % 3 > 0, "saves": seed % 7 == 0}


def failure_of(case, seed):
    try:
        check(case, **mode_of(seed))
    except Failure as failure:
        return failure
    except Refused:
        pass
    return None


def fails_alike(case, seed, kind):
    """In a process of its own, since a smaller graph may crash onnxruntime."""
    if (child := os.fork()) == 0:
        try:
            os._exit(getattr(failure_of(case, seed), "kind", None) != kind)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def explain(seed, case, failure, arguments):
    shrinks = not arguments.no_shrink and failure.kind != "not lowered"  # A cut would break the promise too.
    if shrinks:
        case = shrink(case, lambda smaller: fails_alike(smaller, seed, failure.kind))
        failure = failure_of(case, seed) or failure
    print(f"seed {seed}: {' '.join(str(failure).split())[:400]}", flush=True)
    if shrinks:
        print(show(case), flush=True)
    if arguments.traceback and failure.__cause__:
        traceback.print_exception(failure.__cause__, limit=-4)
    if arguments.save:
        onnx.save(case.model, arguments.save / f"{seed}.onnx")
        np.savez(arguments.save / f"{seed}.npz", **case.feeds[0])


def work(seeds, arguments, pipe, retried):
    """Sends each seed's counts. Before each stage it sends what to count if the process dies there."""

    def begin(counts, seconds):
        """A stage that never ends is killed. Only CPU time counts, and each limit is far beyond the usual."""
        pipe.send((False, counts))
        signal.setitimer(signal.ITIMER_PROF, seconds)

    if arguments.traceback:
        faulthandler.enable()
    ort.set_default_logger_severity(4)
    for seed in seeds:
        begin({STOCK_CRASHES: 1}, 5)
        try:
            case = generate(seed)
            feeds = len(case.feeds)
            if seed == retried:  # Some of onnxruntime's operators crash on an empty tensor, which is in the last feed.
                case = Case(case.model, case.feeds[:2])
            result = check(case, **mode_of(seed), before_octavo=lambda: begin({"failed: crashes or hangs": 1}, 60))
            counts = asdict(result) | {"passed": 1, "feeds refused": feeds - result.feeds}
        except Refused:
            counts = {"skipped: stock refuses": 1}
        except Failure as failure:
            begin(counts := {f"failed: {failure.kind}": 1}, 60)
            explain(seed, case, failure, arguments)
        pipe.send((True, counts))


def run(seeds, arguments):
    """In a child process, which is replaced if it dies."""
    totals, context, retried = Counter(), multiprocessing.get_context("fork"), None
    while seeds:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(seeds, arguments, theirs, retried))
        child.start()
        theirs.close()
        try:
            while seeds:
                is_done, counts = ours.recv()
                if is_done:
                    totals.update(counts)
                    seeds = seeds[1:]
        except EOFError:
            child.join()
            if child.exitcode > 0:
                counts = {"failed: the test itself raises": 1}
            if STOCK_CRASHES in counts and retried != seeds[0]:
                retried = seeds[0]
                continue
            if STOCK_CRASHES not in counts:
                print(f"seed {seeds[0]}: {next(iter(counts))}, with exit code {child.exitcode}", flush=True)
            totals.update(counts)
            seeds = seeds[1:]
        child.join()
    return totals


def main():
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds")
    parser.add_argument("--no-shrink", action="store_true", help="print one line for each failure")
    parser.add_argument("--traceback", action="store_true", help="print where an exception was raised")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="save each failing model and its feed")
    arguments, start = parser.parse_args(), time.monotonic()
    gc.freeze()  # So that a child neither scans nor copies what was imported.
    totals = run(range(arguments.first, arguments.first + arguments.count), arguments)
    print(f"{arguments.count} graphs in {time.monotonic() - start:.0f} s, {totals['passed']} passed")
    for key in sorted(key for key in totals if ":" in key):
        print(f"{totals[key]} {key}")
    print(f"{totals['feeds']} feeds were compared, and stock refuses {totals['feeds refused']} more")
    print(f"{totals['undefined']} of the compared feeds do not count, since stock answers from unwritten memory")
    print(f"in {totals['follows_stock']} graphs onnxruntime's optimizer changes an answer, with Octavo and without")
    print(
        f"in {totals['is_vaguer']} graphs stock reports an output's size that it only finds by inlining or optimizing"
    )
    lowered, heavy, promised = totals["lowered"], totals["heavy"], totals["promised"]
    print(f"{lowered} of {heavy} heavy nodes were lowered ({lowered / max(heavy, 1):.1%}); {promised} had to be")
    return int(any(key.startswith("failed") for key in totals))


if __name__ == "__main__":
    sys.exit(main())
