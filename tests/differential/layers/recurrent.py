"""LSTM and GRU in every dialect, and products with a stack of matrices."""

import numpy as np

from differential.builder import ints, require
from differential.layers import products, weights
from support.graphs import MS, SEVEN_BITS


def _weights(g, shapes, dialect):
    if dialect == "float":
        return [g.parameter(g.normal(*shape) / shape[2] ** 0.5) for shape in shapes]
    axis = g.pick(0, 2) if g.odd() else 1
    made = [weights.weight_only(g, shape, axis) for shape in shapes]
    return [g.normal(*shapes[0]) / shapes[0][2] ** 0.5, made[1]] if g.chance(0.1) else made


def _dynamic_weights(g, shapes):
    signed, each, codes, grids = g.chance(0.6), g.chance(0.4), [], []
    for ways, columns, depth in shapes:
        zero = np.full(
            (ways, columns) if each else ways, 0 if signed else g.pick(128, 119), np.int8 if signed else np.uint8
        )
        levels = g.rng.integers(-SEVEN_BITS, SEVEN_BITS + 1, (ways, depth, columns))
        codes.append(g.parameter((levels + zero.flat[0]).astype(zero.dtype)))
        grids += [g.rng.uniform(1, 2.5, zero.shape) / SEVEN_BITS / depth**0.5, zero]
    return codes, grids


def _for_each_sequence(g, x, values, axis):
    """`values` repeated along `axis`, as often as x has sequences."""
    batch = g.Gather(g.Shape(x), ints(1))
    return g.Expand(values, g.Concat(*(batch if i == axis else ints(1) for i in range(values.ndim)), axis=0))


def _lengths(g, x):
    """The first sequence is whole, and the others are shorter."""
    frames, batch = (g.Gather(g.Shape(x), np.array(axis)) for axis in range(2))
    require(g.opset >= 11)
    return g.Cast(g.Div(frames, g.Add(g.Range(np.array(0), batch, np.array(1)), np.array(1))), to=6)


def _unhandled(g, kind, ways):
    other = ["HardSigmoid", "Tanh", "Relu"][: 3 if kind == "LSTM" else 2] * ways
    return g.pick({"clip": 0.7}, {"activations": other}, {"input_forget": 1} if kind == "LSTM" else {})


def recurrent(g, x):
    require(len(g.shape(x)) == 3)
    # With no frames at all, onnxruntime's GRU crashes, and its LSTM gives a last state that it never wrote.
    x = g.Pad(x, ints(1, 0, 0, 0, 0, 0)) if g.opset >= 11 else g.Pad(x, pads=[1, 0, 0, 0, 0, 0])
    dialect, units = g.pick("float", "dequantized", "dequantized", "dequantized", "dynamic"), g.pick(1, 4, 16, 20, 64)
    kind, direction = (
        "LSTM" if dialect == "dynamic" else g.pick("LSTM", "GRU"),
        g.pick("forward", "reverse", "bidirectional"),
    )
    ways, gates = 1 + (direction == "bidirectional"), 4 if kind == "LSTM" else 3
    shapes = [(ways, gates * units, depth) for depth in (g.shape(x)[-1], units)]
    attributes = {"hidden_size": units, "direction": direction, "outputs": gates - 1}
    attributes |= {"linear_before_reset": g.pick(None, 0, 1, 1)} if kind == "GRU" else {}
    attributes |= _unhandled(g, kind, ways) if g.odd() else {}
    rest = [g.pick("", g.parameter(g.normal(ways, 2 * gates * units) / 2)), _lengths(g, x) if g.chance(0.3) else ""]
    rest += [
        _for_each_sequence(g, x, g.normal(ways, 1, units) / 2, 1) if g.chance(0.4) else "" for _ in range(gates - 2)
    ]
    rest += [g.normal(ways, 3 * units) / 2 if g.odd(0.04) else ""] * (kind == "LSTM")
    if dialect == "dynamic":
        codes, grids = _dynamic_weights(g, shapes)
        y, *states = g.DynamicQuantizeLSTM(x, *codes, *rest, *grids, **attributes, domain=MS)
    else:
        y, *states = g.node(kind, g.maybe_rounded(x, 0.15), *_weights(g, shapes, dialect), *rest, **attributes)
        g.mark(y, promised=False, rounded=dialect != "float")
    for value in (y, *states):
        g.expose(value, 0.15)
    if g.chance(0.2):
        return g.pick(*states)
    if ways == 1 and g.chance(0.5):
        return g.with_axes("Squeeze", y, [1])
    return g.Reshape(g.Transpose(y, perm=g.pick([0, 2, 1, 3], [2, 0, 1, 3], [0, 2, 3, 1])), ints(0, 0, ways * units))


def stacked_product(g, x):
    *leading, _, depth = g.shape(x) if len(g.shape(x)) > 1 else require(False)
    stack = g.pick([g.pick(2, 3)] + [1] * len(leading), leading[-1:], leading)
    shape, dialect = (*stack, depth, g.pick(*products.WIDTHS)), g.pick("qdq", "dynamic", "weight-only")
    require(stack)
    if dialect == "dynamic":
        w, (codes, scale, zero) = weights.integer_weight(g, shape, len(shape) - 1), products.dynamic_codes(g, x)
        return products.scaled_sums(g, g.MatMulInteger(codes, w.values, zero, w.zero.flat[0]), scale, w.scale)
    weight = weights.weight_only(g, shape, g.pick(0, len(shape) - 1, len(shape) - 1))
    y = g.mark(g.MatMul(g.rounded(x) if dialect == "qdq" else x, weight), promised=False, rounded=True)
    return g.maybe_rounded(g.Add(y, weights.bias(g, shape[-1])), 0.3)
