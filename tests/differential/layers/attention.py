"""Attention on [batch, tokens, width]: spelled out, as ONNX's operator, and as onnxruntime's."""

import numpy as np
from onnx import TensorProto, helper

from differential.builder import ints, require
from differential.layers import weights
from differential.layers.products import dynamic_codes, linear
from differential.layers.sizes import size, view
from support.graphs import MS


def positions(g, x, axis):
    return g.Range(np.int64(0), g.with_axes("Squeeze", size(g, x, axis), [0]), np.int64(1))


def unpadded(g, x):
    """[batch, tokens], and true for the first token of each sample and most others."""
    products = g.Mul(g.with_axes("Unsqueeze", g.Add(positions(g, x, 0), np.int64(1)), [1]), positions(g, x, 1))
    return g.Less(g.Mod(products, np.int64(5)), np.int64(3))


def visible(g, x):
    """A boolean mask that broadcasts to the scores. Each query sees a key."""
    tokens = g.shape(x)[1]
    match g.pick("padding", "padding", "compared", "Trilu", "table", "constant"):
        case "padding":
            return g.with_axes("Unsqueeze", unpadded(g, x), [1, 2])
        case "compared":
            keys = positions(g, x, 1)
            queries = g.Add(g.with_axes("Unsqueeze", keys, [1]), np.int64(g.pick(0, 0, 0, 1)))
            return g.Not(g.Greater(keys, queries)) if g.chance(0.5) else g.LessOrEqual(keys, queries)
        case "Trilu":
            ones = g.Expand(np.float32(1), g.Concat(size(g, x, 1), size(g, x, 1), axis=0))
            return g.Cast(g.Trilu(ones, g.rarely(np.int64(1), otherwise=""), upper=0), to=TensorProto.BOOL)
        case "table":
            table, length = np.tri(24, k=g.pick(0, 0, 2), dtype=bool)[None, None], size(g, x, 1)
            table[..., 12, 3] = g.chance(0.7)
            return g.Slice(table, ints(0, 0), g.Concat(length, length, axis=0), ints(2, 3))
    lower = np.tri(tokens, dtype=bool)
    return g.name(g.pick(lower, lower, lower.T, lower | (g.normal(tokens, tokens) > 0)))


def hidden_score(g):
    return g.pick(-np.inf, -1e4, float(np.finfo(g.dtype).min), -3.0)


def added_mask(g, x, heads):
    if g.chance(0.2):
        return g.name(g.normal(*g.pick((1, heads, 1, 1), (1, heads, *g.shape(x)[1:2] * 2), g.shape(x)[1:2])))
    if g.chance(0.5):
        return g.Where(visible(g, x), 0.0, hidden_score(g))
    ones = g.Cast(visible(g, x), to=helper.np_dtype_to_tensor_dtype(np.dtype(g.dtype)))
    return g.Mul(g.Sub(1.0, ones), -1e4)


def projections(g, x, *widths):
    dialect = g.pick(None, *g.dialects, *g.dialects)
    if g.chance(0.7):
        sources = (x, *[g.partner(x) if g.chance(0.2) else x] * 2)
        return [g.expose(linear(g, *pair, dialect)) for pair in zip(sources, widths, strict=True)]
    packed = linear(g, x, sum(widths), dialect)
    if g.opset >= 13:
        return g.Split(packed, ints(*widths), axis=-1, outputs=3)
    return g.Split(packed, split=widths, axis=2, outputs=3)


def split_heads(g, x, heads, perm=(0, 2, 1, 3)):
    each = g.shape(x)[-1] // heads
    return g.Transpose(view(g, x, None, None, *g.pick((heads, each), (heads, -1), (-1, each))), perm=perm)


def join_heads(g, y):
    y = g.Transpose(g.expose(y), perm=[0, 2, 1, 3])
    return view(g, y, None, None, g.pick(-1, g.shape(y)[2] * g.shape(y)[3]))


def cache(g, x, heads, each, length):
    """[batch, heads, length, each]"""
    return g.Expand(g.normal(1, heads, length, each), g.Concat(size(g, x, 0), ints(1, 1, 1), axis=0))


def repeat_heads(g, x, times):
    _, heads, _, each = g.shape(x)
    if g.chance(0.2):
        return g.Tile(x, ints(1, times, 1, 1))
    axis = g.pick(2, 2, 2, 1)
    y = g.Expand(g.with_axes("Unsqueeze", x, [axis]), ints(*(times if i == axis else 1 for i in range(5))))
    return g.Reshape(y, g.Concat(size(g, x, 0), ints(heads * times), size(g, x, 2), ints(each), axis=0))


def weighted_values(g, q, k, v, mask=lambda scores: scores):
    """`k` is transposed."""
    factor, place = g.shape(q)[-1] ** -0.5 * g.pick(1, 1, 1, -1), g.pick("scores", "Div", "q", "both", "none")
    between = g.rounded if g.is_static() and g.chance(0.5) else lambda value: value
    q = g.Mul(q, factor) if place == "q" else q
    q, k = (g.Mul(value, abs(factor) ** 0.5) for value in (q, k)) if place == "both" else (q, k)
    scores = g.expose(between(g.MatMul(between(q), between(k))))
    scores = g.Mul(scores, factor) if place == "scores" else g.Div(scores, 1 / factor) if place == "Div" else scores
    scores = mask(scores)
    scores = g.Mul(scores, 0.5) if g.chance(0.05) else scores
    rank = len(g.shape(scores))
    shares = g.expose(g.Softmax(scores, axis=g.rarely(None, rank - 2, otherwise=g.pick(-1, rank - 1))))
    shares = g.Where(g.IsNaN(shares), 0.0, shares) if g.chance(0.1) else shares
    return g.MatMul(between(shares), between(v))


def spelled(g, x):
    require(len(g.shape(x)) == 3 and g.shape(x)[1] <= 24)
    heads, times, each = g.pick(1, 2, 3), g.pick(1, 1, 1, 2), g.pick(4, 8, 16)
    q, k, v = projections(g, x, heads * times * each, heads * each, heads * g.pick(each, each, 6))
    q, v, style = split_heads(g, q, heads * times), split_heads(g, v, heads), g.pick("plain", "plain", "cache", "flat")
    if times == 1 and style == "plain" and g.chance(0.6):
        k = split_heads(g, k, heads, [0, 2, 3, 1])
    else:
        k = split_heads(g, k, heads)
        if style == "cache":
            length = g.pick(0, 3)
            k, v = (g.expose(g.Concat(cache(g, x, heads, g.shape(t)[3], length), t, axis=2), 0.5) for t in (k, v))
        if times > 1 and (heads > 1 or g.chance(0.5)):
            k, v = repeat_heads(g, k, times), repeat_heads(g, v, times)
        k = g.Transpose(k, perm=[0, 1, 3, 2])
    if style == "flat":
        flat = [g.Reshape(t, g.Concat(ints(-1), size(g, t, 2), size(g, t, 3), axis=0)) for t in (q, k, v)]
        sizes = g.Concat(size(g, x, 0), ints(heads * times), size(g, x, 1), ints(g.shape(v)[3]), axis=0)
        return join_heads(g, g.Reshape(weighted_values(g, *flat), sizes))

    def mask(scores):
        for _ in range(g.pick(0, 1, 1, 2) * (style != "cache")):
            if g.chance(0.6):
                scores = g.Add(*g.shuffled(scores, added_mask(g, x, heads * times)))
            elif g.chance(0.5):
                scores = g.Where(visible(g, x), scores, hidden_score(g))
            else:
                scores = g.Where(g.Not(visible(g, x)), hidden_score(g), scores)
        return scores

    y = weighted_values(g, q, k, v, mask)
    return join_heads(g, y) if g.chance(0.85) else y


def one_head(g, x):
    """On any rank. Its keys or values may be constants, or shared by the batch."""
    shape = g.shape(x)
    rank = len(shape)
    require(rank > 1 and shape[-2] <= 32)
    k, v = g.partner(x), g.partner(x)
    if g.chance(0.3):
        k, v = (g.name(g.normal(*g.pick((), (1,) * (rank - 2)), 5, shape[-1])) for _ in range(2))
    # Any one of them may be broadcast against the others, or against a mask that is larger than all three.
    q, k, v = (g.with_axes("ReduceMean", t, [g.pick(0, 0, -2)]) if g.chance(0.15) else t for t in (x, k, v))
    rank, sizes = len(g.shape(k)), g.pick((), (2, 1, 1), (2, 1, 1, 1), (shape[-2], 1), g.shape(v)[-2:-1])

    def mask(scores):
        if not sizes:
            return scores
        return g.Add(scores, g.normal(*sizes)) if g.chance(0.5) else g.Where(g.normal(*sizes) > -1, scores, -3.0)

    return weighted_values(g, q, g.Transpose(k, perm=[*range(rank - 2), rank - 1, rank - 2]), v, mask)


def standard(g, x):
    require(g.opset >= 23 and len(g.shape(x)) == 3 and g.shape(x)[1] <= 24)
    heads, times, each = g.pick(1, 2), g.pick(1, 1, 2), g.pick(4, 8, 16)
    q, k, v = projections(g, x, heads * times * each, heads * each, heads * each)
    attributes = {"is_causal": g.pick(None, 1), "scale": g.rarely(0.2), "softcap": g.rarely(2.0)}
    if g.chance(0.5):
        attributes |= {"q_num_heads": heads * times, "kv_num_heads": heads}
    else:
        q, k, v = split_heads(g, q, heads * times), split_heads(g, k, heads), split_heads(g, v, heads)
    if g.chance(0.3):
        length = g.pick(0, 3)
        y, *present = g.Attention(
            q, k, v, "", *(cache(g, x, heads, each, length) for _ in "kv"), outputs=3, **attributes
        )
        g.expose(g.pick(*present), 0.7)
        return y
    mask = g.pick(None, visible, lambda g, x: added_mask(g, x, heads * times))
    if mask:
        square = g.Concat(size(g, x, 1), size(g, x, 1), axis=0)
        return g.Attention(q, k, v, g.Expand(mask(g, x), square), **attributes)
    if g.chance(0.2):
        k, v = (g.Slice(t, ints(0), ints(2), ints(-2)) for t in (k, v))
    return g.Attention(q, k, v, **attributes)


def key_mask(g, x):
    ones = g.Cast(unpadded(g, x), to=TensorProto.INT32)
    match g.pick("none", "none", "ones", "ones", "lengths", "square"):
        case "ones":
            return ones
        case "lengths":
            return g.with_axes("ReduceSum", ones, [1], keepdims=0)
        case "square":
            return g.Expand(g.with_axes("Unsqueeze", ones, [1]), g.Concat(size(g, x, 1), ints(1), axis=0))
    return ""


def score_bias(g, x, heads):
    if g.chance(0.75):
        return ""
    sizes = g.Concat(g.pick(ints(1), size(g, x, 0)), ints(heads), size(g, x, 1), size(g, x, 1), axis=0)
    return g.Expand(g.Sin(g.Cast(positions(g, x, 1), to=helper.np_dtype_to_tensor_dtype(np.dtype(g.dtype)))), sizes)


def contrib(g, x):
    require(len(g.shape(x)) == 3 and g.shape(x)[1] <= 24)
    heads, each, depth = g.pick(1, 2, 3), g.pick(4, 8, 16), g.shape(x)[2]
    width, kind = heads * each, g.pick("Attention", "QAttention", "MultiHeadAttention", "MultiHeadAttention")
    attributes = {"num_heads": heads, "scale": g.rarely(0.2), "domain": MS}
    attributes |= {"unidirectional": g.pick(None, 1), "mask_filter_value": g.rarely(-3.0, -1e9)}
    bias, length = g.normal(3 * width) / 2, g.pick(None, None, None, 0, 3)
    past = [] if length is None else [cache(g, x, heads, each, length) for _ in "kv"]
    mask, added = ("", "") if past else (key_mask(g, x), score_bias(g, x, heads))
    if kind == "MultiHeadAttention":
        q, k, v = projections(g, x, width, width, width)
        if not past and g.chance(0.2):
            k, v = split_heads(g, k, heads), split_heads(g, v, heads)
        made = g.node(kind, q, k, v, g.pick("", bias), mask, added, *past, outputs=3 if past else 1, **attributes)
    else:
        stacked = g.Concat(*(g.with_axes("Unsqueeze", t, [0]) for t in past), axis=0) if past else ""
        attributes["outputs"] = 2 if past else 1
        if kind == "Attention":
            w = weights.float_weight(g, (depth, 3 * width), 1)
            made = g.Attention(x, w, bias, mask, stacked, added, **attributes)
        else:
            w, (codes, scale, zero) = weights.integer_weight(g, (depth, 3 * width), 1), dynamic_codes(g, x)
            made = g.QAttention(codes, w.values, bias, scale, w.scale, mask, zero, w.zero, stacked, **attributes)
    if not past:
        return made
    g.expose(made[1], 0.7)
    return made[0]


def normed_heads(g, x, each):
    by_head = g.Reshape(x, ints(0, -1, each))
    normed = g.SimplifiedLayerNormalization(g.expose(by_head), g.spread(each).astype(float), epsilon=g.pick(1e-6, 0.1))
    return g.Reshape(normed, ints(0, -1, g.shape(x)[-1]))


def spelled_rotation(g, x, heads, tables, places):
    x, each = split_heads(g, x, heads), g.shape(x)[-1] // heads
    cos, sin = (g.with_axes("Unsqueeze", g.Gather(g.Concat(t, t, axis=1), places), [1]) for t in tables)
    first, second = (g.Slice(x, ints(a), ints(b), ints(-1)) for a, b in ((0, each // 2), (each // 2, 999)))
    turned = g.Concat(*g.rarely((first, g.Neg(second)), otherwise=(g.Neg(second), first)), axis=-1)
    return join_heads(g, g.Add(*g.shuffled(g.Mul(x, cos), g.Mul(g.expose(turned), sin))))


def grouped(g, x):
    """GroupQueryAttention. onnxruntime runs several tokens after a cache only for a batch of one."""
    require(len(g.shape(x)) == 3 and g.shape(x)[1] <= 24)
    kv_heads, each, past = g.pick(1, 2), g.pick(16, 16, 32), g.pick(None, 0, *[3] * (1 in g.shape(x)[:2]) * 2)
    heads, rotation = kv_heads * g.pick(1, 2, 3), g.pick(None, "inside", "inside", "contrib", "standard", "spelled")
    widths, interleaved = (heads * each, kv_heads * each, kv_heads * each), g.pick(None, 1)
    angles = g.rng.uniform(-3, 3, (64, each // 2))
    tables = [g.name(np.cos(angles)), g.name(np.sin(angles))]
    places = g.Expand(g.Add(positions(g, x, 1), np.int64(2)), g.Concat(size(g, x, 0), ints(1), axis=0))

    def prepared(y, count, is_normed):
        y = normed_heads(g, y, each) if is_normed else y
        if rotation == "contrib":
            return g.RotaryEmbedding(
                y, g.rarely(ints(1), otherwise=places), *tables, interleaved=interleaved, domain=MS
            )
        if rotation == "standard" and g.opset >= 23:
            return g.RotaryEmbedding(y, *tables, places, interleaved=interleaved, num_heads=count)
        return spelled_rotation(g, y, count, tables, places) if rotation == "spelled" else y

    if rotation in {None, "inside"} and g.chance(0.5):
        qkv = [linear(g, x, sum(widths)), "", ""]
    else:
        (q, k, v), is_normed = projections(g, x, *widths), g.chance(0.4)
        qkv = [g.expose(prepared(q, heads, is_normed)), prepared(k, kv_heads, is_normed), v]
    total = g.Add(size(g, x, 1), ints(past or 0))
    last = g.Expand(g.Sub(total, np.int64(1)), size(g, x, 0))
    # onnxruntime's kernels disagree with each other on what padding sees through a window.
    window = g.rarely(1, 3)
    if not past and not window and g.chance(0.4):  # Every other sequence is padded to twice its length.
        last = g.Div(last, g.Add(g.Mod(positions(g, x, 0), np.int64(2)), np.int64(1)))
    lengths = [g.Cast(value, to=TensorProto.INT32) for value in (last, g.with_axes("Squeeze", total, [0]))]
    cached = ["", ""] if past is None else [cache(g, x, kv_heads, each, past) for _ in "kv"]
    more = [*tables, g.rarely(places, otherwise="")] if rotation == "inside" else [""] * 3
    more += ["" if past else score_bias(g, x, g.pick(1, heads)), g.rarely(g.normal(heads), otherwise="")]
    attributes = {"scale": g.rarely(0.2), "softcap": g.rarely(2.0), "local_window_size": window}
    attributes |= {"do_rotary": int(rotation == "inside"), "rotary_interleaved": interleaved}
    attributes |= {"num_heads": heads, "kv_num_heads": kv_heads, "smooth_softmax": g.rarely(1)}
    y, *present = g.GroupQueryAttention(*qkv, *cached, *lengths, *more, outputs=3, domain=MS, **attributes)
    g.expose(g.pick(*present), 0.6)
    return y
