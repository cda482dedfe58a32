"""Convolution, pooling and batch normalization."""

from collections.abc import Callable
from typing import Any

import numpy as np

from octavo.paddle.builder import Builder, UnsupportedError, Value
from octavo.paddle.program import Op

_MOST_POOLED_SIZE = 4096  # Uneven adaptive pooling takes a table of input size by output size.


def _channels_first(build: Builder, op: Op, apply: Callable[[Value, list[int]], Value]) -> Value:
    """Calls `apply` with the input in ONNX's layout, and its spatial sizes."""
    x, shape = build.operand(op), build.shape(op)
    if op.attributes.get("data_format") != "NHWC" or len(shape) < 3:
        return apply(x, shape[2:])
    last = len(shape) - 1
    result = apply(build.node("Transpose", x, perm=[0, last, *range(1, last)]), shape[1:-1])
    return build.node("Transpose", result, perm=[0, *range(2, last + 1), 1])


def _window(op: Op, sizes: list[int], kernel: list[int]) -> dict[str, Any]:
    strides, algorithm = op.attributes["strides"], op.attributes.get("padding_algorithm")
    window = {"kernel_shape": kernel, "strides": strides}
    if min(*strides, *kernel) < 1:
        raise ValueError("a stride or a kernel size is not positive")
    if algorithm == "VALID":
        return window | {"pads": [0] * 4}
    if algorithm != "SAME":
        pads = op.attributes["paddings"]  # Either one for each axis, or top, bottom, left, right.
        return window | {"pads": pads * 2 if len(pads) == 2 else pads[::2] + pads[1::2]}
    if min(sizes) < 0:
        return window | {"auto_pad": "SAME_UPPER"}
    totals = [max(k - (size % stride or stride), 0) for size, k, stride in zip(sizes, kernel, strides, strict=True)]
    return window | {"pads": [total // 2 for total in totals] + [total - total // 2 for total in totals]}


def convolution(build: Builder, op: Op) -> Value:
    same = op.attributes.get("padding_algorithm") == "SAME"  # Paddle then ignores the dilations.
    dilations = [1, 1] if same else op.attributes.get("dilations", [1, 1])
    constants = [build.values[name] for name in op.inputs[1:] if name]

    def apply(x: Value, sizes: list[int]) -> Value:
        window = _window(op, sizes, build.shape(op, 1)[2:])
        return build.node("Conv", x, *constants, dilations=dilations, group=op.attributes.get("groups", 1), **window)

    return _channels_first(build, op, apply)


def batch_norm(build: Builder, op: Op) -> Value:
    mean, variance = build.operand(op, 1), build.operand(op, 2)
    scale, bias = (
        build.operand(op, index) if op.inputs[index] else np.full(build.setting(op, 1, "mean").shape, fill, np.float32)
        for index, fill in ((3, 1), (4, 0))
    )
    epsilon = float(op.attributes.get("epsilon", 1e-5))
    return _channels_first(
        build, op, lambda x, _: build.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=epsilon)
    )


def pool(build: Builder, op: Op) -> Value:
    kernel = build.integers(op, 1, "ksize")
    kind = {"max": "MaxPool", "avg": "AveragePool"}[op.attributes["pooling_type"]]

    def apply(x: Value, sizes: list[int]) -> Value:
        if op.attributes.get("global_pooling") or (op.attributes.get("adaptive") and kernel == [1, 1]):
            return build.node(f"Global{kind}", x)
        if op.attributes.get("adaptive"):
            return _adaptive_pool(build, kind, x, sizes, kernel)
        window = _window(op, sizes, kernel)
        window["ceil_mode"] = int(op.attributes.get("ceil_mode", False))
        if kind == "MaxPool" or op.attributes.get("exclusive", True):
            return build.node(kind, x, **window)
        if window["ceil_mode"] and "pads" in window:
            # Paddle counts the padding but not what overhangs it. At this opset, onnxruntime would count both.
            top, left, bottom, right = window.pop("pads")
            padded = build.node("Pad", x, np.array([0, 0, top, left, 0, 0, bottom, right], np.int64))
            return build.node(kind, padded, **window)
        return build.node(kind, x, count_include_pad=1, **window)

    return _channels_first(build, op, apply)


def _adaptive_pool(build: Builder, kind: str, x: Value, sizes: list[int], counts: list[int]) -> Value:
    if min(sizes) < 0:
        raise UnsupportedError("that adapts an input of unknown size to more than 1x1")
    if not any(size % count for size, count in zip(sizes, counts, strict=True)):
        kernel = [size // count for size, count in zip(sizes, counts, strict=True)]
        return build.node(kind, x, kernel_shape=kernel, strides=kernel)
    if kind == "MaxPool" or max(*sizes, *counts) > _MOST_POOLED_SIZE:
        raise UnsupportedError(f"that adapts {sizes} to {counts} in uneven windows")
    averages = []
    for size, count in zip(sizes, counts, strict=True):
        window, position = np.ogrid[:count, :size]
        inside = (position >= window * size // count) & (position * count < (window + 1) * size)
        averages.append((inside / inside.sum(axis=1, keepdims=True)).astype(np.float32))
    return build.node("MatMul", averages[0], build.node("MatMul", x, averages[1].T))
