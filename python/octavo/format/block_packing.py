"""The weights of weight-only layers, in the layout of BlockLinear and BlockConv."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from octavo import _native
from octavo.format.packing import PANEL, Array, NamedArrays, aligned, dense, join

# Activations are quantized in blocks of their own, whose size divides that of the weight's blocks.
MIN_ACTIVATION_BLOCK = _native.LIMITS["min_activation_block"]
MAX_ACTIVATION_BLOCK = _native.LIMITS["max_activation_block"]
_ACTIVATION_BLOCKS = [
    size for size in range(MAX_ACTIVATION_BLOCK, MIN_ACTIVATION_BLOCK - 1, -1) if size.bit_count() == 1
]


@dataclass(frozen=True)
class BlockMatrix:
    """Stands for (codes - zero) * scale, where each `block` rows of codes share one row of scales and zeros."""

    codes: Array  # [depth, columns], uint8, below 2 ** bits
    scale: Array  # [blocks, columns], float32
    zero: Array  # [blocks, columns], uint8
    bits: int
    block: int
    activation_block: int

    @classmethod
    def of(cls, codes: Array, scale: Array, zero: Array, bits: int, block: int = 0) -> Self:
        """Codes and zeros are either both signed or both unsigned. If `block` is 0, one block spans the depth."""
        depth, columns = codes.shape
        offset = 2 ** (bits - 1) if codes.dtype == np.int8 else 0
        activation_block = next(size for size in _ACTIVATION_BLOCKS if block % size == 0)
        block = block or max(1, -(-depth // activation_block)) * activation_block
        by_block = (-(-depth // block), columns)
        unsigned = codes.view(np.uint8) + np.uint8(offset) if offset else codes
        return cls(
            unsigned,
            np.broadcast_to(scale, by_block).astype(np.float32),
            np.broadcast_to(zero.astype(np.int32) + offset, by_block).astype(np.uint8),
            bits,
            block,
            activation_block,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def attributes(self) -> dict[str, int]:
        return {"bits": self.bits, "block": self.block, "step": self.activation_block}

    def columns(self, which: slice) -> Self:
        return replace(self, codes=self.codes[:, which], scale=self.scale[:, which], zero=self.zero[:, which])

    def scaled(self, factor: Array | float) -> Self:
        return replace(self, scale=(self.scale * factor).astype(np.float32))

    def in_taps(self, taps: int) -> Self:
        """For a convolution: pads each tap to whole activation blocks, of the largest size that needs least padding."""
        channels, columns = self.shape[0] // taps, self.shape[1]
        size = min(_ACTIVATION_BLOCKS, key=lambda size: -channels % size)
        padded = np.pad(self.codes.reshape(taps, channels, columns), ((0, 0), (0, -channels % size), (0, 0)))
        codes = padded.reshape(-1, columns)
        return replace(self, codes=codes, block=len(codes), activation_block=size)


def _in_panels(by_block: Array, padding: int = 0) -> Array:
    padded = np.pad(by_block, ((0, 0), (0, -by_block.shape[1] % PANEL)), constant_values=padding)
    return padded.reshape(len(by_block), padded.shape[1] // PANEL, PANEL).transpose(1, 0, 2).copy()


def _pack_codes(matrix: BlockMatrix) -> Array:
    """Padding may hold any code, since the activations that meet it are 0."""
    short = -matrix.shape[0] % matrix.activation_block
    codes = np.pad(matrix.codes, ((0, short), (0, 0))) if short else matrix.codes
    panels = _native.pack_int8(dense(codes), matrix.bits == 8)[0].view(np.uint8)
    return panels if matrix.bits == 8 else panels[:, 0::2] | panels[:, 1::2] << 4


def pack_blocks(matrices: Sequence[BlockMatrix]) -> NamedArrays:
    """The weight inputs for matrices of one format that lie side by side."""
    middle = 2 ** (matrices[0].bits - 1)
    zeros = join([_in_panels(matrix.zero, middle) for matrix in matrices])
    return {
        "weight": aligned(join([_pack_codes(matrix) for matrix in matrices])),
        "weight_scale": join([_in_panels(matrix.scale) for matrix in matrices]),
        "weight_zero": None if (zeros == middle).all() else zeros,
    }
