"""Timing that a busy machine does not mislead.

Engines take short turns, and are compared within each round, so that a change in the machine's speed falls on all
alike. On one thread, the time during which other programs had the core is left out. With more threads that cannot be
done, since each also waits for any other that has lost its core. The figures are then reported as unreliable.
"""

import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import psutil

Calls = Mapping[str, Callable[[], object]]

TOLERANCE = 0.06  # The most that a ratio may be unsure by, either way. Any two trusted runs then agree within 15%.

_TURN_SECONDS = 0.05
_FEWEST_ROUNDS, _USUAL_ROUNDS = 7, 20
_USUAL_SECONDS, _MOST_SECONDS = 10, 25
_LEAST_SHARE_OF_A_CORE = 0.95
_IDLE_LOAD = 0.25  # In cores.


class Call(NamedTuple):
    seconds: float
    cpu_seconds: float  # Of the calling thread.


class Ratio(NamedTuple):
    """A median, and a range that holds the true one with 95% confidence."""

    middle: float
    low: float
    high: float

    @property
    def doubt(self) -> float:
        return max(self.high / self.middle - 1, 1 - self.low / self.middle)


def median_with_range(values: Sequence[float]) -> Ratio:
    """By the sign test, which assumes no distribution. Fewer than six values bound nothing."""
    ordered, count, outside, chance = sorted(values), len(values), 0, 0.0
    while (chance := chance + math.comb(count, outside) / 2**count) <= 0.025:
        outside += 1
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (0.0, math.inf)
    return Ratio(statistics.median(ordered), low, high)


@dataclass(frozen=True)
class Timing:
    turns: dict[str, list[list[Call]]]  # For each engine, the calls of each round.
    threads: int
    free_cores: float  # What other programs left, on average.

    @cached_property
    def is_busy(self) -> bool:
        calls = [call for turns in self.turns.values() for turn in turns for call in turn]
        share = sum(call.cpu_seconds for call in calls) / sum(call.seconds for call in calls)
        return share < _LEAST_SHARE_OF_A_CORE or (self.threads > 1 and self.free_cores < self.threads - _IDLE_LOAD)

    def seconds(self, engine: str) -> list[list[float]]:
        """The time of each call, round by round."""
        if self.threads == 1 and self.is_busy:  # A coarse clock may show no CPU time for a short call.
            return [[min(call) or call.seconds for call in turn] for turn in self.turns[engine]]
        return [[call.seconds for call in turn] for turn in self.turns[engine]]

    def speedup(self, engine: str, over: str) -> Ratio:
        rounds = zip(self.seconds(over), self.seconds(engine), strict=True)
        return median_with_range([statistics.median(theirs) / statistics.median(ours) for theirs, ours in rounds])


def _take_turn(call: Callable[[], object], seconds: float) -> list[Call]:
    call()  # The previous turn has emptied the caches.
    calls, until = [], time.perf_counter() + seconds
    while True:
        cpu_start, start = time.thread_time(), time.perf_counter()
        call()
        end, cpu_end = time.perf_counter(), time.thread_time()
        calls.append(Call(end - start, cpu_end - cpu_start))
        if end >= until:
            return calls


def time_interleaved(calls: Calls, rounds: int = 7, turn_seconds: float = 0.1) -> dict[str, list[float]]:
    """The seconds that each call took, in a fixed number of rounds."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name] += [taken.seconds for taken in _take_turn(call, turn_seconds)]
    return times


def _usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def _available_seconds() -> float:
    """A running total of the time that this process's cores spent idle, or on this process."""
    cores = _usable_cores()
    idle = sum(times.idle for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in cores)
    return float(idle) + time.process_time()


def time_until_sure(calls: Calls, pair: tuple[str, str], threads: int, rounds: int | None = None) -> Timing:
    """Unless `rounds` is given, goes on until the ratio of the pair's speeds is known well, or for too long."""
    turns: dict[str, list[list[Call]]] = {name: [] for name in calls}
    start, available = time.perf_counter(), _available_seconds()
    while True:
        for name, call in calls.items():
            turns[name].append(_take_turn(call, _TURN_SECONDS))
        done, elapsed = len(turns[pair[0]]), time.perf_counter() - start
        timing = Timing(turns, threads, (_available_seconds() - available) / elapsed)
        if done == rounds:
            return timing
        if rounds is None and done >= _FEWEST_ROUNDS and (done >= _USUAL_ROUNDS or elapsed > _USUAL_SECONDS):
            is_hopeless = elapsed > _MOST_SECONDS or (threads > 1 and timing.is_busy)
            # Stopping at the first narrow range favours lucky ones, so this asks for more than the tolerance.
            if is_hopeless or timing.speedup(*pair).doubt <= TOLERANCE / 2:
                return timing
