"""Chooses each layer's recipe, or the reason to leave it in float."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.exposure import EARLY, why_exposed
from octavo.graph.queries import attribute
from octavo.quantizer import equalizing
from octavo.quantizer.estimates import noise_of
from octavo.quantizer.layers import Layer, by_input
from octavo.quantizer.observation import Activity
from octavo.quantizer.recipe import Form, Recipe

_LEAST_BLOCK = 16  # Channels that share a scale in a weight-only convolution.
_LEAST_FOR_OUTLIERS = 32  # Channels in a row.
_WIDE = 128  # From this depth on, looking for outliers costs next to nothing.


def _power(decibels: float) -> float:
    """The power of an error that lies so many decibels below a signal of power 1."""
    return float(10 ** (-decibels / 10))


_CLEAN = _power(38)  # The noise of 8 bits on well-behaved values. A layer with less needs no remedy.
_FRAGILE = _power(28)  # A layer with more noise stays in float, if the budget allows.
_UNKNOWN = _power(40)  # Assumed for a layer whose input was never seen.
_EARLY_HARM = 30  # How much more an early convolution's noise counts.
_EARLY_BUDGET = 0.15  # Of the multiply-adds.
_FLOAT_BUDGET = 0.1  # Of the multiply-adds, and of the weights.
_STATE_ONLY = Recipe(Form.STATE, noise=_UNKNOWN)
_GROWTH_BUDGET = 0.085  # Of a 4-bit file, for layers with 8 bits.


@dataclass(frozen=True, eq=False)
class Plan:
    recipes: dict[str, Recipe] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # Why each other layer stays in float.

    def with_recipes(self, recipes: Mapping[str, Recipe]) -> "Plan":
        skipped = {name: why for name, why in self.skipped.items() if name not in recipes}
        return Plan(self.recipes | dict(recipes), skipped)

    def without(self, names: Collection[str]) -> "Plan":
        return Plan({name: recipe for name, recipe in self.recipes.items() if name not in names}, self.skipped)

    def noisiest_first(self) -> list[str]:
        return sorted(self.recipes, key=lambda name: -self.recipes[name].noise)


def exposed(layers: list[Layer], main: ir.Graph) -> dict[str, str]:
    """The layers whose place in the graph makes rounding their input unsafe, each with the reason."""
    weights = {layer.node: layer.weight for layer in layers}
    reasons = {layer.name: why_exposed(layer.node, main, weights.get) for layer in layers if not layer.is_table}
    return {name: why for name, why in reasons.items() if why}


def _dynamic_form(layer: Layer) -> Form | str:
    """The layer's form without static ranges, or the reason why it then stays in float."""
    if layer.is_product and layer.stack:
        return Form.WEIGHTS  # Other runtimes misread a MatMulInteger whose scales vary along a stack.
    if layer.is_product or layer.is_pointwise or layer.is_recurrent:
        return Form.BY_ROW
    if layer.is_depthwise:
        return "a depthwise convolution does too little work to repay rounding its input as the model runs"
    if layer.is_transposed:
        return "a transposed convolution is quantized only with static ranges"
    if layer.weight.ndim >= 4 or layer.groups > 1:
        return Form.BY_SAMPLE
    # The level of a sound changes from moment to moment, so each moment needs its own scales.
    return Form.WEIGHTS if layer.channels >= _LEAST_BLOCK else "it has too few channels for a scale at each moment"


@dataclass(frozen=True)
class Planner:
    layers: list[Layer]
    activities: Mapping[str, Activity]
    block_size: int
    early: Collection[ir.Node]
    exposed: Collection[str] = ()  # Recurrent layers whose inputs must not be rounded.

    def dynamic(self) -> Plan:
        forms = {layer.name: _dynamic_form(layer) for layer in self.layers if not layer.is_table}
        return self._sparing_the_fragile(self._plan(forms))

    def four_bits(self) -> Plan:
        forms = {
            x.name: Form.FOUR_BITS if x.is_product and not x.stack else _dynamic_form(x)
            for x in self.layers
            if not x.is_table
        }
        return self._widening_the_noisiest(self._sparing_the_fragile(self._plan(forms)))

    def static(self, layers: list[Layer], is_free: Callable[[list[Layer]], bool]) -> dict[str, Recipe]:
        """`is_free` tells whether equalizing the input of these layers would cost no pass over it."""
        recipes: dict[str, Recipe] = {}
        for readers in by_input(layers):
            plain = {layer.name: self._recipe(layer, Form.STATIC) for layer in readers}
            recipes |= self._equalized(readers, plain, least_gain=1 if is_free(readers) else 6)
        early = {layer.name for layer in layers if layer.node in self.early}
        return {name: replace(x, noise=x.noise * _EARLY_HARM) if name in early else x for name, x in recipes.items()}

    def _plan(self, forms: Mapping[str, Form | str]) -> Plan:
        plan = Plan({x.name: Recipe(Form.WEIGHTS, noise=_UNKNOWN) for x in self.layers if x.is_table})
        plan.skipped.update({name: why for name, why in forms.items() if isinstance(why, str)})
        plan.recipes.update({x.name: _STATE_ONLY for x in self.layers if x.name in self.exposed})
        for readers in by_input([x for x in self.layers if x.name not in plan.recipes and x.name not in plan.skipped]):
            plain = {x.name: self._recipe(x, form) for x in readers if isinstance(form := forms[x.name], Form)}
            if all(layer.name in self.activities for layer in readers):
                least_gain = 1 if any(recipe.form == Form.FOUR_BITS for recipe in plain.values()) else 2
                plan.recipes.update(self._equalized(readers, self._separating_outliers(readers, plain), least_gain))
            else:
                plan.recipes.update(plain)
        return plan

    def _recipe(self, layer: Layer, form: Form) -> Recipe:
        separates_outliers = form == Form.BY_ROW and not layer.is_convolution and layer.channels >= _WIDE
        recipe = Recipe(form, separates_outliers=separates_outliers, noise=_UNKNOWN)
        if (activity := self.activities.get(layer.name)) is None:
            return recipe
        rows = activity.rows if form == Form.FOUR_BITS else None
        steady = None if layer.is_transposed or (layer.stack and layer.is_product) else activity.steady
        return self._changed(layer, recipe, steady=steady, rows=rows, are_rows_real=activity.is_real)

    def _changed(self, layer: Layer, recipe: Recipe, **changes: object) -> Recipe:
        changed = replace(recipe, **changes)  # type: ignore[arg-type]
        return replace(changed, noise=noise_of(layer, self.activities[layer.name], changed, self.block_size))

    def _separating_outliers(self, readers: list[Layer], recipes: dict[str, Recipe]) -> dict[str, Recipe]:
        """Looking for outliers is costly in short rows, so those get it only if it gains 2 dB."""
        for layer in readers:
            recipe = recipes[layer.name]
            is_open = (
                recipe.form == Form.BY_ROW and not recipe.separates_outliers and layer.channels >= _LEAST_FOR_OUTLIERS
            )
            if is_open and recipe.noise > _CLEAN:
                other = self._changed(layer, recipe, separates_outliers=True)
                recipes[layer.name] = other if other.noise < recipe.noise * _power(2) else recipe
        return recipes

    def _equalized(self, readers: list[Layer], plain: dict[str, Recipe], least_gain: float) -> dict[str, Recipe]:
        """The readers of one tensor get the same factors, if those gain at least `least_gain` decibels."""

        def total(recipes: dict[str, Recipe]) -> float:
            return sum(recipe.noise for recipe in recipes.values())

        first = readers[0]
        if total(plain) < _CLEAN * len(plain) or attribute(first.node, "transA") or self._shares_a_weight(readers):
            return plain
        sizes, best, bar = self._channel_sizes(first, plain[first.name].form), plain, total(plain) * _power(least_gain)
        for strength in (0.5, 1.0) if first.is_depthwise else (0.3, 0.5, 0.8):
            if (factors := equalizing.factors_for(sizes, strength)) is not None:
                trial = {x.name: self._changed(x, plain[x.name], factors=factors) for x in readers}
                best, bar = (trial, total(trial)) if total(trial) < bar else (best, bar)
        return best

    def _shares_a_weight(self, readers: list[Layer]) -> bool:
        """Such layers are not equalized, since each would then need its own copy of the weight."""
        return any(x.identity == other.identity and x is not other for x in readers for other in self.layers)

    def _channel_sizes(self, layer: Layer, form: Form) -> Array:
        activity = self.activities[layer.name]
        if form in {Form.STATIC, Form.BY_SAMPLE}:
            return np.asarray(np.maximum(np.max(activity.span.highs, 0), -np.min(activity.span.lows, 0)))
        # Each row has its own grid, so a huge one must not outvote the others.
        squares = np.square(activity.rows[:256], dtype=np.float64)
        return np.asarray(np.sqrt((squares / (squares.mean((1, 2), keepdims=True) + 1e-30)).mean((0, 2))))

    def _sparing_the_fragile(self, plan: Plan) -> Plan:
        """Early layers stay in float, and so do those with the most noise for their cost, as far as the budgets go."""
        seen = [x for x in self.layers if x.name in plan.recipes and x.name in self.activities]
        work = {x.name: x.weight.size * self.activities[x.name].rows_in_a_run for x in seen}
        all_work, all_weights = sum(work.values()) or 1, sum(layer.weight.size for layer in self.layers)
        costs = {x.name: max(work[x.name] / all_work, x.weight.size / all_weights) for x in seen}
        left = _EARLY_BUDGET
        for layer in self.layers:
            if layer.node in self.early and layer.name in plan.recipes and costs.get(layer.name, 0) <= left:
                left -= costs.pop(layer.name, 0)
                del plan.recipes[layer.name]
                plan.skipped[layer.name] = EARLY
        eight_bits = [name for name in costs if plan.recipes[name].form != Form.FOUR_BITS]
        fragile = [name for name in eight_bits if plan.recipes[name].noise > _FRAGILE]
        left, recurrent = _FLOAT_BUDGET, {layer.name for layer in seen if layer.is_recurrent}
        for name in sorted(fragile, key=lambda name: costs[name] / plan.recipes[name].noise):
            if name in recurrent:  # Its state would carry the error on, so no budget applies.
                plan.recipes[name] = _STATE_ONLY
            elif costs[name] <= left:
                left -= costs[name]
                decibels = -10 * np.log10(plan.recipes.pop(name).noise)
                plan.skipped[name] = f"8 bits would leave its result only {decibels:.0f} dB above their error"
        return plan

    def _widening_the_noisiest(self, plan: Plan) -> Plan:
        """The layers with the most noise for their size get 8 bits, as far as the budget goes."""
        narrow = [x for x in self.layers if x.name in plan.recipes and plan.recipes[x.name].form == Form.FOUR_BITS]
        narrow_bytes = 0.5 + 5 / self.block_size
        stored = {x.identity: x.weight.size * (narrow_bytes if x in narrow else 1) for x in self.layers}
        left, copies = _GROWTH_BUDGET * sum(stored.values()), Counter(layer.identity for layer in narrow)
        widest = max((layer.weight.shape[1] for layer in narrow), default=0)

        def harm(layer: Layer) -> float:
            """No later layer averages out the error of a vocabulary projection, which is by far the widest."""
            is_last = layer.weight.shape[1] == widest >= 8 * layer.channels
            return plan.recipes[layer.name].noise * (len(narrow) if is_last else 1)

        for layer in sorted(narrow, key=lambda layer: layer.weight.size / (harm(layer) + 1e-30)):
            if (growth := layer.weight.size * (1 - narrow_bytes) / copies[layer.identity]) <= left:
                left -= growth
                recipe = plan.recipes[layer.name]
                plan.recipes[layer.name] = replace(recipe, form=Form.WEIGHTS, rows=None, noise=recipe.noise / 100)
        return plan
