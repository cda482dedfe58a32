"""Quantized weights, in each form that a tool writes."""

import numpy as np
from onnx import helper

from differential.builder import INT4, UINT4
from support.graphs import SEVEN_BITS, Weight


def depth_of(shape, axis):
    return max(np.prod(shape) // max(shape[axis], 1), 1)


def float_weight(g, shape, axis):
    return g.reuse(
        ("float", shape, g.dtype), lambda: g.name(g.parameter(g.normal(*shape) / depth_of(shape, axis) ** 0.5))
    )


def draw(g, shape, axis, per_channel, signed, top, bits=8):
    """`axis` counts the output channels."""
    count = (shape[axis],) if per_channel else ()
    scale = (g.spread(shape[axis]) if per_channel else 1) * (3 / depth_of(shape, axis)) ** 0.5 / top
    middle = 0 if signed else 1 << (bits - 1)
    zero = middle + g.rng.integers(-2, 3, count) * g.chance(0.15 if signed else 0.7)
    values = (middle + g.rng.integers(-top - 1, top + 1, shape)).astype(np.int8 if signed else np.uint8)
    dtype = values.dtype if bits == 8 else INT4 if signed else UINT4
    return Weight(values.astype(dtype), np.asarray(scale, g.dtype), np.asarray(zero).astype(values.dtype).astype(dtype))


def integer_weight(g, shape, axis, signed=None, per_channel=None):
    """For onnxruntime's integer operators, which would saturate on a signed weight of 8 bits."""

    def make():
        is_signed = g.chance(0.5) if signed is None else signed
        each = g.chance(0.5) if per_channel is None else per_channel
        w = draw(g, shape, axis, each, is_signed, SEVEN_BITS if is_signed else 127)
        if each and len(shape) > 2:  # The convolutions take one zero point.
            w = w._replace(zero=np.full_like(w.zero, w.zero[0]))
        return w._replace(values=g.name(g.parameter(w.values)))

    return g.reuse(("integer", shape, axis, signed, per_channel, g.dtype), make)


def dequantized_weight(g, shape, axis):
    def make():
        signed, bits = g.chance(0.6), 4 if g.opset >= 21 and g.chance(0.15) else 8
        along = int(g.rng.integers(len(shape))) if g.odd(0.04) else axis
        per_channel = g.opset >= 13 and g.chance(0.6)
        w = draw(g, shape, along, per_channel, signed, 7 if bits == 4 else g.signed_top if signed else 127, bits)
        if per_channel and g.odd(0.04):
            w.scale[:1] *= g.pick(0, -1)
        attributes = {"axis": g.pick(along, along - len(shape))} if per_channel else {}
        attributes["domain"] = g.quantizer_domain()
        spelling = g.pick("plain", "plain", "plain", "from float", "transposed", "shared codes") if bits == 8 else ""
        if spelling == "from float":
            return g.qdq(g.normal(*shape) / depth_of(shape, along) ** 0.5, w.scale, w.zero, **attributes)
        if spelling == "transposed":
            attributes |= {"axis": len(shape) - 1 - along} if per_channel else {}
            return g.Transpose(g.dq(w.values.T, w.scale, w.zero, **attributes))
        if spelling == "shared codes":
            codes = g.reuse(("weight codes", shape, signed), lambda: g.name(w.values), 1)
            return g.dq(codes, w.scale, w.zero, **attributes)
        zero = "" if not w.zero.astype(int).any() and g.chance(0.4) else w.zero
        return g.expose(g.dq(g.parameter(w.values), g.parameter(w.scale), zero, **attributes), 0.01)

    return g.reuse(("dequantized", shape, axis, g.dtype), make)


def cast_weight(g, shape, axis):
    w = draw(g, shape, axis, g.chance(0.6), g.chance(0.5), 127)
    along = [-1 if i == axis else 1 for i in range(len(shape))] if w.scale.ndim else []
    y = g.Cast(w.values, to=helper.np_dtype_to_tensor_dtype(np.dtype(g.dtype)))
    y = g.Sub(y, w.zero.reshape(along).astype(float)) if w.zero.any() else y
    return g.Mul(*g.shuffled(y, w.scale.reshape(along)))


def blocked_weight(g, shape, axis):
    """A matrix with a scale for each block along the summed axis."""
    size, signed, bits = g.pick(4, 24) if g.odd() else g.pick(16, 32, 64), g.chance(0.5), g.pick(4, 4, 8)
    w = draw(g, shape, axis, False, signed, 7 if bits == 4 else 127, bits)
    blocks = [n if i == axis else -(-n // size) for i, n in enumerate(shape)]
    scale = g.rng.uniform(0.5, 1.5, blocks) * float(w.scale)
    zero = (int(w.zero) + g.rng.integers(-2, 3, blocks)).astype(np.int8).astype(w.zero.dtype)
    return g.dq(w.values, scale, "" if signed and g.chance(0.5) else zero, axis=1 - axis, block_size=size)


def weight_only(g, shape, axis):
    blocked = [blocked_weight] * 2 * (g.opset >= 21 and len(shape) == 2)
    return g.pick(dequantized_weight, dequantized_weight, cast_weight, *blocked)(g, shape, axis)


def pack_bits(codes, bits):
    """Along the last axis, the first code in the lowest bits."""
    each = 8 // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)])
    return (padded.reshape(*codes.shape[:-1], -1, each) << bits * np.arange(each)).sum(-1).astype(np.uint8)


def bias(g, count):
    return g.parameter(g.normal(count) / 2)
