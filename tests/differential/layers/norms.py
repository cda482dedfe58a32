"""Norms, as single nodes and spelled out."""

from differential.builder import ints, require
from differential.layers.elementwise import near
from differential.layers.sizes import view
from support.graphs import MS


def gain(g, *shape):
    return g.parameter(g.rng.uniform(0.5, 1.5, shape))


def spelled_norm(g, x):
    width, axes = g.shape(x)[-1], [g.rarely(0, -2, len(g.shape(x)) - 1, otherwise=-1)]
    centred = g.expose(g.Sub(x, g.expose(g.with_axes("ReduceMean", x, axes)))) if g.chance(0.6) else x
    square = g.Pow(centred, 2.0) if g.chance(0.6) else g.Mul(centred, centred)
    variance = g.with_axes("ReduceMean", square, [g.rarely(0, otherwise=axes[0])])
    if g.chance(0.15):
        variance = g.Div(g.Mul(variance, near(g, float(width))), float(max(width - 1, 1)))
    epsilon = near(g, g.pick(1e-5, 1e-2, 0.5))
    root = g.Sqrt(g.Add(*g.shuffled(variance, epsilon))) if g.chance(0.8) else g.Add(g.Sqrt(variance), epsilon)
    match g.pick("Div", "Div", "Reciprocal", "one over"):
        case "Div":
            y = g.Div(centred, g.expose(root))
        case kind:
            y = g.Mul(*g.shuffled(centred, g.Reciprocal(root) if kind == "Reciprocal" else g.Div(near(g, 1.0), root)))
    y = g.Mul(*g.shuffled(g.expose(y), gain(g, g.rarely(1, otherwise=width)))) if g.chance(0.8) else y
    return g.Add(y, g.normal(width)) if g.chance(0.5) else y


def norm(g, x):
    shape, epsilon = g.shape(x), g.pick(None, 1e-2, 0.5)
    require(shape[-1] > 2)
    kind = g.pick("spelled", "spelled", "LayerNormalization", "LayerNormalization", "RMS", "skip")
    if kind == "skip":
        simple, other = g.chance(0.5), g.partner(x)
        other = g.Slice(other, ints(0), ints(1), ints(0)) if g.chance(0.1) else other
        terms = [g.pick("", g.normal(shape[-1])) for _ in range(1 if simple else 2)]
        kind = "SkipSimplifiedLayerNormalization" if simple else "SkipLayerNormalization"
        y, *rest = g.node(kind, x, other, gain(g, shape[-1]), *terms, epsilon=epsilon, outputs=4, domain=MS)
        node = g.nodes[-1]
        if g.chance(0.5):
            del node.output[1:]
            return y
        node.output[1] = node.output[2] = ""
        return g.Add(y, rest[-1])
    x = g.expose(g.Add(x, g.partner(x)), 0.3) if g.chance(0.3) else x
    if kind == "spelled":
        return spelled_norm(g, x)
    axis = g.rarely(-2, 1, len(shape) - 1, otherwise=-1)
    require(-len(shape) <= axis < len(shape))
    scale = gain(g, *g.rarely((1,), shape[-1:], (1, *shape[axis:]), otherwise=shape[axis:]))
    if kind == "RMS":
        kind = "RMSNormalization" if g.opset >= 23 else "SimplifiedLayerNormalization"
        return g.node(kind, x, scale, axis=axis, epsilon=epsilon)
    bias = g.pick("", g.normal(*shape[axis:]))
    if g.chance(0.9):
        return g.LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon)
    y, mean, _ = g.LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon, outputs=3)
    g.expose(mean, 0.7)
    return y


def group_norm(g, x):
    shape, epsilon = g.shape(x), g.pick(None, 1e-2)
    require(len(shape) > 2 and g.array(x)[0, 0].size > 2)
    channels = shape[1]
    groups = g.pick(1, channels, 2 - channels % 2)
    match g.pick("instance", "group", "reshaped"):
        case "instance":
            return g.InstanceNormalization(x, gain(g, channels), g.normal(channels), epsilon=epsilon)
        case "group" if g.opset >= 18:
            count = channels if g.opset >= 21 else groups
            return g.GroupNormalization(x, gain(g, count), g.normal(count), num_groups=groups, epsilon=epsilon)
    y = g.InstanceNormalization(view(g, x, None, groups, -1), gain(g, groups), g.normal(groups), epsilon=epsilon)
    y = g.Reshape(g.expose(y), g.rarely(ints(*shape), ints(0, -1, *shape[:1:-1]), otherwise=g.Shape(x)))
    along = g.rarely(shape[-1:], otherwise=(channels, *[1] * (len(shape) - 2)))
    return g.Add(g.Mul(y, gain(g, *along)), g.normal(*along)) if g.chance(0.7) else y
