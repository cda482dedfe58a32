"""The error that a recipe gives one layer, from a sample of its input's rows and of its weight's columns."""

import numpy as np

from octavo.format import rounding
from octavo.format.packing import Array
from octavo.graph.rounding_marks import ROW_OUTLIER_RATIO
from octavo.quantizer.layers import Layer
from octavo.quantizer.observation import Activity
from octavo.quantizer.recipe import Form, Recipe

# Later inputs may reach this much further than the samples did, without being clipped.
HEADROOM = 1.25

_ROWS, _COLUMNS = 128, 64
_LANES, _BLOCK = 16, 64  # As the kernels have them.
_TRUST = 0.6  # How much of the steady part of invented inputs is expected in real ones.
_TINY = np.float32(1e-30)


def _on_grid(x: Array, span: Array) -> Array:
    scale = np.maximum(span / 255, _TINY).astype(np.float32)
    return np.asarray(np.rint(x / scale) * scale)


def _on_own_grids(x: Array, axis: int) -> Array:
    return _on_grid(x, x.max(axis, keepdims=True, initial=0) - x.min(axis, keepdims=True, initial=0))


def _in_pieces(x: Array, size: int) -> Array:
    """[rows, channels, taps] becomes [rows, pieces, size, taps]."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % size), (0, 0)])
    return padded.reshape(len(x), -1, size, x.shape[2])


def _outliers(x: Array) -> Array:
    """The values that the kernels would treat as outliers, with zeros for the others."""
    lanes = np.sort(_in_pieces(np.abs(x), _LANES).max(1), axis=1)
    typical, peak = lanes[:, 3:4], lanes[:, -1:]
    return np.asarray(x * ((np.abs(x) > 1.5 * typical) & (peak > ROW_OUTLIER_RATIO * typical)))


def _rounded_rows(x: Array, chosen: slice, activity: Activity, recipe: Recipe) -> Array:
    if recipe.form in {Form.WEIGHTS, Form.FOUR_BITS}:
        return _on_own_grids(_in_pieces(x, _BLOCK), 2).reshape(len(x), -1, x.shape[2])[:, : x.shape[1]]
    if recipe.form == Form.BY_ROW:
        exact = _outliers(x) if recipe.separates_outliers else np.zeros(1, np.float32)
        return np.asarray(_on_own_grids(x - exact, 1) + exact)
    lows, highs = activity.span.limits(recipe.factors)
    if recipe.form == Form.STATIC:
        return _on_grid(x, np.asarray(HEADROOM * (highs.max() - lows.min())))
    return _on_grid(x, np.repeat(highs - lows, [len(rows) for rows in activity.by_feed])[chosen, None, None])


@np.errstate(all="ignore")  # A layer whose sums overflow counts as all noise.
def noise_of(layer: Layer, activity: Activity, recipe: Recipe, block_size: int) -> float:
    """The power of the layer's error, over that of the part of its result that varies. It is at most 1.

    Each column and each row is weighed against its own signal, so that strong ones do not hide the others. The weaker
    ones are weighed against a typical signal instead, or those that are nearly zero would decide the figure.
    """
    chosen = slice(None, None, -(-len(activity.rows) // _ROWS))
    factors = np.ones(layer.channels, np.float32) if recipe.factors is None else recipe.factors
    x = activity.rows[chosen] / factors[:, None]
    matrices = layer.matrices(layer.weight)
    groups, depth, columns = matrices.shape
    weight = matrices[..., :: -(-columns // _COLUMNS)] * factors.repeat(x.shape[2]).reshape(groups, depth, 1)
    if recipe.form == Form.FOUR_BITS:
        rounded = rounding.nearest_in_blocks(weight[0], block_size).values()[None]
    else:
        rounded = _on_grid(weight, np.abs(weight).max(1, keepdims=True) * (255 / 127))

    def times(rows: Array, matrix: Array) -> Array:
        products = rows.reshape(len(rows), groups, depth).transpose(1, 0, 2) @ matrix
        return np.asarray(products.transpose(1, 0, 2).reshape(len(rows), -1), np.float64)

    exact = times(x, weight)
    error = times(_rounded_rows(x, chosen, activity, recipe), rounded) - exact
    if recipe.steady is not None:
        trust = 1 if recipe.are_rows_real else _TRUST
        error += trust * times((recipe.steady / factors[:, None])[None], weight - rounded)
    if layer.is_product and columns >= _LANES:  # A softmax or a norm ignores what all columns share.
        exact -= exact.mean(1, keepdims=True)
    signal = np.square(exact - np.median(exact, axis=0) if len(exact) >= _LANES else exact)
    by_column = np.maximum(signal.mean(0), np.median(signal.mean(0)) + _TINY)
    signal, noise = (signal / by_column).sum(1), (np.square(error) / by_column).sum(1)
    ratio = float(np.mean(noise / np.maximum(signal, np.quantile(signal, 0.75) + _TINY)))
    return min(ratio, 1.0) if np.isfinite(ratio) else 1.0
