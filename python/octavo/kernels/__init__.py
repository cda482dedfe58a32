"""Octavo's kernels on NumPy arrays.

Arrays may have any strides. A wrong dtype raises TypeError and a wrong shape ValueError, each naming the argument.
Calls release the GIL, and give the same bits for any `threads`. Objects keep the kernels that OCTAVO_ISA allowed when
they were made.
"""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from octavo.format import packing
from octavo.format.block_packing import BlockMatrix, pack_blocks
from octavo.format.convolution import Convolution, Window
from octavo.format.epilogue import STORE, Step, encode
from octavo.format.packing import Int8Matrix, NamedArrays
from octavo.kernels.arguments import (
    CODES,
    checked,
    codes_like,
    fitting,
    floats,
    integer,
    integers,
    matrix,
    per_column,
    scales,
)
from octavo.kernels.operator import Operator

__all__ = [
    "BlockLinear",
    "Conv",
    "FloatLinear",
    "IntegerGemm",
    "Linear",
    "attention",
    "dequantize",
    "dynamic_quantize",
    "group_norm",
    "layer_norm",
    "matmul",
    "matmul_integer",
    "quantize",
    "rms_norm",
]

Floats = NDArray[np.float32]
Codes = NDArray[np.uint8] | NDArray[np.int8]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hard_swish"]


def _steps(activation: Activation | None) -> list[Step]:
    if activation is not None and activation not in get_args(Activation):
        raise ValueError(f"activation must be None or one of {', '.join(get_args(Activation))}, not {activation!r}")
    return [] if activation is None else [Step(activation)]


def quantize(
    x: Floats, scale: ArrayLike, zero_point: ArrayLike | None = None, *, axis: int = 1, threads: int = 1
) -> Codes:
    """ONNX's QuantizeLinear. The codes have the dtype of `zero_point`, and are uint8 if that is absent or an int."""
    scale = scales("scale", scale)
    zero = codes_like("zero_point", zero_point, getattr(zero_point, "dtype", np.dtype(np.uint8)), scale.shape)
    return Operator("Quantize", axis=integer("axis", axis))(threads, x=floats("x", x), scale=scale, zero_point=zero)


def dequantize(
    x: Codes, scale: ArrayLike, zero_point: ArrayLike | None = None, *, axis: int = 1, threads: int = 1
) -> Floats:
    """ONNX's DequantizeLinear."""
    x, scale = checked("x", x, *CODES), scales("scale", scale)
    zero = codes_like("zero_point", zero_point, x.dtype, scale.shape)
    return Operator("Dequantize", axis=integer("axis", axis))(threads, x=x, scale=scale, zero_point=zero)


def dynamic_quantize(
    x: Floats, *, per_row: bool = False, threads: int = 1
) -> tuple[NDArray[np.uint8], Floats, NDArray[np.uint8]]:
    """ONNX's DynamicQuantizeLinear: codes, scale and zero point. With `per_row`, the last two have shape [..., 1]."""
    codes, scale, zero = Operator("DynamicQuantize", per_row=per_row).outputs(threads, x=floats("x", x))
    return codes, scale, zero


class IntegerGemm:
    """Exact int32 products with a [K, N] matrix of int8 or uint8, which is packed once. Sums past int32 wrap."""

    def __init__(self, b: Codes, b_zero_point: ArrayLike | None = None) -> None:
        b = matrix("b", b, *CODES)
        zero = per_column("b_zero_point", codes_like("b_zero_point", b_zero_point, b.dtype), b.shape[1])
        self._depth = b.shape[0]
        self._weights = packing.pack_int8([Int8Matrix.of(b, np.ones(1), zero)])
        self._operator = Operator("Linear", depth=b.shape[0], columns=[b.shape[1]], steps="sums")
        self._operator.keep_weight(self._weights)

    def __call__(self, a: Codes, a_zero_point: ArrayLike | None = None, *, threads: int = 1) -> NDArray[np.int32]:
        """`a` is [..., K], with one zero point or one for each row."""
        a = checked("a", a, *CODES)
        zero = codes_like("a_zero_point", a_zero_point, a.dtype)
        if a.shape[-1:] != (self._depth,):
            raise ValueError(f"a must have a last axis of {self._depth}, not shape {list(a.shape)}")
        if zero.size != 1 and zero.shape not in {a.shape[:-1], (*a.shape[:-1], 1)}:
            raise ValueError(
                f"a_zero_point must be one value or one for each row of a, not of shape {list(zero.shape)}"
            )
        return self._operator(threads, x=a, x_zero=zero, **self._weights)


def matmul_integer(
    a: Codes,
    b: Codes,
    a_zero_point: ArrayLike | None = None,
    b_zero_point: ArrayLike | None = None,
    *,
    threads: int = 1,
) -> NDArray[np.int32]:
    """ONNX's MatMulInteger for a matrix `b`. To use one `b` again, keep an `IntegerGemm`."""
    return IntegerGemm(b, b_zero_point)(a, a_zero_point, threads=threads)


def _int8_matrix(codes: Codes, scale: ArrayLike, zero_point: ArrayLike | None) -> Int8Matrix:
    depth, columns = codes.shape
    zero = per_column("zero_point", codes_like("zero_point", zero_point, codes.dtype), columns)
    weights = Int8Matrix.of(codes, per_column("scale", scales("scale", scale), columns), zero)
    if weights.can_overflow():
        raise ValueError(f"weight sums {depth} products for each result, which could overflow 32 bits")
    return weights


class _Projection:
    """activation(x @ weight + bias) + residual, with the leading axes of x folded into the rows."""

    def __init__(
        self, name: str, shape: tuple[int, ...], bias: Floats | None, activation: Activation | None, **attributes: int
    ) -> None:
        self._columns = shape[1]
        given = None if bias is None else per_column("bias", floats("bias", bias), shape[1])
        self._bias = packing.pack_bias([given], [shape[1]])
        self._plain, self._adding = (
            Operator(
                name, depth=shape[0], columns=[shape[1]], **attributes, **encode([*_steps(activation), *more, STORE])
            )
            for more in ([], [Step("add")])
        )

    def _run(self, x: Floats, inputs: NamedArrays, residual: Floats | None, threads: int) -> Floats:
        if residual is None:
            return self._plain(threads, **inputs, bias=self._bias)
        residual = fitting("residual", floats("residual", residual), (*x.shape[:-1], self._columns))
        return self._adding(threads, **inputs, bias=self._bias, operand0=residual)


class Linear(_Projection):
    """A float32 layer that computes in integers. `weight` is [K, N] int8 or uint8, and stands for
    (weight - zero_point) * scale, with one of each or one for each column.

    Each row of x is quantized on a grid of its own. With `strict`, the whole of x shares one, as in ONNX.
    """

    def __init__(
        self,
        weight: Codes,
        scale: ArrayLike,
        bias: Floats | None = None,
        *,
        zero_point: ArrayLike | None = None,
        activation: Activation | None = None,
        strict: bool = False,
    ) -> None:
        weight = matrix("weight", weight, *CODES)
        weights = _int8_matrix(weight, scale, zero_point)
        super().__init__("Linear", weight.shape, bias, activation)
        self._weights = packing.pack_int8([weights])
        for operator in self._plain, self._adding:
            operator.keep_weight(self._weights)
        self._quantizer = Operator("DynamicQuantize") if strict else None

    def __call__(self, x: Floats, residual: Floats | None = None, *, threads: int = 1) -> Floats:
        x = floats("x", x)
        codes, scale, zero = (x, None, None) if self._quantizer is None else self._quantizer.outputs(threads, x=x)
        return self._run(x, {"x": codes, "x_scale": scale, "x_zero": zero, **self._weights}, residual, threads)


class BlockLinear(_Projection):
    """A float32 layer with weights of 4 or 8 bits, which stay that small in memory.

    `weight` is [K, N] int8 or uint8, one number to an element. `scale` and `zero_point` are [ceil(K / block_size), N],
    or without a `block_size` one for each column. x is quantized in blocks of up to 64; with `strict` it stays float.
    """

    def __init__(
        self,
        weight: Codes,
        scale: ArrayLike,
        bias: Floats | None = None,
        *,
        zero_point: ArrayLike | None = None,
        bits: Literal[4, 8] = 8,
        block_size: int = 0,
        activation: Activation | None = None,
        strict: bool = False,
    ) -> None:
        weight = matrix("weight", weight, *CODES)
        if bits not in {4, 8} or block_size < 0 or block_size % 16:
            raise ValueError(f"bits must be 4 or 8 and block_size a multiple of 16, not {bits} and {block_size}")
        grid = (-(-len(weight) // block_size) if block_size else 1, weight.shape[1])
        zero, low = (
            fitting("zero_point", codes_like("zero_point", zero_point, weight.dtype), grid),
            -(2 ** (bits - 1)) if weight.dtype == np.int8 else 0,
        )
        for name, array in ("weight", weight), ("zero_point", zero):
            if int(array.min(initial=0)) < low or int(array.max(initial=0)) >= low + 2**bits:
                raise ValueError(f"{name} has values that do not fit in {bits} bits")
        weights = BlockMatrix.of(weight, fitting("scale", scales("scale", scale), grid), zero, bits, block_size)
        super().__init__(
            "BlockLinear", weight.shape, bias, activation, float_activations=strict, **weights.attributes()
        )
        self._weights = pack_blocks([weights])

    def __call__(self, x: Floats, residual: Floats | None = None, *, threads: int = 1) -> Floats:
        x = floats("x", x)
        return self._run(x, {"x": x, **self._weights}, residual, threads)


class FloatLinear(_Projection):
    """The same layer in float32. `weight` is [K, N], and is packed once."""

    def __init__(self, weight: Floats, bias: Floats | None = None, *, activation: Activation | None = None) -> None:
        weight = matrix("weight", weight, np.float32)
        super().__init__("FloatLinear", weight.shape, bias, activation)
        self._weights = packing.pack_float([weight])

    def __call__(self, x: Floats, residual: Floats | None = None, *, threads: int = 1) -> Floats:
        x = floats("x", x)
        return self._run(x, {"x": x, **self._weights}, residual, threads)


class Conv:
    """A 1-D or 2-D convolution in integers, on images whose channels are last: [batch, (height,) width, channels].

    `weight` is ONNX's [outputs, channels / groups, (height,) width], as int8 or uint8 with one scale and zero point or
    one for each output. The other arguments are those of ONNX's Conv. With `output_scale` the result is uint8.
    """

    def __init__(
        self,
        weight: Codes,
        scale: ArrayLike,
        bias: Floats | None = None,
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
        weight = checked("weight", weight, *CODES)
        if weight.ndim not in {3, 4} or weight.size == 0:
            raise ValueError(f"weight must have shape [outputs, channels, (height,) width], not {list(weight.shape)}")
        columns, ones = len(weight), (1,) * (weight.ndim - 2)
        window = Window(
            weight.shape[2:],
            integers("strides", strides, ones),
            integers("dilations", dilations, ones),
            integers("pads", pads, (0, 0) * len(ones)),
            auto_pad,
        )
        if fault := window.fault():
            raise ValueError(fault)
        if integer("groups", groups) < 1 or columns % groups:
            raise ValueError(f"groups must divide the weight's {columns} outputs, and {groups} does not")
        convolution = Convolution(window, weight.shape[1] * groups, columns, groups)
        codes = np.moveaxis(weight, (0, 1), (-1, -2)).reshape(-1, columns)
        given = None if bias is None else per_column("bias", floats("bias", bias), columns)
        self._weights = convolution.pack(_int8_matrix(codes, scale, zero_point), given)
        store = STORE
        if output_scale is not None:
            if not 0 < output_scale < math.inf:
                raise ValueError(f"output_scale must be positive and finite, not {output_scale}")
            store = Step(
                "quantize",
                (output_scale, int(codes_like("output_zero_point", output_zero_point, np.dtype(np.uint8))), 0, 255),
            )
        steps = _steps(activation)
        if activation == "relu" and store.constants:  # On a grid, ReLU is a clamp at the zero point.
            steps, store = [], Step("quantize", (*store.constants[:2], store.constants[1], 255))
        self._operator = Operator(convolution.op_type, **convolution.attributes(), **encode([*steps, store]))
        self._operator.keep_weight(self._weights)

    def __call__(
        self,
        x: Floats | Codes,
        x_scale: ArrayLike | None = None,
        x_zero_point: ArrayLike | None = None,
        *,
        threads: int = 1,
    ) -> Floats | NDArray[np.uint8]:
        """Codes come with their scale. Floats have none, and each sample is quantized on a grid of its own."""
        if x_scale is None and x_zero_point is not None:
            raise ValueError("x_zero_point needs an x_scale")
        if x_scale is None:
            return self._operator(threads, x=floats("x", x), **self._weights)
        x = checked("x", x, *CODES)
        scale, zero = scales("x_scale", x_scale), codes_like("x_zero_point", x_zero_point, x.dtype)
        return self._operator(threads, x=x, x_scale=scale, x_zero=zero, **self._weights)


def matmul(a: Floats, b: Floats, *, threads: int = 1) -> Floats:
    """a @ b in float32, for arrays of two axes or more."""
    return Operator("MatMul", steps="store")(threads, a=floats("a", a), b=floats("b", b))


def _norm(
    x: Floats, residual: Floats | None, gain: Floats | None, bias: Floats | None, threads: int, **attributes: object
) -> Floats:
    given = {"x": x, "residual": residual, "gain": gain, "bias": bias}
    inputs = {name: floats(name, array) for name, array in given.items() if array is not None}
    return Operator("Norm", gives_floats=True, **attributes)(threads, **inputs)


def layer_norm(
    x: Floats,
    gain: Floats | None = None,
    bias: Floats | None = None,
    *,
    epsilon: float = 1e-5,
    residual: Floats | None = None,
    threads: int = 1,
) -> Floats:
    """LayerNorm of x + residual over the last axis."""
    return _norm(x, residual, gain, bias, threads, centered=True, inner_epsilon=float(epsilon))


def rms_norm(
    x: Floats, gain: Floats | None = None, *, epsilon: float = 1e-5, residual: Floats | None = None, threads: int = 1
) -> Floats:
    """RMSNorm of x + residual over the last axis."""
    return _norm(x, residual, gain, None, threads, inner_epsilon=float(epsilon))


def group_norm(
    x: Floats,
    groups: int,
    gain: Floats,
    bias: Floats,
    *,
    epsilon: float = 1e-5,
    activation: Activation | None = None,
    threads: int = 1,
) -> Floats:
    """GroupNorm of [batch, channels, ...]. With a group for each channel it is InstanceNorm."""
    operator = Operator(
        "GroupNorm", groups=integer("groups", groups), epsilon=float(epsilon), **encode([*_steps(activation), STORE])
    )
    return operator(threads, x=floats("x", x), gain=floats("gain", gain), bias=floats("bias", bias))


def attention(
    q: Floats,
    k: Floats,
    v: Floats,
    mask: Floats | NDArray[np.bool] | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    threads: int = 1,
) -> Floats:
    """Scaled dot-product attention on [batch, heads, tokens, depth]. k and v may have fewer heads than q.

    A float mask is added to the scores, and a boolean one keeps those where it is true. With `causal`, the last query
    sees every key and each earlier one a key less. A row that sees no key gives zeros.
    """
    q, k, v = floats("q", q), floats("k", k), floats("v", v)
    mask = None if mask is None else checked("mask", mask, np.float32, np.bool)
    whole = q.ndim == k.ndim == 4 and q.size > 0 and k.size > 0
    operator = Operator(
        "Attention",
        **dict.fromkeys(["q_axes", "k_axes", "v_axes"], (0, 1, 2, 3)),
        group=max(1, q.shape[1] // k.shape[1]) if whole else 1,
        scale=float(scale) if scale is not None else 1 / math.sqrt(q.shape[-1]) if whole else 1.0,
        causal=2 * causal,
        zeroes_masked_rows=True,
    )
    role = "mask" if mask is not None and mask.dtype == np.bool else "bias"
    return operator(threads, q=q, k=k, v=v, **{role: mask})
