"""Linear layers, whose weights are packed once."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from octavo.format import packing, rounding
from octavo.format.block_packing import BlockMatrix, pack_blocks
from octavo.format.epilogue import STORE, Step, encode
from octavo.format.packing import Array, NamedArrays
from octavo.kernels.arguments import (
    CODES,
    Activation,
    Floats,
    Quantized,
    Tensor,
    activation_steps,
    codes_like,
    finite,
    fitting,
    flag,
    floats,
    int8_matrix,
    integer,
    matrix,
    per_column,
    quantized_parts,
    scales,
)
from octavo.kernels.operator import Operator, PackedWeights
from octavo.kernels.quantizing import as_floats


class _Projection:
    """activation(x @ weight + bias) + residual, with the leading axes of x folded into the rows."""

    shape: tuple[int, ...]
    """That of the weight: [K, N]."""

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        weights: NamedArrays,
        bias: Tensor | None,
        activation: Activation | None,
        **attributes: int,
    ) -> None:
        given = None if bias is None else per_column("bias", floats("bias", bias), shape[1])
        self.shape, self._weights = shape, PackedWeights(weights, bias=packing.pack_bias([given], [shape[1]]))
        self._details: dict[str, object] = {"activation": activation}
        self._plain, self._adding = (
            Operator(
                name,
                depth=shape[0],
                columns=[shape[1]],
                **attributes,
                **encode([*activation_steps(activation), *more, STORE]),
            )
            for more in ([], [Step("add")])
        )
        for operator in self._plain, self._adding:
            operator.keep_weight(self._weights)

    def __repr__(self) -> str:
        details = "".join(f", {name}={value!r}" for name, value in self._details.items() if value)
        return f"{type(self).__name__}({self.shape[0]} -> {self.shape[1]}{details})"

    def _inputs(self, x: Tensor | Quantized, threads: int) -> dict[str, Array]:
        return {"x": as_floats(x, threads)}

    def __call__(
        self, x: Tensor | Quantized, residual: Tensor | None = None, *, out: Tensor | None = None, threads: int = 1
    ) -> Floats:
        """x is [..., K]: floats, or the three arrays that `dynamic_quantize` returns."""
        inputs = self._inputs(x, threads)
        if residual is None:
            return self._plain(threads, out, **inputs, **self._weights)
        added = fitting("residual", floats("residual", residual), (*inputs["x"].shape[:-1], self.shape[1]))
        return self._adding(threads, out, **inputs, **self._weights, operand0=added)


class Linear(_Projection):
    """A float32 layer that computes in integers. `weight` is [K, N] int8 or uint8, and stands for
    (weight - zero_point) * scale, with one of each or one for each column.

    Each row of x is quantized on a grid of its own. With `strict`, the whole of x shares one, as in ONNX.
    """

    def __init__(
        self,
        weight: Tensor,
        scale: ArrayLike,
        bias: Tensor | None = None,
        *,
        zero_point: ArrayLike | None = None,
        activation: Activation | None = None,
        strict: bool = False,
    ) -> None:
        weight = matrix("weight", weight, *CODES)
        packed = packing.pack_int8([int8_matrix(weight, scale, zero_point)])
        super().__init__("Linear", weight.shape, packed, bias, activation)
        self._details["strict"] = flag("strict", strict)
        self._quantizer = Operator("DynamicQuantize") if strict else None

    @classmethod
    def from_float(cls, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Self:
        """Rounds a float32 weight of [K, N] to int8, with a scale for each column."""
        codes, scale = rounding.symmetric(finite("weight", matrix("weight", weight, np.float32)), axis=1)
        return cls(codes, scale, bias, zero_point=0, **options)

    def _inputs(self, x: Tensor | Quantized, threads: int) -> dict[str, Array]:
        if isinstance(x, tuple):
            codes, scale, zero = quantized_parts("x", x)
        elif self._quantizer:
            codes, scale, zero = self._quantizer.outputs(threads, x=floats("x", x))
        else:
            return {"x": floats("x", x)}
        return {"x": codes, "x_scale": scale, "x_zero": zero}


def _checked_blocks(bits: object, block_size: object) -> tuple[int, int]:
    bits, block_size = integer("bits", bits), integer("block_size", block_size)
    if bits not in {4, 8} or not 0 <= block_size <= 2**30 or block_size % 16:
        raise ValueError(
            f"bits must be 4 or 8 and block_size a multiple of 16 up to 2**30, not {bits} and {block_size}"
        )
    return bits, block_size


class BlockLinear(_Projection):
    """A float32 layer with weights of 4 or 8 bits, which stay that small in memory.

    `weight` is [K, N] int8 or uint8, one number to an element. `scale` and `zero_point` are [ceil(K / block_size), N],
    or without a `block_size` one for each column. x is quantized in blocks of up to 64; with `strict` it stays float.
    """

    def __init__(
        self,
        weight: Tensor,
        scale: ArrayLike,
        bias: Tensor | None = None,
        *,
        zero_point: ArrayLike | None = None,
        bits: int = 8,
        block_size: int = 0,
        activation: Activation | None = None,
        strict: bool = False,
    ) -> None:
        weight = matrix("weight", weight, *CODES)
        bits, block_size = _checked_blocks(bits, block_size)
        by_block = (-(-len(weight) // block_size) if block_size else 1, weight.shape[1])
        zero = fitting("zero_point", codes_like("zero_point", zero_point, weight.dtype), by_block)
        low = -(2 ** (bits - 1)) if weight.dtype == np.int8 else 0
        for name, array in ("weight", weight), ("zero_point", zero):
            if int(array.min(initial=0)) < low or int(array.max(initial=0)) >= low + 2**bits:
                raise ValueError(f"{name} has values that do not fit in {bits} bits")
        weights = BlockMatrix.of(weight, fitting("scale", scales("scale", scale), by_block), zero, bits, block_size)
        attributes = {"float_activations": flag("strict", strict), **weights.attributes()}
        super().__init__("BlockLinear", weight.shape, pack_blocks([weights]), bias, activation, **attributes)
        self._details |= {"bits": bits, "block_size": block_size, "strict": strict}

    @classmethod
    def from_float(
        cls, weight: Tensor, bias: Tensor | None = None, *, bits: int = 8, block_size: int = 32, **options: Any
    ) -> Self:
        """Rounds a float32 weight of [K, N], with a scale for each `block_size` values of a column."""
        values = finite("weight", matrix("weight", weight, np.float32))
        bits, block_size = _checked_blocks(bits, block_size)
        (depth, columns), size = values.shape, min(block_size or len(values), len(values))
        if bits == 4:
            blocks = rounding.fitted_in_blocks(values, size)
            codes, scale, zero = blocks.codes, blocks.scale[:, 0], blocks.zero[:, 0]
        else:
            parts = [rounding.symmetric(values[start : start + size], axis=1) for start in range(0, depth, size)]
            codes, scale = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
            zero = np.zeros(scale.shape, np.int8)
        codes = codes.reshape(-1, columns)[:depth]
        return cls(codes, scale, bias, zero_point=zero, bits=bits, block_size=block_size, **options)


class FloatLinear(_Projection):
    """A linear layer that computes in float32. `weight` is [K, N], and is packed once."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, activation: Activation | None = None) -> None:
        weight = matrix("weight", weight, np.float32)
        super().__init__("FloatLinear", weight.shape, packing.pack_float([weight]), bias, activation)
