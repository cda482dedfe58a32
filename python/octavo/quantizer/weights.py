"""The layers' rounded weights, and what their biases must add for that rounding."""

from dataclasses import dataclass, field

import numpy as np

from octavo.format import rounding
from octavo.format.packing import Array
from octavo.quantizer.layers import Layer
from octavo.quantizer.recipe import Form, Recipe

_Rounded = tuple[Array, Array] | rounding.Blocks  # Codes and scales, or 4 bits.


@dataclass(frozen=True)
class Weights:
    """Rounds each weight once, however many plans are tried."""

    block_size: int
    _rounded: dict[tuple[object, ...], _Rounded] = field(default_factory=dict)
    _corrections: dict[tuple[object, ...], Array] = field(default_factory=dict)

    @staticmethod
    def key(layer: Layer, recipe: Recipe) -> tuple[object, ...]:
        factors = None if recipe.factors is None else recipe.factors.tobytes()
        return layer.identity, factors, recipe.form == Form.FOUR_BITS and (recipe.are_rows_real,)

    def rounded(self, layer: Layer, recipe: Recipe) -> _Rounded:
        if (key := self.key(layer, recipe)) not in self._rounded:
            weight = layer.scaled(recipe.factors)
            is_narrow = recipe.form == Form.FOUR_BITS
            self._rounded[key] = (
                self._narrow(weight, recipe) if is_narrow else rounding.symmetric(weight, layer.scale_axis)
            )
        return self._rounded[key]

    def _narrow(self, weight: Array, recipe: Recipe) -> rounding.Blocks:
        if recipe.rows is None:
            return rounding.fitted_in_blocks(weight, self.block_size)
        rows = recipe.rows[..., 0] if recipe.steady is None else (recipe.rows - recipe.steady)[..., 0]
        rows = rows if recipe.factors is None else rows / recipe.factors
        power = np.square(rows, dtype=np.float64).mean(0)
        # A channel that is idle on these rows may not be on others.
        grids = rounding.fitted_in_blocks(weight, self.block_size, power + np.median(power))
        return rounding.compensated(weight, grids, rows) if recipe.are_rows_real else grids

    def correction(self, layer: Layer, recipe: Recipe) -> Array | None:
        """What the bias must add, so that the steady part of the input gives the same result as with float weights."""
        if recipe.steady is None:
            return None
        if (key := (layer.name, recipe.steady.tobytes(), *self.key(layer, recipe))) not in self._corrections:
            rounded, shape = self.rounded(layer, recipe), (layer.groups, 1, -1)
            steady = recipe.steady if recipe.factors is None else recipe.steady / recipe.factors[:, None]
            if isinstance(rounded, rounding.Blocks):
                got = steady.reshape(shape) @ rounded.values()
            else:
                got = steady.reshape(shape) @ layer.matrices(rounded[0].astype(np.float32)) * rounded[1].reshape(shape)
            self._corrections[key] = (recipe.steady.reshape(shape) @ layer.matrices(layer.weight) - got).reshape(-1)
        return self._corrections[key]
