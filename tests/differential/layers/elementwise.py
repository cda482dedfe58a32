"""Activations, arithmetic, and nodes that change nothing."""

import numpy as np
from onnx import TensorProto, helper

from differential.builder import ints
from support.graphs import MS


def near(g, value):
    """A pattern's constant or, rarely, one that makes it another function, or gives it more axes."""
    return np.full(g.rarely((1,), (1,) * 5, otherwise=()) if g.chance(0.3) else (), value * (1.2 if g.odd(0.04) else 1))


def product_of(g, *factors):
    first, *rest = g.shuffled(*factors)
    for factor in rest:
        first = g.expose(g.Mul(*g.shuffled(first, factor)), 0.01)
    return first


def clip(g, x, low, high):
    return g.Clip(x, low, high) if g.opset >= 11 else g.Clip(x, min=low or None, max=high or None)


def spelled_activation(g, x):
    match g.pick("silu", "quick gelu", "gelu", "tanh gelu", "hard swish", "mish", "gate"):
        case "mish":
            return g.Mish(x) if g.opset >= 18 and g.chance(0.5) else product_of(g, x, g.Tanh(g.Softplus(x)))
        case "silu":
            return product_of(g, x, g.expose(g.Sigmoid(x)))
        case "quick gelu":
            return product_of(g, x, g.Sigmoid(product_of(g, x, near(g, 1.702))))
        case "gelu":
            inner = g.Div(x, near(g, 2**0.5)) if g.chance(0.5) else g.Mul(x, near(g, 0.5**0.5))
            return product_of(g, x, g.Add(*g.shuffled(g.Erf(inner), near(g, 1.0))), near(g, 0.5))
        case "tanh gelu":
            cube = g.Pow(x, 3.0) if g.chance(0.5) else product_of(g, x, x, x)
            inner = g.Mul(g.Add(x, g.Mul(cube, near(g, 0.044715))), near(g, (2 / np.pi) ** 0.5))
            return product_of(g, x, g.Add(g.Tanh(inner), near(g, 1.0)), near(g, 0.5))
        case "hard swish":
            return g.Div(product_of(g, x, clip(g, g.Add(x, near(g, 3.0)), 0.0, 6.0)), near(g, 6.0))
    return product_of(g, x, g.HardSigmoid(x, alpha=g.pick(1 / 6, 0.2), beta=g.rarely(0.4)))


def activation(g, x):
    match g.pick("Relu", "Relu", "plain", "plain", "spelled", "spelled", "Clip", "alpha", "contrib", "new"):
        case "plain":
            return g.node(g.pick("Sigmoid", "Tanh", "HardSigmoid", "Abs", "Neg", "Softplus", "Erf", "Sin"), x)
        case "spelled":
            return spelled_activation(g, x)
        case "Clip":
            return clip(g, x, *g.pick((0.0, 6.0), (-1.0, 0.5), ("", 1.0), (0.2, ""), (1.0, -1.0)))
        case "alpha":
            return g.node(g.pick("LeakyRelu", "LeakyRelu", "Elu"), x, alpha=g.pick(None, 0.1, -0.5, 2.0))
        case "contrib":
            kind = g.pick("Gelu", "FastGelu", "QuickGelu", "BiasGelu")
            biased = kind == "BiasGelu" or (kind == "FastGelu" and g.chance(0.5))
            alpha = g.pick(1.0, 1.702, -1.0) if kind == "QuickGelu" else None
            return g.node(kind, x, g.normal(*g.shape(x)[-1:]) if biased else "", alpha=alpha, domain=MS)
        case "new" if g.opset >= 24 and g.chance(0.5):
            return g.Swish(x, alpha=g.rarely(2.0))
        case "new" if g.opset >= 20:
            return g.Gelu(x, approximate=g.pick(None, "tanh"))
        case "new" if g.opset >= 14:
            return g.HardSwish(x)
    return g.Relu(x)


def unary(g, x):
    if not g.is_static():
        return activation(g, x)
    if g.chance(0.7):
        return g.maybe_rounded(activation(g, g.rounded(x)))
    kind, signed = g.pick("Sigmoid", "LeakyRelu"), g.chance(0.3)
    (codes, grid), result = g.codes(x, signed), g.grid(g.node(kind, x), signed)
    alpha = g.pick(None, 0.2) if kind == "LeakyRelu" else None
    return g.dequantized(g.node(f"QLinear{kind}", codes, *grid, *result, alpha=alpha, domain=MS), result)


def broadcast_shape(g, shape):
    """One that broadcasts with `shape`, and that rarely enlarges it."""
    if g.chance(0.08):
        return g.pick((1,) * (len(shape) + 1), (2,) + (1,) * len(shape), tuple(3 if n == 1 else 1 for n in shape))
    channels = (*shape[1:2], *[1] * (len(shape) - 2))
    some = tuple(g.pick(1, n) for n in shape)
    return g.pick((), (1,), shape[-1:], channels, (1, *channels)[-len(shape) :], some)


def with_constant(g, x):
    static = g.is_static()
    x, constant = g.rounded(x) if static else x, g.rng.uniform(0.5, 1.5, broadcast_shape(g, g.shape(x)))
    constant = g.name(g.parameter(constant * g.pick(1, 1, -1)))
    constant = g.rounded(constant) if static and g.chance(0.5) else constant
    kind = g.pick("Add", "Add", "Mul", "Mul", "Sub", "Div", "Min", "PRelu")
    y = g.node(kind, *((x, constant) if kind in ("Div", "PRelu") else g.shuffled(x, constant)))
    return g.maybe_rounded(y) if static else y


def binary(g, x):
    other, kind, rank = g.partner(x), g.pick("Add", "Add", "Mul", "Sub"), len(g.shape(x))
    if g.chance(0.25):
        other = g.with_axes("ReduceMean", other, g.pick([-1], [0], range(min(2, rank - 1), rank)))
    a, b = g.shuffled(x, other)
    if not g.is_static():
        return g.node(kind, a, b)
    if kind == "Sub" or g.chance(0.7):
        y = g.node(kind, g.rounded(a), g.maybe_rounded(b, 0.9))
        return g.maybe_rounded(g.Relu(y) if g.chance(0.3) else y)
    signed = g.chance(0.3)
    (a_codes, a_grid), (b_codes, b_grid) = g.codes(a, signed), g.codes(b, signed)
    result = g.grid(g.node(kind, a, b), signed)
    return g.dequantized(g.node(f"QLinear{kind}", a_codes, *a_grid, b_codes, *b_grid, *result, domain=MS), result)


def softmax(g, x):
    axis = g.pick(-1, -1, -1, None, 1, 0)
    if not g.is_static():
        return g.node(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=axis)
    if g.chance(0.7):
        return g.maybe_rounded(g.Softmax(g.rounded(x), axis=axis))
    (codes, grid), result = (
        g.codes(x, signed=False),
        (np.float32(g.pick(1 / 256, 1 / 256, 0.0039, 0.03)), np.uint8(g.pick(0, 0, 9))),
    )
    return g.dequantized(g.QLinearSoftmax(codes, *grid, *result, axis=axis, opset=g.pick(11, 13), domain=MS), result)


def other_operator(g, x):
    """One that Octavo leaves alone, but may move or read through."""
    other, rank = g.partner(x), len(g.shape(x))
    match g.pick("variadic", "Where", "CumSum", "TopK", "positive", "LpNormalization", "Einsum", "CastLike", "Trilu"):
        case "variadic":
            return g.node(g.pick("Sum", "Mean", "Max", "Min"), *g.shuffled(x, other, g.normal(*g.shape(x)[-1:])))
        case "Where":
            return g.Where(g.normal(*broadcast_shape(g, g.shape(x))) > 0, *g.shuffled(x, g.pick(other, 0.0, 0.5)))
        case "CumSum":
            return g.CumSum(x, np.int64(g.pick(-1, 1 % rank)))
        case "TopK":
            return g.TopK(x, ints(1), axis=g.pick(-1, 1 % rank), outputs=2)[0]
        case "positive":
            positive = g.Add(g.Abs(x), 0.5)
            return (
                g.Pow(positive, g.pick(0.5, 3.0))
                if g.chance(0.3)
                else g.node(g.pick("Log", "Sqrt", "Reciprocal"), positive)
            )
        case "LpNormalization":
            return g.LpNormalization(g.Add(g.Abs(x), 0.5), axis=g.pick(-1, 1 % rank))
        case "Einsum":
            return g.Einsum(x, g.normal(g.shape(x)[-1], 8) / 4, equation="...i,ij->...j")
        case "CastLike":
            return g.Add(x, g.CastLike(g.pick(np.int64(2), np.float16([0.3])), other))
    return g.Trilu(x, upper=g.pick(0, 1))


def times_scalar(g, x):
    """A value without axes goes through what a tensor would."""
    mean = g.ReduceMean(x, keepdims=0)
    y = activation(g, g.dequantized(*g.codes(mean)))
    y = g.dequantized(*g.codes(g.Add(y, np.full(g.pick((), (1,)), 0.5))))
    return g.Mul(x, g.expose(y, 0.7))


def idle(g, x):
    rank = len(g.shape(x))
    ones = g.pick((), (), (1,), (1,) * rank, g.shape(x)[-1:], (1,) * (rank + 1))
    match g.pick("times", "plus", "Identity", "Cast", "Dropout", "Reshape", "Expand", "Transpose", "Concat", "Slice"):
        case "times":
            return g.Div(x, np.ones(ones)) if g.chance(0.3) else g.Mul(*g.shuffled(x, np.ones(ones)))
        case "plus":
            return g.Sub(x, np.zeros(ones)) if g.chance(0.3) else g.Add(*g.shuffled(x, np.zeros(ones)))
        case "Cast":
            wider = g.Cast(x, to=TensorProto.DOUBLE) if g.chance(0.3) else x
            return g.Cast(wider, to=helper.np_dtype_to_tensor_dtype(np.dtype(g.dtype)))
        case "Dropout":
            return g.Dropout(x, outputs=2)[0] if g.chance(0.3) else g.Dropout(x)
        case "Reshape":
            return g.Reshape(x, g.Shape(x) if g.chance(0.5) else ints(*[0] * rank))
        case "Expand":
            return g.Expand(x, g.Shape(x) if g.chance(0.5) else ints(1))
        case "Transpose":
            order = g.rng.permutation(rank)
            return g.Transpose(g.Transpose(x, perm=order.tolist()), perm=np.argsort(order).tolist())
        case "Concat":
            return g.Concat(x, axis=0)
        case "Slice":
            return g.Slice(x, ints(0), ints(2**63 - 1), ints(g.pick(0, -1)))
    return g.Identity(x)


def untyped(g, x):
    """ONNX infers nothing for the result, or no shape."""
    match g.pick("ExpandDims", "Gelu", "sequence", "Optional", "Squeeze"):
        case "ExpandDims":
            return g.with_axes("Squeeze", g.ExpandDims(x, np.int32(0), domain=MS), [0])
        case "sequence":
            return g.SequenceAt(g.SequenceConstruct(x, g.Neg(x)), np.int64(g.pick(0, -1)))
        case "Optional":
            return g.OptionalGetElement(g.Optional(x))
        case "Squeeze":
            return g.Squeeze(x)
    return g.Gelu(x, domain=MS)
