"""Matrix products with nothing around them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from octavo.format import packing
from octavo.format.packing import Int8Matrix
from octavo.kernels.arguments import (
    CODES,
    Floats,
    Quantized,
    Tensor,
    checked,
    codes_like,
    floats,
    matrix,
    per_column,
    quantized_parts,
)
from octavo.kernels.operator import Operator, PackedWeights


class IntegerGemm:
    """Exact int32 products with a [K, N] matrix of int8 or uint8, which is packed once. Sums past int32 wrap."""

    def __init__(self, b: Tensor, b_zero_point: ArrayLike | None = None) -> None:
        b = matrix("b", b, *CODES)
        zero = per_column("b_zero_point", codes_like("b_zero_point", b_zero_point, b.dtype), b.shape[1])
        self.shape: tuple[int, ...] = b.shape
        self._weights = PackedWeights(packing.pack_int8([Int8Matrix.of(b, np.ones(1), zero)]))
        self._operator = Operator("Linear", depth=b.shape[0], columns=[b.shape[1]], steps="sums")
        self._operator.keep_weight(self._weights)

    def __repr__(self) -> str:
        return f"IntegerGemm({self.shape[0]} -> {self.shape[1]})"

    def __call__(
        self,
        a: Tensor | Quantized,
        a_zero_point: ArrayLike | None = None,
        *,
        out: Tensor | None = None,
        threads: int = 1,
    ) -> NDArray[np.int32]:
        """`a` is [..., K], with one zero point or one for each row. A scale that comes with it is not used."""
        if isinstance(a, tuple):
            if a_zero_point is not None:
                raise ValueError("a_zero_point must be None, since a comes with its own")
            a, _, a_zero_point = quantized_parts("a", a)
        a = checked("a", a, *CODES)
        zero = codes_like("a_zero_point", a_zero_point, a.dtype)
        if a.shape[-1:] != self.shape[:1]:
            raise ValueError(f"a must have a last axis of {self.shape[0]}, not shape {list(a.shape)}")
        if zero.size != 1 and zero.shape not in {a.shape[:-1], (*a.shape[:-1], 1)}:
            raise ValueError(
                f"a_zero_point must be one value or one for each row of a, not of shape {list(zero.shape)}"
            )
        return self._operator(threads, out, x=a, x_zero=zero, **self._weights)


def matmul_integer(
    a: Tensor | Quantized,
    b: Tensor,
    a_zero_point: ArrayLike | None = None,
    b_zero_point: ArrayLike | None = None,
    *,
    out: Tensor | None = None,
    threads: int = 1,
) -> NDArray[np.int32]:
    """ONNX's MatMulInteger for a matrix `b`. To use one `b` again, keep an `IntegerGemm`."""
    return IntegerGemm(b, b_zero_point)(a, a_zero_point, out=out, threads=threads)


def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None, threads: int = 1) -> Floats:
    """a @ b in float32, for arrays of two axes or more."""
    return Operator("MatMul", steps="store")(threads, out, a=floats("a", a), b=floats("b", b))
