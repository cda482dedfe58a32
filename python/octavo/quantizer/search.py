"""Choices that are made by running candidates. Layers are ranked by their estimated noise, so a few runs suffice."""

import bisect
import math
from collections.abc import Callable, Mapping
from functools import cache

from octavo.quantizer.fidelity import LEAST_AGREEMENT, Fidelity
from octavo.quantizer.outcome import TargetError
from octavo.quantizer.planning import Plan
from octavo.quantizer.recipe import Recipe

Measure = Callable[[Plan], Fidelity]
Compare = Callable[[Plan], list[Fidelity]]  # On the samples, and then on any variations of them.

_STATIC_MAY_LOSE, _ENOUGH = 3.0, 25.0  # Decibels of the worst channel.
_MOST_SECOND_LOOKS = 6


def better_of(informed: Plan, plain: Plan, compare: Compare) -> Plan:
    """`informed` was planned with the samples, and `plain` without them."""
    return max(informed, plain, key=lambda plan: sum(x.decibels + x.worst_channel for x in compare(plan)))


def with_harmless_static_ranges(
    dynamic: Plan, static: Mapping[str, Recipe], compare: Compare, least: float | None
) -> Plan:
    """Static ranges are faster and coarser. Their noisiest layers go back to `dynamic` until little is lost."""
    references = compare(dynamic)
    if any(x.decibels == -math.inf for x in references):  # Shapes differ, so nothing shows what ranges would cost.
        return dynamic

    def loses_little(plan: Plan) -> bool:
        results = compare(plan)
        return (least is None or results[0].reaches(least)) and all(
            result.reaches(min(x.worst_channel - _STATIC_MAY_LOSE, _ENOUGH), min(x.top_class or 0, LEAST_AGREEMENT))
            for result, x in zip(results, references, strict=True)
        )

    ranked = sorted(static, key=lambda name: -static[name].noise)
    counts = sorted({0, *(len(ranked) // share for share in (8, 4, 2))})
    best = dynamic
    for count in reversed(counts):  # The fewest static layers first, so that a hopeless case takes one trial.
        plan = dynamic.with_recipes({name: static[name] for name in ranked[count:]})
        if not loses_little(plan):
            break
        best = plan
    return best


def layers_to_keep(plan: Plan, measure: Measure, target: float) -> list[str]:
    """Those that must stay in float to reach the target, the most harmful first."""

    @cache
    def without(kept: tuple[str, ...]) -> Fidelity:
        return measure(plan.without(kept) if kept else plan)

    ranked = tuple(plan.noisiest_first())
    if without(()).reaches(target):
        return []
    # Errors add up almost independently, so the result rises with the count.
    count = bisect.bisect_left(range(len(ranked)), True, key=lambda count: without(ranked[:count]).reaches(target))
    kept = ranked[:count]
    if count == len(ranked):
        # Even the layer with the least noise is too much. The estimates may be wrong, so try others alone.
        others = [tuple(name for name in ranked if name != one) for one in ranked[::-1][:_MOST_SECOND_LOOKS]]
        if (enough := next((x for x in others if without(x).reaches(target)), None)) is None:
            raise TargetError(target, max(without(x).worst_channel for x in others or [()]))
        kept = enough
    # The last layer tipped the balance, and may have made those just before it needless.
    for name in kept[:-1][::-1][:_MOST_SECOND_LOOKS]:
        if without(fewer := tuple(other for other in kept if other != name)).reaches(target):
            kept = fewer
    return list(kept)
