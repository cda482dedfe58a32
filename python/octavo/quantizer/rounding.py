"""Weights to codes, on arrays."""

import numpy as np

from octavo.format.packing import Array


def _step(span: Array, steps: int) -> Array:
    """Never zero or denormal, so that it can be divided by."""
    step = (span / steps).astype(np.float32)
    return np.where(step < np.finfo(np.float32).tiny, np.float32(1), step)


def symmetric(weight: Array, axis: int) -> tuple[Array, Array]:
    """Codes in [-127, 127], and a scale for each index of `axis` that broadcasts against them."""
    others = tuple(index for index in range(weight.ndim) if index != axis)
    scale = _step(np.abs(weight).max(axis=others, keepdims=True), 127)
    return np.rint(weight / scale).astype(np.int8), scale


def blockwise(weight: Array, block_size: int) -> tuple[Array, Array, Array]:
    """For [K, N]: codes in [0, 15] as [blocks, block_size, N], and scales and zero points as [blocks, N]."""
    blocks = np.pad(weight, [(0, -len(weight) % block_size), (0, 0)]).reshape(-1, block_size, weight.shape[1])
    low, high = np.minimum(blocks.min(axis=1), 0), np.maximum(blocks.max(axis=1), 0)
    scale = _step(high.astype(np.float64) - low, 15)
    zero = np.rint(-low / scale)
    codes = np.clip(np.rint(blocks / scale[:, None]) + zero[:, None], 0, 15)
    return codes.astype(np.uint8), scale, zero.astype(np.uint8)


def nibbles(codes: Array) -> Array:
    """Two codes a byte along the last axis, the first in the low half."""
    even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    return np.ascontiguousarray(even[..., ::2] | even[..., 1::2] << 4)
