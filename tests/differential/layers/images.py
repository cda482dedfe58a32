"""Convolutions, pools and Resize, on one to three spatial axes."""

import numpy as np

from differential.builder import ints, require
from differential.layers import products, weights
from differential.layers.elementwise import activation
from differential.layers.sizes import size
from support.graphs import MS


def spatial_axes(g, x, takes_volumes=False):
    count = len(g.shape(x)) - 2
    require(1 <= count <= 3)
    g.is_plain &= count < 3 or takes_volumes
    return count


def window(g, axes, dilates=True):
    """The attributes that convolutions and pools share."""

    def each(*choices):
        return [g.pick(*choices)] * axes if g.chance(0.7) else [g.pick(*choices) for _ in range(axes)]

    kernel = each(1, 1, 2, 3, 3, 3, 5)
    attributes = {"kernel_shape": kernel, "strides": each(1, 2, 2, 3) if g.chance(0.4) else None}
    attributes["dilations"] = each(2, 2, 3, 1) if dilates and g.chance(0.2) else None
    if g.chance(0.2):
        g.is_plain &= attributes["dilations"] is None
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    uneven = [int(g.rng.integers(k + dilates * g.chance(0.1))) for k in kernel * 2]
    return attributes | {"pads": g.pick(None, [k // 2 for k in kernel] * 2, [k // 2 for k in kernel] * 2, uneven)}


def float_bias(g, count, static):
    if static and g.chance(0.4):
        return g.dq(g.int_bias(count, 1e-3), 1e-3, domain=g.quantizer_domain())
    return weights.bias(g, count) if g.chance(0.7) else ""


def batch_norm(g, y):
    count = g.shape(y)[1]
    variance = g.spread(count).astype(float)
    return g.BatchNormalization(y, g.normal(count), g.normal(count), g.normal(count), variance, epsilon=g.rarely(0.1))


def conv(g, x, outputs=None, attributes=None):
    g.is_plain = True
    axes, channels, dialect = spatial_axes(g, x, takes_volumes=True), g.shape(x)[1], g.pick(*g.dialects)
    require(channels <= 128)
    groups = 1 if outputs else g.pick(1, 1, 1, channels, 2 - channels % 2)
    outputs = outputs or (groups * g.pick(1, 1, 2) if groups > 2 else groups * g.pick(1, 3, 8, 16, 20, channels))
    attributes = (attributes or window(g, axes)) | {"group": groups}
    shape = (outputs, channels // groups, *attributes["kernel_shape"])
    g.is_plain &= axes < 3 or not attributes.get("dilations") or (groups == 1 and channels * outputs > 1)
    if g.chance(0.3):
        del attributes["kernel_shape"]
    if dialect == "qoperator":
        signed = g.chance(0.25)
        (codes, grid), result = g.codes(x, signed), products.output_grid(g, x, signed)
        w, bias = weights.integer_weight(g, shape, 0, signed or None), g.rng.integers(-3000, 3000, outputs, np.int32)
        return g.dequantized(g.mark(g.QLinearConv(codes, *grid, *w, *result, g.pick("", bias), **attributes)), result)
    if dialect == "dynamic":
        w, (codes, scale, zero) = weights.integer_weight(g, shape, 0, signed=False), products.dynamic_codes(g, x)
        sums, along = g.ConvInteger(codes, w.values, zero, w.zero.flat[0], **attributes), [-1] + [1] * axes
        y = products.scaled_sums(g, sums, scale, w.scale.reshape(along) if w.scale.ndim else w.scale)
        g.mark(sums)
        y = g.Add(y, g.normal(outputs).reshape(along)) if g.chance(0.6) else y
    else:
        static = dialect == "qdq"
        make = {"qdq": weights.dequantized_weight, "float": weights.float_weight}.get(dialect, weights.weight_only)
        y = g.Conv(g.rounded(x) if static else x, make(g, shape, 0), float_bias(g, outputs, static), **attributes)
        g.expose(g.mark(y, promised=static, rounded=dialect != "float" and not (static and g.is_plain)))
    y = batch_norm(g, y) if g.chance(0.1) else y
    y = activation(g, y) if g.chance(0.4) else y
    return g.maybe_rounded(y) if dialect == "qdq" else y


def residual(g, x):
    axes, kernel = spatial_axes(g, x), g.pick(1, 3)
    y = conv(g, x, g.shape(x)[1], {"kernel_shape": [kernel] * axes, "pads": [kernel // 2] * 2 * axes})
    static = g.is_static()
    y = g.node(g.pick("Add", "Add", "Mul", "Sub"), *g.shuffled(y, g.rounded(x) if static else x))
    y = activation(g, y) if g.chance(0.5) else y
    return g.maybe_rounded(y) if static else y


def squeeze_and_excite(g, x):
    axes, static = spatial_axes(g, x), g.is_static()
    x = g.rounded(x) if static else x
    gate = g.Sigmoid(conv(g, g.GlobalAveragePool(x), g.shape(x)[1], {"kernel_shape": [1] * axes}))
    return g.maybe_rounded(g.Mul(x, g.rounded(gate))) if static else g.Mul(gate, x)


def conv_transpose(g, x):
    axes, (_, channels, *sizes) = spatial_axes(g, x), g.shape(x)
    require(channels <= 128)
    groups = g.pick(1, 1, 1, channels, 2 - channels % 2)
    attributes, each = window(g, axes), 1 if groups > 2 else g.pick(1, 4, 16)
    strides = attributes["strides"] = attributes["strides"] or [g.pick(1, 2, 2)] * axes
    if g.chance(0.3):
        attributes["output_padding"] = [int(g.rng.integers(stride)) for stride in strides]
    if g.odd(0.2):
        attributes["output_shape"] = [
            n * stride + g.pick(0, 0, -1, 1) for n, stride in zip(sizes, strides, strict=True)
        ]
    static, shape = g.is_static(), (channels, each, *attributes["kernel_shape"])
    make = weights.dequantized_weight if static or g.chance(0.3) else weights.float_weight
    inputs = g.rounded(x) if static else x, make(g, shape, 1), float_bias(g, groups * each, static)
    y = g.ConvTranspose(*inputs, group=groups, **attributes)
    g.mark(y, promised=static and groups == 1 and "auto_pad" not in attributes)
    y = activation(g, y) if g.chance(0.3) else y
    return g.maybe_rounded(y) if static else y


def pool(g, x):
    axes, static = spatial_axes(g, x), g.is_static()
    kind = g.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
    attributes = {}
    if not kind.startswith("Global"):
        attributes = window(g, axes, dilates=g.opset >= (10 if kind == "MaxPool" else 19))
        attributes["ceil_mode"] = g.pick(None, 1) if g.opset >= 10 else None
        attributes["count_include_pad"] = g.pick(None, 1) if kind == "AveragePool" else None
    if not static:
        return g.node(kind, x, **attributes)
    if g.chance(0.7) or kind == "GlobalMaxPool":
        if kind == "MaxPool" and g.chance(0.1):
            y, places = g.MaxPool(g.rounded(x), outputs=2, **attributes)
            g.expose(g.Shape(places), 1)
            return y
        return g.maybe_rounded(g.node(kind, g.rounded(x), **attributes))
    signed = g.chance(0.3)
    codes, grid = g.codes(x, signed)
    if kind == "MaxPool":
        return g.dequantized(g.MaxPool(codes, **attributes), grid)
    result = g.grid(x, signed)
    attributes["channels_last"] = g.rarely(1)
    return g.dequantized(g.node(f"QLinear{kind}", codes, *grid, *result, **attributes, domain=MS), result)


def resized(g, x, shape, is_float):
    rank, mode = len(shape), g.pick("nearest", "nearest", "linear", "linear", *["cubic"] * is_float)
    factors = [g.pick(2, 2, 3, 0.5, 0.7, 1.1, 1.5, 1, 19 / 14) for _ in shape[2:]]
    scales = np.float32([1, g.rarely(2, otherwise=1) if mode == "nearest" else 1, *factors])
    if g.opset < 11:
        return g.node("Resize" if g.opset == 10 else "Upsample", x, scales, mode=mode)
    transforms = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
    transform = g.rarely("half_pixel_symmetric", "tf_half_pixel_for_nn", otherwise=g.pick(None, *transforms))
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    attributes["nearest_mode"] = g.pick(None, "floor", "ceil", "round_prefer_ceil")
    nothing, first = np.float32([]) if g.opset < 13 or g.chance(0.2) else "", 0
    if g.opset >= 18:
        attributes["antialias"] = g.rarely(1) if mode != "nearest" else None
        if g.chance(0.3):
            first, attributes["axes"] = 2, [axis - g.pick(0, rank) for axis in range(2, rank)]
    if g.chance(0.5):
        return g.Resize(x, nothing, scales[first:], **attributes)
    sizes = ints(*(max(1, round(n * factor)) for n, factor in zip(shape[2:], factors, strict=True)))
    if first:
        attributes["keep_aspect_ratio_policy"] = g.pick(None, "not_larger", "not_smaller")
    else:
        sizes = g.Concat(g.pick(ints(shape[0]), size(g, x, 0), size(g, x, 0)), ints(shape[1]), sizes, axis=0)
    return g.Resize(x, nothing, nothing, sizes, **attributes)


def resize(g, x):
    spatial_axes(g, x)
    if not g.is_static():
        return resized(g, x, g.shape(x), is_float=True)
    return g.maybe_rounded(resized(g, g.rounded(x), g.shape(x), is_float=True))


def resize_codes(g, x):
    spatial_axes(g, x)
    codes, grid = g.codes(x)
    return g.dequantized(resized(g, codes, g.shape(x), is_float=False), grid)
