"""The table of operators, and the translations that take a few lines."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from octavo.paddle import quantization, spatial
from octavo.paddle.builder import Builder, UnsupportedError, Value
from octavo.paddle.messages import DTYPES
from octavo.paddle.program import Op

_MOST_FILLED = 2**24


def _unary(op_type: str, build: Builder, op: Op) -> Value:
    return build.node(op_type, build.operand(op))


def _binary(op_type: str, build: Builder, op: Op) -> Value:
    """With an `axis`, the operand of lower rank is aligned there, rather than at the end."""
    operands = [build.operand(op, 0), build.operand(op, 1)]
    if (axis := op.attributes.get("axis", -1)) != -1:
        ranks = [len(build.shape(op, index)) for index in range(2)]
        if (missing := max(ranks) - min(ranks) - axis) > 0 and axis >= 0:
            lower = ranks.index(min(ranks))
            operands[lower] = _expanded(build, operands[lower], list(range(-missing, 0)))
    return build.node(op_type, *operands)


def _expanded(build: Builder, x: Value, axes: list[int]) -> Value:
    if isinstance(x, np.ndarray):
        return np.expand_dims(x, axes)
    return build.node("Unsqueeze", x, np.array(axes, np.int64))


def _reshaped(build: Builder, x: Value, shape: list[int]) -> Value:
    """In both Paddle and ONNX, 0 keeps a size and -1 takes the rest."""
    if isinstance(x, np.ndarray):
        return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])
    return build.node("Reshape", x, np.array(shape, np.int64))


def _flatten(build: Builder, op: Op) -> Value:
    x, shape = build.operand(op), build.shape(op)
    start, stop = (op.attributes.get(name, 1) % len(shape) for name in ("start_axis", "stop_axis"))
    rest = shape[stop + 1 :]
    if start == 1 and not rest:
        return build.node("Flatten", x, axis=1)
    if -1 not in rest:
        return _reshaped(build, x, [0] * start + [-1] + rest)
    head = np.array([0] * start + [-1], np.int64)
    return build.node("Reshape", x, build.node("Concat", head, build.node("Shape", x, start=stop + 1), axis=0))


def _squeeze(build: Builder, op: Op) -> Value:
    """Paddle passes over the axes whose size is not 1."""
    shape, named = build.shape(op), build.integers(op, 1, "axes")
    axes = [axis for axis in named if shape[axis] in {1, -1}] if named else [i for i, n in enumerate(shape) if n == 1]
    return build.node("Squeeze", build.operand(op), np.array(axes, np.int64)) if axes else build.operand(op)


def _unsqueeze(build: Builder, op: Op) -> Value:
    x = build.operand(op)
    for axis in build.integers(op, 1, "axes"):  # Each counts the axes added before it.
        x = _expanded(build, x, [axis])
    return x


def _times(build: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else build.node("Mul", x, factor)


def _matmul(build: Builder, op: Op) -> Value:
    operands = []
    for index, flag in enumerate(("transpose_x", "transpose_y")):
        x = build.operand(op, index)
        if op.attributes.get(flag) and (rank := len(build.shape(op, index))) > 1:
            x = build.node("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
        operands.append(x)
    return _times(build, build.node("MatMul", *operands), op.attributes.get("alpha", 1))


def _mul(build: Builder, op: Op) -> Value:
    """The fully connected layer of early Paddle, which flattens its input."""
    if len(build.shape(op, 1)) != 2:
        raise UnsupportedError("whose weight is not a matrix")
    x, kept = build.operand(op), op.attributes.get("x_num_col_dims", 1)
    if len(build.shape(op)) > kept + 1:
        x = _reshaped(build, x, [0] * kept + [-1])
    return build.node("MatMul", x, build.operand(op, 1))


def _scale(build: Builder, op: Op) -> Value:
    factor, bias = build.number(op, 1, "scale"), op.attributes.get("bias", 0)
    x = _times(build, build.operand(op), factor)
    return build.node("Add", x, bias if op.attributes.get("bias_after_scale", True) else bias * factor) if bias else x


def _dropout(build: Builder, op: Op) -> Value:
    upscaled = op.attributes.get("mode") == "upscale_in_train"
    return _times(build, build.operand(op), 1 if upscaled else 1 - build.number(op, 2, "p"))


def _hardsigmoid(build: Builder, op: Op) -> Value:
    slope, offset = op.attributes.get("slope", 0.2), op.attributes.get("offset", 0.5)
    return build.node("HardSigmoid", build.operand(op), alpha=float(slope), beta=float(offset))


def _leaky_relu(build: Builder, op: Op) -> Value:
    slope = op.attributes.get("negative_slope", op.attributes.get("alpha", 0.02))
    return build.node("LeakyRelu", build.operand(op), alpha=float(slope))


def _swish(build: Builder, op: Op) -> Value:
    return build.node("Mul", build.operand(op), build.node("Sigmoid", build.operand(op)))


def _full(build: Builder, op: Op) -> Value:
    shape, dtype = build.integers(op, 0, "shape"), op.attributes["dtype"]
    if math.prod(shape) > _MOST_FILLED:
        raise UnsupportedError(f"of more than {_MOST_FILLED} elements")
    value = float(op.attributes.get("str_value") or build.number(op, 1, "value"))
    return np.broadcast_to(np.full((), value, DTYPES.get(dtype, dtype)), shape)


OPERATORS: dict[str, Callable[[Builder, Op], Value]] = {
    "add": partial(_binary, "Add"),
    "assign": Builder.operand,
    "batch_norm": spatial.batch_norm,
    "clip": lambda build, op: build.node(
        "Clip", build.operand(op), build.number(op, 1, "min"), build.number(op, 2, "max")
    ),
    "conv2d": spatial.convolution,
    "depthwise_conv2d": spatial.convolution,
    "dequantize_linear": quantization.dequantize,
    "divide": partial(_binary, "Div"),
    "dropout": _dropout,
    "flatten": _flatten,
    "flatten2": lambda build, op: build.node("Flatten", build.operand(op), axis=op.attributes.get("axis", 1)),
    "full": _full,
    "full_int_array": lambda _, op: np.array(op.attributes["value"], np.int64),
    "hardsigmoid": _hardsigmoid,
    "hardswish": partial(_unary, "HardSwish"),
    "leaky_relu": _leaky_relu,
    "matmul": _matmul,
    "mul": _mul,
    "multiply": partial(_binary, "Mul"),
    "pool2d": spatial.pool,
    "quantize_linear": quantization.quantize,
    "relu": partial(_unary, "Relu"),
    "relu6": lambda build, op: build.node("Clip", build.operand(op), 0, 6),
    "reshape": lambda build, op: _reshaped(build, build.operand(op), build.integers(op, 1, "shape")),
    "scale": _scale,
    "sigmoid": partial(_unary, "Sigmoid"),
    "silu": _swish,
    "softmax": lambda build, op: build.node("Softmax", build.operand(op), axis=op.attributes.get("axis", -1)),
    "squeeze": _squeeze,
    "subtract": partial(_binary, "Sub"),
    "swish": _swish,
    "tanh": partial(_unary, "Tanh"),
    "transpose": lambda build, op: build.node(
        "Transpose", build.operand(op), perm=build.integers(op, 1, "perm", "axis")
    ),
    "unsqueeze": _unsqueeze,
}
