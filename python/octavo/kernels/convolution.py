"""A convolution, whose weights are packed once."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from octavo.format import rounding
from octavo.format.convolution import Convolution, Window
from octavo.format.epilogue import STORE, Step, encode
from octavo.format.packing import Array
from octavo.kernels.arguments import (
    CODES,
    Activation,
    Floats,
    Quantized,
    Tensor,
    activation_steps,
    checked,
    codes_like,
    finite,
    floats,
    int8_matrix,
    integer,
    integers,
    number,
    per_column,
    quantized_parts,
    scales,
)
from octavo.kernels.operator import Operator, PackedWeights
from octavo.kernels.quantizing import as_floats


def _filters(weight: Tensor, *dtypes: DTypeLike) -> Array:
    array = checked("weight", weight, *dtypes)
    if array.ndim not in {3, 4} or array.size == 0:
        raise ValueError(f"weight must have shape [outputs, channels, (height,) width], not {list(array.shape)}")
    return array


class Conv:
    """A 1-D or 2-D convolution in integers, on images whose channels are last: [batch, (height,) width, channels].

    `weight` is ONNX's [outputs, channels / groups, (height,) width], as int8 or uint8 with one scale and zero point or
    one for each output. The other arguments are those of ONNX's Conv. With `output_scale` the result is uint8.
    """

    def __init__(
        self,
        weight: Tensor,
        scale: ArrayLike,
        bias: Tensor | None = None,
        *,
        zero_point: ArrayLike | None = None,
        strides: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        groups: int = 1,
        auto_pad: str = "NOTSET",
        activation: Activation | None = None,
        output_scale: float | None = None,
        output_zero_point: int = 0,
    ) -> None:
        weight = _filters(weight, *CODES)
        columns, ones = len(weight), (1,) * (weight.ndim - 2)
        if not isinstance(auto_pad, str):
            raise TypeError(f"auto_pad must be a string, not {auto_pad!r}")
        window = Window(
            weight.shape[2:],
            integers("strides", strides, ones),
            integers("dilations", dilations, ones),
            integers("pads", pads, (0, 0) * len(ones)),
            auto_pad,
        )
        if fault := window.fault():
            raise ValueError(fault)
        if (groups := integer("groups", groups)) < 1 or columns % groups:
            raise ValueError(f"groups must divide the weight's {columns} outputs, and {groups} does not")
        convolution = Convolution(window, weight.shape[1] * groups, columns, groups)
        codes = np.moveaxis(weight, (0, 1), (-1, -2)).reshape(-1, columns)
        given = None if bias is None else per_column("bias", floats("bias", bias), columns)
        self.shape: tuple[int, ...] = weight.shape
        self._convolution = convolution
        self._weights = PackedWeights(convolution.pack(int8_matrix(codes, scale, zero_point), given))
        store = STORE
        if output_scale is not None:
            if not 0 < (output_scale := number("output_scale", output_scale)) < math.inf:
                raise ValueError(f"output_scale must be positive and finite, not {output_scale}")
            output_zero = int(codes_like("output_zero_point", output_zero_point, np.dtype(np.uint8)))
            store = Step("quantize", (output_scale, output_zero, 0, 255))
        steps = activation_steps(activation)
        if activation == "relu" and store.constants:  # On a grid, ReLU is a clamp at the zero point.
            steps, store = [], Step("quantize", (*store.constants[:2], store.constants[1], 255))
        self._operator = Operator(convolution.op_type, **convolution.attributes(), **encode([*steps, store]))
        self._operator.keep_weight(self._weights)

    @classmethod
    def from_float(cls, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Self:
        """Rounds a float32 weight to int8, with a scale for each output channel."""
        codes, scale = rounding.symmetric(finite("weight", _filters(weight, np.float32)), axis=0)
        return cls(codes, scale.ravel(), bias, zero_point=0, **options)

    def __repr__(self) -> str:
        layer, window = self._convolution, self._convolution.window
        geometry = f"kernel={list(window.kernel)}, strides={list(window.strides)}, groups={layer.groups}"
        return f"Conv({layer.channels} -> {layer.columns}, {geometry})"

    def __call__(
        self,
        x: Tensor | Quantized,
        x_scale: ArrayLike | None = None,
        x_zero_point: ArrayLike | None = None,
        *,
        out: Tensor | None = None,
        threads: int = 1,
    ) -> Floats | NDArray[np.uint8]:
        """Codes come with their scale. Floats have none, and each sample is quantized on a grid of its own."""
        if x_scale is None and x_zero_point is not None:
            raise ValueError("x_zero_point needs an x_scale")
        if x_scale is not None:
            x = (checked("x", x, *CODES), scales("x_scale", x_scale), x_zero_point)
        if isinstance(x, tuple):
            codes, scale, zero = quantized_parts("x", x)
            # Codes with a scale for each pixel cannot be added up in integers, so those go back to floats.
            if scale.size == 1 or scale.shape != (*codes.shape[:-1], 1):
                return self._operator(threads, out, x=codes, x_scale=scale, x_zero=zero, **self._weights)
        return self._operator(threads, out, x=as_floats(x, threads), **self._weights)
