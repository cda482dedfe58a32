"""Scores Octavo's rounding on real tasks: `python -m bench.tasks [TASK...] [--forms FORM...] [--again] [--speed]`.

Models, inputs and answers are kept, so a second run only does what is missing. The forms named `baseline`, and
`--speed`, need the `octavo` command of an earlier release in OCTAVO_BASELINE.
"""

import argparse
import statistics
import sys
from functools import partial

import numpy as np

from bench.harness import tables
from bench.harness.engines import median_seconds
from bench.tasks import speech, tabular, text, vision
from bench.tasks.forms import FORMS, answers_of, forget, made
from bench.tasks.measures import Score
from bench.tasks.task import Task

TASKS = {task.name: task for module in (text, vision, speech, tabular) for task in module.TASKS}


def score(task: Task, form: str) -> Score:
    truth, answers = (answers_of(task, name) for name in ("float", form))
    return task.measure.score(truth, lambda: answers_of(task, "noisy"), answers)


def speeds(task: Task, forms: list[str]) -> list[float]:
    """How many times as fast each form is as the earlier release's default, on the first sample."""
    feed = dict(np.load(task.feeds("samples")[0]))
    calls = {form: partial(FORMS[form].open(made(task, form)), feed) for form in ("baseline", *forms)}
    seconds = median_seconds(calls, rounds=3, turn_seconds=0.05)
    return [seconds["baseline"] / seconds[form] for form in forms]


def print_speeds(tasks: list[Task], forms: list[str]) -> None:
    tables.header("task", *forms)
    rows = []
    for task in tasks:
        rows.append(speeds(task, forms))
        tables.row(task.name, *(f"{speed:.2f}" for speed in rows[-1]))
    tables.row("geometric mean", *(f"{statistics.geometric_mean(column):.2f}" for column in zip(*rows, strict=True)))


def print_scores(tasks: list[Task], forms: list[str]) -> bool:
    """Whether Octavo's two 8-bit forms hold on every task."""
    tables.header("task", "model", "measure", *forms)
    holds = True
    for task in tasks:
        scores = {form: score(task, form) for form in forms}
        tables.row(task.name, task.model, task.measure.unit, *(result.text for result in scores.values()))
        holds &= all(scores[form].holds for form in scores.keys() & {"default", "samples"})
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=["default", "samples"])
    parser.add_argument("--again", action="store_true", help="make these forms anew, as after a change to Octavo")
    parser.add_argument("--speed", action="store_true", help="time the forms instead")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"there is no task {unknown.pop()!r}")
    tasks = [TASKS[name] for name in arguments.tasks or TASKS]
    for task in tasks:
        task.ensure_built()
        for form in arguments.forms if arguments.again else ():
            forget(task, form)
    if arguments.speed:
        print_speeds(tasks, arguments.forms)
        return 0
    return 0 if print_scores(tasks, arguments.forms) else 1


if __name__ == "__main__":
    sys.exit(main())
