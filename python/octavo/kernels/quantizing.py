"""Between floats and codes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from octavo.format.packing import Array
from octavo.kernels.arguments import (
    CODES,
    Codes,
    Floats,
    Quantized,
    Tensor,
    as_numpy,
    checked,
    codes_like,
    deliver,
    destination,
    flag,
    floats,
    integer,
    quantized_parts,
    scales,
)
from octavo.kernels.operator import Operator


def quantize(
    x: Tensor,
    scale: ArrayLike,
    zero_point: ArrayLike | None = None,
    *,
    axis: int = 1,
    out: Tensor | None = None,
    threads: int = 1,
) -> Codes:
    """ONNX's QuantizeLinear. The codes have the dtype of `zero_point`, and are uint8 if that is absent or an int."""
    scale, given = scales("scale", scale), as_numpy("zero_point", zero_point)
    zero = codes_like(
        "zero_point", given, given.dtype if isinstance(given, np.ndarray) else np.dtype(np.uint8), scale.shape
    )
    return Operator("Quantize", axis=integer("axis", axis))(
        threads, out, x=floats("x", x), scale=scale, zero_point=zero
    )


def dequantize(
    x: Tensor,
    scale: ArrayLike,
    zero_point: ArrayLike | None = None,
    *,
    axis: int = 1,
    out: Tensor | None = None,
    threads: int = 1,
) -> Floats:
    """ONNX's DequantizeLinear. A scale of shape [..., 1], as from `dynamic_quantize`, has one value for each row."""
    codes, scale = checked("x", x, *CODES), scales("scale", scale)
    zero = codes_like("zero_point", zero_point, codes.dtype, scale.shape)
    if codes.ndim < 2 or scale.shape != (*codes.shape[:-1], 1) or zero.shape != scale.shape:
        return Operator("Dequantize", axis=integer("axis", axis))(threads, out, x=codes, scale=scale, zero_point=zero)
    rows = codes.reshape(scale.size, codes.shape[-1])
    result = Operator("Dequantize", axis=0)(threads, x=rows, scale=scale.ravel(), zero_point=zero.ravel())
    return deliver(result.reshape(codes.shape), destination(out))


def dynamic_quantize(
    x: Tensor, *, per_row: bool = False, out: Tensor | None = None, threads: int = 1
) -> tuple[NDArray[np.uint8], Floats, NDArray[np.uint8]]:
    """ONNX's DynamicQuantizeLinear: codes, scale and zero point. With `per_row`, the last two have shape [..., 1]."""
    operator = Operator("DynamicQuantize", per_row=flag("per_row", per_row))
    codes, scale, zero = operator.outputs(threads, out, x=floats("x", x))
    return codes, scale, zero


def as_floats(x: Tensor | Quantized, threads: int) -> Array:
    """For a layer that cannot multiply the codes as they are."""
    return dequantize(*quantized_parts("x", x), threads=threads) if isinstance(x, tuple) else floats("x", x)
