"""Timing that is fair on a busy machine."""

import time
from collections.abc import Callable, Mapping


def time_interleaved(
    calls: Mapping[str, Callable[[], object]], rounds: int = 7, turn_seconds: float = 0.1
) -> dict[str, list[float]]:
    """The seconds that each call took. They take turns, so that the machine's noise falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()  # The previous turn has emptied the caches.
            until = time.perf_counter() + turn_seconds
            while True:
                start = time.perf_counter()
                call()
                end = time.perf_counter()
                times[name].append(end - start)
                if end >= until:
                    break
    return times
