"""Recurrent layers in each form that Octavo reads."""

import numpy as np
from numpy import float32 as f32

from support.graphs import MS, SEVEN_BITS

GATES = {"LSTM": 4, "GRU": 3}


def layer(g, x, width, units, kind="LSTM", form="dequantized", after=(), direction="bidirectional", **attributes):
    """All its outputs. `after` has the inputs that follow the bias."""
    ways, columns = 1 + (direction == "bidirectional"), GATES[kind] * units
    bias = g.normal(ways, 2 * columns) / 2
    attributes |= {"hidden_size": units, "direction": direction, "outputs": GATES[kind] - 1}
    if not form.startswith("dynamic"):
        weights = (weight(g, form, ways, columns, depth) for depth in (width, units))
        return g.node(kind, x, *weights, bias, *after, **attributes)
    codes, grids = [], []
    for depth in width, units:
        shape, is_unsigned = (ways, columns) if "channel" in form else (ways,), "unsigned" in form
        zero = np.full(shape, 120, np.uint8) if is_unsigned else np.zeros(shape, np.int8)
        levels = g.rng.integers(-SEVEN_BITS, SEVEN_BITS + 1, (ways, depth, columns))
        codes.append((levels + zero.flat[0]).astype(zero.dtype))
        grids += [(g.rng.uniform(1, 2.5, shape) / SEVEN_BITS / depth**0.5).astype(f32), zero]
    return g.DynamicQuantizeLSTM(x, *codes, bias, *(*after, *[""] * 4)[:4], *grids, **attributes, domain=MS)


def weight(g, form, ways, columns, depth):
    if form == "float":
        return g.normal(ways, columns, depth) / f32(depth**0.5)
    codes = g.rng.integers(-128, 128, (ways, columns, depth), np.int8)
    scale = (g.rng.uniform(1, 2.5, (ways, columns, 1)) / 127 / depth**0.5).astype(f32)
    if form == "cast":
        return g.Mul(g.Cast(codes, to=1), scale)
    if form == "unsigned":
        return g.dq(codes.view(np.uint8) ^ 128, scale[:, 0, 0], np.uint8([120, 131][:ways]), axis=0)
    return g.dq(codes, scale[0, :, 0], axis=1)


def joined(g, y):
    """As exporters do: [frames, batch, directions * units]."""
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), np.array([0, 0, -1]))
