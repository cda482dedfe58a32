"""ONNX's simple operators on NumPy arrays, for folding constants and for filling tables.

The movers only rearrange elements, so they also work on object arrays of symbolic sizes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import MICROSOFT, attribute, integers, kind

Evaluator = Callable[..., Any]


def python_slice(start: int, end: int, step: int, size: int) -> slice:
    """onnxruntime's Slice along one axis. Going backwards, it reads the largest int32 or int64 as "to the end"."""
    return slice(max(start, -size), None if step < 0 and end in {2**31 - 1, 2**63 - 1} else end, step)


def _slice(node: ir.Node, x: Array, *_: Array) -> Array:
    starts, ends = integers(node, "starts", 1) or [], integers(node, "ends", 2) or []
    axes, steps = integers(node, "axes", 3) or range(len(starts)), integers(node, "steps", 4) or [1] * len(starts)
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        index[axis] = python_slice(start, end, step, x.shape[axis])
    return x[tuple(index)]


def _reshape(node: ir.Node, x: Array, shape: Array) -> Array:
    copies = not attribute(node, "allowzero", 0)
    return x.reshape([x.shape[i] if size == 0 and copies else size for i, size in enumerate(shape.tolist())])


def _squeeze(node: ir.Node, x: Array, *_: Array) -> Array:
    axes = integers(node, "axes", 1)
    return x.squeeze(tuple(axes) if axes else None)


def _concat(node: ir.Node, *parts: Array) -> Any:
    return np.concatenate(parts, attribute(node, "axis"))


def _gather(node: ir.Node, x: Array, indices: Array) -> Any:
    return np.take(x, indices, attribute(node, "axis", 0))


def _transpose(node: ir.Node, x: Array) -> Array:
    return x.transpose(attribute(node, "perm"))


MOVERS: dict[str, Evaluator] = {
    "Concat": _concat,
    "Gather": _gather,
    "Identity": lambda node, x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": lambda node, x, *_: np.expand_dims(x, tuple(integers(node, "axes", 1) or ())),
}


def _along_axis(node: ir.Node, x: Array, parameter: Array) -> Array:
    """A scale or a zero point, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = attribute(node, "axis", 1) % x.ndim
    if block := attribute(node, "block_size", 0):
        return parameter.repeat(block, axis).take(range(x.shape[axis]), axis)
    if parameter.size == x.size:
        # onnxruntime's quantizer names axis 0 for a Gemm's bias of one row, and its fusion never looks.
        return parameter.reshape(x.shape)
    return parameter.reshape([x.shape[i] if i == axis else 1 for i in range(x.ndim)])


def _quantize(node: ir.Node, x: Array, scale: Array, zero: Array | None = None) -> Array:
    dtype = node.outputs[0].dtype
    assert dtype is not None
    offset = 0 if zero is None else _along_axis(node, x, zero.astype(np.float32))
    rounded = np.rint(x.astype(np.float32) / _along_axis(node, x, scale.astype(np.float32)))
    codes: Array = np.clip(np.nan_to_num(rounded + offset, nan=float(dtype.min)), dtype.min, dtype.max)
    return codes


def _dequantize(node: ir.Node, x: Array, scale: Array, zero: Array | None = None) -> Array:
    offset = 0 if zero is None else _along_axis(node, x, zero.astype(np.int32))
    values: Array = (x.astype(np.int32) - offset).astype(np.float32) * _along_axis(node, x, scale.astype(np.float32))
    return values


def _clip(node: ir.Node, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    low, high = attribute(node, "min", low), attribute(node, "max", high)
    x = x if low is None else np.maximum(x, np.reshape(low, ()))
    return x if high is None else np.minimum(x, np.reshape(high, ()))


def _divide(node: ir.Node, a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if (b == 0).any() or ((a == np.iinfo(a.dtype).min) & (b == -1)).any():
        raise ValueError("the quotient is undefined")
    return (a - np.fmod(a, b)) // b  # Towards zero.


def _cast(node: ir.Node, x: Array, *_: Array) -> Array:
    dtype = node.outputs[0].dtype
    if x.dtype.kind == "f" and dtype is not None and dtype.is_integer():
        whole = np.trunc(x.astype(np.float64))
        if not ((whole >= dtype.min) & (whole < dtype.max + 1)).all():
            raise ValueError("CPUs differ on a number that the type cannot hold")
    return x


def _power(node: ir.Node, a: Array, b: Array) -> Any:
    if a.dtype.kind != "f":
        raise ValueError("onnxruntime computes a power of integers in one of several ways")
    return np.power(a.astype(np.float64), b)


def _in_double(function: Callable[[ir.Node, Array], Any]) -> Evaluator:
    return lambda node, x: function(node, x.astype(np.float64))


_erf = np.vectorize(math.erf, otypes=[np.float64])


def _gelu(node: ir.Node, x: Array) -> Any:
    if node.domain != MICROSOFT and attribute(node, "approximate") == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _hard_sigmoid(node: ir.Node, x: Array) -> Any:
    return np.clip(np.float32(attribute(node, "alpha", 0.2)) * x + np.float32(attribute(node, "beta", 0.5)), 0, 1)


# Each element of the result depends only on the same element of the inputs.
ELEMENTWISE: dict[str, Evaluator] = {
    "Abs": lambda node, x: np.abs(x),
    "Add": lambda node, a, b: a + b,
    "Cast": _cast,
    "Clip": _clip,
    "DequantizeLinear": _dequantize,
    "Div": _divide,
    "Elu": _in_double(lambda node, x: np.where(x < 0, attribute(node, "alpha", 1.0) * np.expm1(x), x)),
    "Equal": lambda node, a, b: a == b,
    "Erf": _in_double(lambda node, x: _erf(x)),
    "Exp": _in_double(lambda node, x: np.exp(x)),
    "Gelu": _in_double(_gelu),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda node, x: x * np.clip(x * np.float32(1 / 6) + np.float32(0.5), 0, 1),
    "LeakyRelu": lambda node, x: np.where(x < 0, np.float32(attribute(node, "alpha", 0.01)) * x, x),
    "Log": _in_double(lambda node, x: np.log(x)),
    "Max": lambda node, *parts: functools.reduce(np.maximum, parts),
    "Min": lambda node, *parts: functools.reduce(np.minimum, parts),
    "Mish": _in_double(lambda node, x: x * np.tanh(np.logaddexp(0, x))),
    "Mul": lambda node, a, b: a * b,
    "Neg": lambda node, x: -x,
    "Not": lambda node, x: ~x,
    "Pow": _power,
    "QuantizeLinear": _quantize,
    "Reciprocal": lambda node, x: 1 / x,
    "Relu": lambda node, x: np.maximum(x, 0),
    "Sigmoid": _in_double(lambda node, x: 1 / (1 + np.exp(-x))),
    "Softplus": _in_double(lambda node, x: np.logaddexp(0, x)),
    "Sqrt": lambda node, x: np.sqrt(x),
    "Sub": lambda node, a, b: a - b,
    "Tanh": _in_double(lambda node, x: np.tanh(x)),
    "Where": lambda node, condition, a, b: np.where(condition, a, b),
}

# onnxruntime approximates these, so it may differ from them in the last bits.
APPROXIMATED = {"Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "Log", "Mish", "Sigmoid", "Softplus", "Tanh"}


def _fill(node: ir.Node, shape: Array) -> Array:
    value = attribute(node, "value")
    return np.full(shape.tolist(), 0 if value is None else value.numpy().item())


def _reduce_product(node: ir.Node, x: Array, *_: Array) -> Any:
    axes = integers(node, "axes", 1)
    if not axes and attribute(node, "noop_with_empty_axes", 0):
        return x
    if x.dtype.kind != "i" or np.abs(x, dtype=np.float64).clip(1).prod() >= 2**31:
        raise ValueError("the order of the factors matters, or the product may overflow")
    return x.prod(tuple(axes) if axes else None, keepdims=bool(attribute(node, "keepdims", 1)))


EVALUATORS: dict[str, Evaluator] = {
    **MOVERS,
    **ELEMENTWISE,
    "CastLike": _cast,
    "ConstantOfShape": _fill,
    "Expand": lambda node, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist()))),
    "ReduceProd": _reduce_product,
}


def evaluate(node: ir.Node, inputs: Sequence[Array | None]) -> Array | None:
    """The node's one output, or None for inputs that a run would refuse, or on which its result is not certain."""
    dtype = node.outputs[0].dtype
    assert dtype is not None
    symbolic = any(x is not None and x.dtype == object for x in inputs)
    try:
        with np.errstate(all="ignore"):
            return np.asarray(EVALUATORS[kind(node)](node, *inputs)).astype(
                object if symbolic else dtype.numpy(), copy=False
            )
    except (IndexError, ValueError):
        return None
