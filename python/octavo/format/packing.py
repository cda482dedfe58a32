"""Constant weights, in the layouts that the operators read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from octavo import _native
from octavo.format.operators import MAX_EXACT_DEPTH

Array = NDArray[Any]
NamedArrays = dict[str, Array | None]  # Inputs of an operator, by name.
PANEL = _native.LIMITS["panel"]
QUAD = _native.LIMITS["quad"]


@dataclass(frozen=True)
class Int8Matrix:
    """Stands for (codes - zero) * scale."""

    codes: Array  # [depth, columns], int8 or uint8
    scale: Array  # [columns], float32
    zero: Array  # [columns], int32

    @classmethod
    def of(cls, codes: Array, scale: Array, zero: Array) -> Self:
        """`scale` and `zero` each hold one value, or one for each column."""
        columns = codes.shape[1:]
        scale, zero = (np.broadcast_to(x.reshape(-1), columns) for x in (scale, zero))
        return cls(codes, scale.astype(np.float32), zero.astype(np.int32))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def columns(self, which: slice) -> Self:
        return replace(self, codes=self.codes[:, which], scale=self.scale[which], zero=self.zero[which])

    def signed(self) -> Self:
        if self.codes.dtype == np.int8:
            return self
        return replace(self, codes=(self.codes ^ 0x80).view(np.int8), zero=self.zero - np.int32(128))

    def scaled(self, factor: Array | float) -> Self:
        return replace(self, scale=(self.scale * factor).astype(np.float32))

    def can_overflow(self) -> bool:
        """Whether the product with some row of 8-bit activations would not fit in int32."""
        if self.shape[0] <= MAX_EXACT_DEPTH:
            return False
        reach = np.abs(self.codes.astype(np.int16) - self.zero.astype(np.int16)).sum(0, np.int64)
        return bool(reach.max(initial=0) * 255 >= 2**31)


def pad_columns(vector: Array) -> Array:
    padded = np.zeros(-(-len(vector) // PANEL) * PANEL, vector.dtype)
    padded[: len(vector)] = vector
    return padded


def dense(matrix: Array) -> Array:
    """The packers read either order, so a transposed view needs no copy."""
    return matrix if matrix.flags.f_contiguous and matrix.flags.aligned else np.require(matrix, requirements=["C", "A"])


def aligned(array: Array) -> Array:
    """The array, or a copy, at a multiple of 64 bytes. Loading a vector that straddles two cache lines costs double."""
    if array.ctypes.data % 64 == 0:
        return array
    room = np.empty(array.nbytes + 64, np.uint8)
    moved = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def join(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else aligned(np.concatenate(parts))


def pack_bias(biases: Sequence[Array | None], widths: Sequence[int]) -> Array | None:
    if all(bias is None for bias in biases):
        return None
    filled = (np.zeros(n) if bias is None else bias for bias, n in zip(biases, widths, strict=True))
    return join([pad_columns(bias.astype(np.float32)) for bias in filled])


def pack_int8(matrices: Sequence[Int8Matrix], segments: int = 1) -> NamedArrays:
    """The weight inputs for matrices that lie side by side.

    The depth may be made of equal `segments`, each of which is padded to whole quads.
    """
    panels, sums, zeros = [], [], []
    for matrix in matrices:
        depth, columns = matrix.shape
        if segments > 1 and (short := -(depth // segments) % QUAD):
            matrix = matrix.signed()
            padded = np.pad(matrix.codes.reshape(segments, -1, columns), ((0, 0), (0, short), (0, 0)))
            matrix = replace(matrix, codes=padded.reshape(-1, columns))
        unsigned = matrix.codes.dtype == np.uint8
        packed, total = _native.pack_int8(dense(matrix.codes).view(np.uint8), unsigned)
        zero = pad_columns(matrix.zero - np.int32(128 * unsigned))
        panels.append(packed)
        sums.append(total - zero * np.int32(depth))
        zeros.append(zero)
    return {
        "weight": join(panels),
        "weight_scale": join([pad_columns(matrix.scale) for matrix in matrices]),
        "weight_sums": join(sums),
        "weight_zero": join(zeros) if any(zero.any() for zero in zeros) else None,
    }


def pack_float(matrices: Sequence[Array]) -> NamedArrays:
    return {"weight": join([_native.pack_float(dense(matrix)) for matrix in matrices])}
