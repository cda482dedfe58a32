"""One prepared model: its layers, plans for them, and the quantized copy that a plan gives."""

import fnmatch
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import onnx_ir as ir

from octavo.files.feeds import Feed
from octavo.graph.exposure import early_convolutions
from octavo.graph.queries import attribute, source
from octavo.quantizer import probes
from octavo.quantizer.equalizing import rows_from_norm
from octavo.quantizer.layers import Layer, survey
from octavo.quantizer.observation import Activity, Observations, observe
from octavo.quantizer.planning import Plan, Planner, exposed
from octavo.quantizer.recipe import Form, Recipe
from octavo.quantizer.running import Runner
from octavo.quantizer.static import Grid, Placement
from octavo.quantizer.weights import Weights
from octavo.quantizer.writer import quantized_copy

_PROBE_ROWS, SILENT_ROWS = 112, 16  # From an invented feed, and from a silenced one.


def _matching(names: Collection[str], patterns: Sequence[str]) -> set[str]:
    """A pattern that equals a name matches only that one, since names may hold brackets."""
    found: set[str] = set()
    for pattern in patterns:
        if not (some := [pattern] if pattern in names else [x for x in names if fnmatch.fnmatchcase(x, pattern)]):
            raise ValueError(f"no layer matches {pattern!r}; 'octavo explain --all' lists their names")
        found.update(some)
    return found


class Workshop:
    def __init__(
        self,
        model: ir.Model,
        runner: Runner,
        block_size: int = 32,
        exclude: Sequence[str] = (),
        op_types: Collection[str] | None = None,
    ) -> None:
        self.model, self._runner, self._weights = model, runner, Weights(block_size)
        self._seen, self._early = Observations(), early_convolutions(model.graph)
        found = survey(model)
        self.has_layers = bool(found.layers)
        at_risk = exposed(found.layers, model.graph)
        self._exposed = {x.name for x in found.layers if x.is_recurrent and x.name in at_risk}
        # Why a node with weights stays in float under every plan.
        self.skipped = found.skipped | {name: why for name, why in at_risk.items() if name not in self._exposed}
        excluded = _matching({node.name or "" for node in model.graph.all_nodes()}, exclude)
        for layer in found.layers:
            if layer.name in excluded:
                self.skipped[layer.name] = "it was excluded"
            elif op_types is not None and layer.node.op_type not in op_types:
                self.skipped[layer.name] = f"{layer.node.op_type} is not among the chosen operator types"
        self.layers = [layer for layer in found.layers if layer.name not in self.skipped]

    def planner_without_samples(self) -> Planner:
        """A model that does not run on invented inputs is judged by its weights alone."""
        seen = Observations()
        if self.layers and (feed := probes.invented(self.model)):
            feeds = [("", feed, _PROBE_ROWS), *(("", quiet, SILENT_ROWS) for quiet in probes.silenced(feed))]
            with suppress(ValueError, MemoryError):
                seen = observe(self.model, self.layers, feeds, self._runner)
        for activity in seen.activities.values():
            activity.is_real = False
        return self._planner(seen)

    def planner_for(self, feeds: Iterable[tuple[str, Feed, int]], static: Sequence[Layer]) -> Planner:
        """`static` has the layers that may get static ranges."""
        between = {value.name or "" for value in Placement(self.model.graph, static).between}
        self._seen = observe(self.model, self.layers, feeds, self._runner, between)
        return self._planner(self._seen)

    def _planner(self, seen: Observations) -> Planner:
        """A product that no run reached may still be judged by the norm before it."""
        activities = dict(seen.activities)
        for layer in self.layers:
            is_unseen = layer.is_product and layer.name not in activities and not attribute(layer.node, "transA")
            if is_unseen and (rows := rows_from_norm(source(layer.node), layer.channels)) is not None:
                activities[layer.name] = guess = Activity([rows], is_real=False)
                guess.span.add(rows, 1)
        return Planner(self.layers, activities, self._weights.block_size, self._early, self._exposed)

    def static_recipes(self, planner: Planner, layers: list[Layer]) -> dict[str, Recipe]:
        seen = [layer for layer in layers if layer.name in self._seen.activities]
        return planner.static(seen, Placement(self.model.graph, seen).is_free_to_equalize)

    def build(self, plan: Plan, portable: bool) -> ir.Model:
        recipes = [(layer, plan.recipes[layer.name]) for layer in self.layers if layer.name in plan.recipes]
        static = {layer: recipe.factors for layer, recipe in recipes if recipe.form == Form.STATIC}
        plain = {source(layer.node) for layer, factors in static.items() if factors is None}
        limits = {name: span.limits() for name, span in self._seen.spans.items()}
        grids = Placement(self.model.graph, static).grids(limits, plain) if static else {}
        equalized = {
            layer.name: Grid.around(self._seen.activities[layer.name].span.limits(factors))
            for layer, factors in static.items()
            if factors is not None
        }
        return quantized_copy(self.model, recipes, self._weights, portable, grids, equalized)
