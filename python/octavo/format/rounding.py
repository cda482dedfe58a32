"""Rounding float weights to codes of 8 or 4 bits, on arrays."""

from dataclasses import dataclass

import numpy as np

from octavo.format.packing import Array

_SHRINKAGES = (1.0, 0.94, 0.88, 0.8)  # Of a block's range. Clipping its extremes may serve its other weights better.
_SEARCHED_AT_ONCE = 2**17  # Weights. So many stay in the CPU's cache.
_BATCH = 64  # Rows whose errors are passed on together.


def _scale(span: Array, intervals: float) -> Array:
    """The scale that cuts a span into so many intervals. It is never zero or denormal, so it is a safe divisor."""
    scale = (span / intervals).astype(np.float32)
    return np.where(scale < np.finfo(np.float32).tiny, np.float32(1), scale)


def symmetric(weight: Array, axis: int) -> tuple[Array, Array]:
    """Codes in [-127, 127], and a scale for each index of `axis` that broadcasts against them."""
    others = tuple(index for index in range(weight.ndim) if index != axis)
    scale = _scale(np.maximum(weight.max(others, keepdims=True), -weight.min(others, keepdims=True)), 127)
    levels = weight / scale
    return np.rint(levels, out=levels).astype(np.int8), scale


@dataclass(frozen=True)
class Blocks:
    """A matrix of `depth` rows in 4 bits."""

    codes: Array  # [blocks, block size, columns], from 0 to 15
    scale: Array  # [blocks, 1, columns]
    zero: Array  # [blocks, 1, columns]
    depth: int

    def values(self) -> Array:
        levels = self.codes.astype(np.float32) - self.zero
        return np.asarray(levels * self.scale).reshape(-1, self.codes.shape[2])[: self.depth]


def _in_blocks(weight: Array, block_size: int) -> Array:
    return np.pad(weight, [(0, -len(weight) % block_size), (0, 0)]).reshape(-1, block_size, weight.shape[1])


def _grid(low: Array, high: Array, shrinkage: float) -> tuple[Array, Array]:
    scale = _scale(high.astype(np.float64) - low, 15 / shrinkage)
    return scale, np.rint(7.5 - (high / 2 + low / 2) / scale).clip(0, 15)


def _levels(blocks: Array, scale: Array, zero: Array) -> Array:
    levels = np.rint(blocks / scale)
    return np.asarray(np.minimum(np.maximum(levels, -zero, out=levels), 15 - zero, out=levels))


def _on_grids(blocks: Array, scale: Array, zero: Array, depth: int) -> Blocks:
    return Blocks((_levels(blocks, scale, zero) + zero).astype(np.uint8), scale, zero.astype(np.uint8), depth)


def _limits(blocks: Array) -> tuple[Array, Array]:
    return blocks.min(1, keepdims=True, initial=0), blocks.max(1, keepdims=True, initial=0)


def nearest_in_blocks(weight: Array, block_size: int) -> Blocks:
    """Each block's grid spans its range."""
    blocks = _in_blocks(weight, block_size)
    return _on_grids(blocks, *_grid(*_limits(blocks), 1), len(weight))


def _best_grids(blocks: Array, importance: Array) -> tuple[Array, Array]:
    """Rounds with each shrinkage, fits the scale to those codes by least squares, and keeps the smallest error."""
    limits, weighted = _limits(blocks), blocks * importance
    best_scale, best_zero = _grid(*limits, 1)
    most: Array = np.zeros_like(best_scale)  # The squared error is the weights' own power, less this.
    for shrinkage in _SHRINKAGES:
        scale, zero = _grid(*limits, shrinkage)
        levels = _levels(blocks, scale, zero)
        along = np.einsum("bkn,bkn->bn", levels, weighted)[:, None]
        fitted = along / (importance.transpose(0, 2, 1) @ np.square(levels, out=levels) + np.float32(1e-30))
        wins = (along * fitted > most) & (fitted > scale / 2) & np.isfinite(along * fitted)
        best_scale, best_zero = np.where(wins, fitted, best_scale), np.where(wins, zero, best_zero)
        most = np.where(wins, along * fitted, most)
    return best_scale, best_zero


def fitted_in_blocks(weight: Array, block_size: int, importance: Array | None = None) -> Blocks:
    """Each block's grid is chosen by its squared error, in which each row counts by its `importance`."""
    blocks = _in_blocks(np.ascontiguousarray(weight), block_size)
    shares = np.ones(len(weight)) if importance is None else importance / (importance.mean() + 1e-30) + 0.01
    shares = _in_blocks(shares.astype(np.float32)[:, None], block_size)
    count = max(1, _SEARCHED_AT_ONCE // blocks[0].size)
    with np.errstate(all="ignore"):  # A candidate that overflows does not win.
        grids = [_best_grids(blocks[at : at + count], shares[at : at + count]) for at in range(0, len(blocks), count)]
    scale, zero = (np.concatenate(parts) for parts in zip(*grids, strict=True))
    return _on_grids(blocks, scale, zero, len(weight))


def compensated(weight: Array, grids: Blocks, rows: Array) -> Blocks:
    """Rounds the weight's rows in turn, and lets the later ones make up for the earlier ones' error on these inputs.

    This is GPTQ's rule, with the largest inputs first. The Cholesky factor of the inputs' covariance, taken in reverse
    order, says how much of each error a later row can take.
    """
    depth, block_size = len(weight), grids.codes.shape[1]
    rows = rows / (np.abs(rows).max() + np.float32(1e-37))
    order = np.argsort(-np.square(rows).sum(0), kind="stable")
    ordered = rows[:, order[::-1]]
    covariance = (ordered.T @ ordered).astype(np.float64)
    # The fewer rows there are, the less their correlations are believed.
    diagonal = covariance.diagonal()
    covariance[np.diag_indices(depth)] += diagonal * 0.3 * depth / len(rows) + 0.01 * np.median(diagonal) + 1e-6
    factor = np.linalg.cholesky(covariance)
    passed = np.ascontiguousarray((factor / factor.diagonal())[::-1, ::-1].T, np.float32)
    original, codes = weight[order], grids.codes.copy()
    errors, scales, zeros = np.zeros_like(original), grids.scale[:, 0], grids.zero[:, 0].astype(np.float32)
    for start in range(0, depth, _BATCH):
        wanted = original[start : start + _BATCH] + passed[start : start + _BATCH, :start] @ errors[:start]
        for row, target in enumerate(wanted, start):
            block, place = divmod(int(order[row]), block_size)
            levels = _levels(target + passed[row, start:row] @ errors[start:row], scales[block], zeros[block])
            codes[block, place], errors[row] = levels + zeros[block], original[row] - levels * scales[block]
    return Blocks(codes, grids.scale, grids.zero, depth)


def nibbles(codes: Array) -> Array:
    """Two codes a byte along the last axis, the first in the low half."""
    even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    return np.ascontiguousarray(even[..., ::2] | even[..., 1::2] << 4)
