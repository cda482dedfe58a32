"""`quantize_linear` and `dequantize_linear` as ordinary Q/DQ.

What Paddle calls the scale is the largest magnitude of the range, so ONNX's scale is that over qmax. Paddle ignores the
zero point. A *pair* is a quantize and the dequantize that reads it.
"""

import numpy as np

from octavo.format.packing import Array
from octavo.paddle.builder import Builder, Codes, UnsupportedError, Value
from octavo.paddle.program import Op

_ROUNDING_NOTE = "Paddle rounds halves away from zero in this model; Octavo rounds activations' halves to even."
_OBSERVER_NOTE = "Paddle's observer-only pairs are used as real quantization; strict mode ignores them, as Paddle does."


def _grid(build: Builder, op: Op) -> tuple[Array, int, dict[str, int]]:
    """ONNX's scale, the largest code, and the axis as an ONNX attribute."""
    bits = op.attributes.get("bit_length", 8)
    qmax = op.attributes.get("qmax", 2 ** (min(bits, 32) - 1) - 1)
    if bits > 8 or not 1 <= qmax <= 127:
        raise UnsupportedError("to a type other than integers of up to 8 bits")
    scale = build.setting(op, 1, "scale").astype(np.float32).reshape(-1) / np.float32(qmax)
    axis = op.attributes.get("quant_axis", 0)
    if axis < 0 or scale.size == 1:
        return scale[:1].reshape(()), qmax, {}
    if build.shape(op)[axis] not in {scale.size, -1}:
        raise ValueError(f"{scale.size} scales for {build.shape(op)[axis]} channels")
    return scale, qmax, {"axis": axis}


def _along(scale: Array, axis: dict[str, int], rank: int) -> Array:
    return scale.reshape([-1 if index == axis.get("axis") else 1 for index in range(rank)])


def _is_inside_layer(build: Builder, op: Op) -> bool:
    """Whether a pair lies between a product and its own bias or norm, which would otherwise fold into the product."""
    product = build.producers.get(op.inputs[0])
    if product is None or product.kind not in {"conv2d", "depthwise_conv2d", "matmul", "mul"}:
        return False
    readers = [reader for end in build.consumers[op.output] for reader in build.consumers[end.output]]
    return all(
        reader.kind == "batch_norm" or (reader.kind == "add" and _is_parameter(build, reader.inputs[1]))
        for reader in readers
    )


def _is_parameter(build: Builder, variable: str) -> bool:
    for _ in range(4):  # At most a reshape and a pair lie between a bias and its use.
        op = build.producers.get(variable)
        if op is None or op.kind not in {"reshape", "quantize_linear", "dequantize_linear"}:
            break
        variable = op.inputs[0]
    return isinstance(build.values.get(variable), np.ndarray)


def quantize(build: Builder, op: Op) -> Value:
    x = build.operand(op)
    observes = op.attributes.get("only_observer", False)
    if observes and (build.strict or isinstance(x, np.ndarray) or _is_inside_layer(build, op)):
        return x
    scale, qmax, axis = _grid(build, op)
    if observes:
        if not np.all(np.isfinite(scale) & (scale > 0)):  # It has observed nothing.
            return x
        build.notes.add(_OBSERVER_NOTE)
    away = op.attributes.get("round_type", 0) == 1
    qmin = -qmax if away else -qmax - 1
    if isinstance(x, np.ndarray):
        levels = x / _along(np.where(scale == 0, np.float32(1), scale), axis, x.ndim)
        rounded = np.trunc(levels + np.copysign(0.5, levels, dtype=np.float64)) if away else np.rint(levels)
        return np.asarray(np.clip(rounded, qmin, qmax), np.float32)
    if away:
        build.notes.add(_ROUNDING_NOTE)
    codes = build.node("QuantizeLinear", x, scale, np.zeros(scale.shape, np.int8), **axis)
    if qmin > -128:
        codes = build.node("Clip", codes, np.array(qmin, np.int8), np.array(qmax, np.int8))
    return Codes(codes)


def dequantize(build: Builder, op: Op) -> Value:
    x = build.operand(op)
    if op.attributes.get("only_observer", False) and not isinstance(x, Codes):
        return x
    scale, _, axis = _grid(build, op)
    if isinstance(x, Codes):
        codes: Value = x.name
    elif isinstance(x, np.ndarray) and np.array_equal(x, np.clip(np.rint(x), -128, 127)):
        codes = x.astype(np.int8)
    else:
        return build.node("Mul", x, _along(scale, axis, len(build.shape(op))))
    return build.node("DequantizeLinear", codes, scale, np.zeros(scale.shape, np.int8), **axis)
