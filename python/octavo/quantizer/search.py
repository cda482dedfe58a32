"""Chooses the layers to keep in float. It takes one trial a layer, and a few more."""

import bisect
from collections.abc import Callable

from rich.progress import Progress

from octavo.quantizer.outcome import TargetError


def layers_to_keep(
    layers: list[str], snr_of: Callable[[frozenset[str]], float], target: float, progress: Progress
) -> list[str]:
    """The most harmful first. `snr_of` measures the model with the given layers quantized, and should cache."""

    def suffices(kept: list[str]) -> bool:
        return snr_of(frozenset(layers).difference(kept)) >= target

    if suffices([]):
        return []
    alone = {name: snr_of(frozenset([name])) for name in progress.track(layers, description="Trying each layer")}
    ranked = sorted(layers, key=alone.__getitem__)
    if alone[ranked[-1]] < target:
        raise TargetError(target, alone[ranked[-1]])
    # Errors add up almost independently, so the result rises with the count. The last count is known to suffice.
    task = progress.add_task("Choosing layers", total=None)
    count = bisect.bisect_left(range(len(ranked) - 1), True, key=lambda count: suffices(ranked[:count]))
    progress.remove_task(task)
    kept = ranked[:count]
    # Almost: a layer may have become needless through those that were kept after it.
    for name in progress.track(kept[:-1][::-1], description="Trying to keep fewer"):
        fewer = [other for other in kept if other != name]
        if suffices(fewer):
            kept = fewer
    return kept
