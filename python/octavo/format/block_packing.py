"""Weights for models that quantize nothing else, in the layout of BlockLinear and BlockConv."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from octavo import _native
from octavo.format.packing import PANEL, Array, aligned, dense, join

STEPS = (64, 32, 16)  # The sizes of an activation's block.


@dataclass(frozen=True)
class BlockMatrix:
    """Stands for (codes - zero) * scale, with a row of those two for each `block` rows of the codes."""

    codes: Array  # [depth, columns], uint8, below 2 ** bits
    scale: Array  # [blocks, columns], float32
    zero: Array  # [blocks, columns], uint8
    bits: int
    block: int
    step: int

    @classmethod
    def of(cls, codes: Array, scale: Array, zero: Array, bits: int, block: int = 0) -> Self:
        """Codes and zeros are signed or unsigned alike. Without a `block`, one spans the whole depth."""
        depth, columns = codes.shape
        offset = 2 ** (bits - 1) if codes.dtype == np.int8 else 0
        step = next(step for step in STEPS if block % step == 0)
        block = block or max(1, -(-depth // step)) * step
        grid = (-(-depth // block), columns)
        unsigned = codes.view(np.uint8) + np.uint8(offset) if offset else codes
        return cls(
            unsigned,
            np.broadcast_to(scale, grid).astype(np.float32),
            np.broadcast_to(zero.astype(np.int32) + offset, grid).astype(np.uint8),
            bits,
            block,
            step,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def attributes(self) -> dict[str, int]:
        return {"bits": self.bits, "block": self.block, "step": self.step}

    def columns(self, which: slice) -> Self:
        return replace(self, codes=self.codes[:, which], scale=self.scale[:, which], zero=self.zero[:, which])

    def scaled(self, factor: Array | float) -> Self:
        return replace(self, scale=(self.scale * factor).astype(np.float32))

    def in_taps(self, taps: int) -> Self:
        """For a convolution with one block: pads each tap, with the largest step that wastes no more than the least."""
        channels, columns = self.shape[0] // taps, self.shape[1]
        step = min(STEPS, key=lambda size: -channels % size)
        codes = np.pad(self.codes.reshape(taps, channels, columns), ((0, 0), (0, -channels % step), (0, 0))).reshape(
            -1, columns
        )
        return replace(self, codes=codes, block=len(codes), step=step)


def _in_panels(grid: Array, padding: int = 0) -> Array:
    padded = np.pad(grid, ((0, 0), (0, -grid.shape[1] % PANEL)), constant_values=padding)
    return padded.reshape(len(grid), padded.shape[1] // PANEL, PANEL).transpose(1, 0, 2).copy()


def _pack_codes(matrix: BlockMatrix) -> Array:
    """Padding may hold any code, since the activations that meet it are 0."""
    short = -matrix.shape[0] % matrix.step
    codes = np.pad(matrix.codes, ((0, short), (0, 0))) if short else matrix.codes
    panels = _native.pack_int8(dense(codes), matrix.bits == 8)[0].view(np.uint8)
    return panels if matrix.bits == 8 else panels[:, 0::2] | panels[:, 1::2] << 4


def pack_blocks(matrices: Sequence[BlockMatrix]) -> list[Array | None]:
    """The inputs weight, weight_scale and weight_zero, for matrices of one format that lie side by side."""
    middle = 2 ** (matrices[0].bits - 1)
    zeros = join([_in_panels(matrix.zero, middle) for matrix in matrices])
    scales = join([_in_panels(matrix.scale) for matrix in matrices])
    return [
        aligned(join([_pack_codes(matrix) for matrix in matrices])),
        scales,
        None if (zeros == middle).all() else zeros,
    ]
