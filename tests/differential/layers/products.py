"""Matrix products in every dialect."""

import numpy as np
from onnx import TensorProto

from differential.builder import ints, require
from differential.layers import weights
from differential.layers.elementwise import activation, idle
from support.graphs import MS

WIDTHS = 1, 3, 8, 16, 16, 20, 32, 32, 48, 64


def float_product(g, x, depth, columns, make_weight, rounded=False):
    """MatMul, Gemm or FusedMatMul, with or without a bias."""
    rank = len(g.shape(x))
    g.is_plain &= rank > 1
    if rank == 2 and g.chance(0.5):
        flips_a, flips_b = g.odd(), g.chance(0.5)
        w = make_weight(g, (columns, depth), 0) if flips_b else make_weight(g, (depth, columns), 1)
        shape = g.pick((), (1,), (1, columns), (g.shape(x)[0], 1), (g.shape(x)[0], columns)) if g.odd() else None
        bias = g.pick("", weights.bias(g, columns)) if shape is None else g.normal(*shape)
        if shape is None and g.chance(0.3):
            bias = g.dq(g.int_bias(columns, 1e-3), 1e-3, domain=g.quantizer_domain())
        factors = {"alpha": g.rarely(0.5, -1.5), "beta": g.rarely(0.0, 2.0)}
        y = g.Gemm(g.Transpose(x) if flips_a else x, w, bias, transA=int(flips_a), transB=int(flips_b), **factors)
        return g.mark(y, rounded=rounded)
    if g.odd(0.04):
        stack = g.pick((depth,), (1, depth, columns), (1, 1, 1, depth, columns), (*g.shape(x)[-3:-2], depth, columns))
        require(rank > 1 and (make_weight is not weights.weight_only or len(stack) != 2))
        return g.mark(g.MatMul(x, make_weight(g, stack, len(stack) - 1)), rounded=rounded)
    if g.odd(0.06):
        flips = g.chance(0.5)
        w = make_weight(g, (columns, depth), 0) if flips else make_weight(g, (depth, columns), 1)
        y = g.FusedMatMul(x, w, alpha=g.pick(1.0, 0.5), transB=int(flips), domain=MS)
    else:
        y = g.MatMul(x, make_weight(g, (depth, columns), 1))
    g.expose(g.mark(y, rounded=rounded))
    return g.Add(*g.shuffled(y, weights.bias(g, columns))) if g.chance(0.6) else y


def qdq(g, x, depth, columns):
    x = g.rounded(x)
    y = float_product(g, idle(g, x) if g.odd(0.05) else x, depth, columns, weights.dequantized_weight, not g.is_plain)
    return g.maybe_rounded(activation(g, y) if g.chance(0.3) else y)


def output_grid(g, x, signed):
    """For an operator that rounds its own result, which is about as large as `x`."""
    scale = float(f"{np.sqrt(np.square(g.array(x), dtype=float).mean()) / 30 + 4e-3:.2g}")
    return np.float32(scale), np.int8(g.pick(0, -9)) if signed else np.uint8(g.pick(128, 110, 0))


def qoperator(g, x, depth, columns):
    signed = g.chance(0.25)
    (codes, grid), result = g.codes(x, signed), output_grid(g, x, signed)
    g.is_plain &= len(g.shape(x)) > 1
    if len(g.shape(x)) != 2 or g.chance(0.4):
        w = weights.integer_weight(g, (depth, columns), 1, signed or None)
        return g.dequantized(g.mark(g.QLinearMatMul(codes, *grid, *w, *result)), result)
    flips, rounds = g.chance(0.5), g.chance(0.6)
    w = weights.integer_weight(g, *(((columns, depth), 0) if flips else ((depth, columns), 1)), signed or None)
    bias = g.rng.integers(-3000, 3000, g.pick((), (1, columns)) if g.odd() else columns).astype(np.int32)
    inputs = codes, *grid, *w, g.pick("", bias), *(result if rounds else ())
    y = g.mark(g.QGemm(*inputs, transB=int(flips), alpha=g.rarely(0.5), domain=MS), promised=g.opset >= 13)
    return g.dequantized(y, result) if rounds else y


def dynamic_codes(g, x):
    def make():
        return [g.expose(value, 0.015) for value in g.DynamicQuantizeLinear(x, outputs=3)]

    return g.reuse(("dynamic", x), make, 0.8)


def scaled_sums(g, sums, scale, weight_scale):
    """Integer sums times both scales, in any order."""
    y = g.expose(g.Cast(g.expose(sums, 0.015), to=TensorProto.FLOAT), 0.015)
    if g.chance(0.7):
        return g.Mul(*g.shuffled(y, g.Mul(*g.shuffled(scale, weight_scale))))
    for factor in g.shuffled(scale, weight_scale):
        y = g.Mul(*g.shuffled(y, factor))
    return y


def dynamic(g, x, depth, columns):
    g.is_plain &= len(g.shape(x)) > 1
    w, spelling = weights.integer_weight(g, (depth, columns), 1), g.pick("plain", "plain", "plain", "fused", "half")
    zero = "" if not w.zero.any() and g.chance(0.5) else w.zero
    bias = weights.bias(g, columns) if g.chance(0.6) else ""
    if spelling == "fused":
        return g.mark(g.DynamicQuantizeMatMul(x, w.values, w.scale, zero, bias, domain=MS), promised=g.opset >= 13)
    if g.odd():
        codes, (scale, x_zero) = g.codes(x, signed=False)
    else:
        codes, scale, x_zero = dynamic_codes(g, x)
    x_zero = "" if g.odd(0.03) else x_zero
    if spelling == "half":
        y = g.MatMulIntegerToFloat(codes, w.values, scale, w.scale, x_zero, zero, bias, domain=MS)
        return g.mark(y, promised=g.opset >= 13)
    sums = product = g.MatMulInteger(codes, w.values, x_zero, zero)
    if g.odd():
        sums = g.node(g.pick("Add", "Add", "Sub"), sums, g.rng.integers(-3000, 3000, columns).astype(np.int32))
    elif g.odd():  # As in Transformers.js: the bias is rounded to the scale of the sums, on every run.
        rounded = g.Floor(g.Div(g.normal(columns), g.Mul(scale, w.scale)))
        sums = g.Add(sums, g.Reshape(g.Cast(rounded, to=TensorProto.INT32), ints(-1)))
    y = scaled_sums(g, sums, scale, w.scale)
    g.mark(product)
    return y if isinstance(bias, str) and not bias else g.Add(*g.shuffled(y, bias))


def nbits(g, x, depth, columns):
    g.is_plain &= len(g.shape(x)) > 1
    bits, size = 2 if g.odd(0.03) else g.pick(4, 4, 4, 8), g.pick(16, 32, 32, 128)
    blocks, middle = -(-depth // size), 1 << (bits - 1)

    def make():
        codes = weights.pack_bits(g.rng.integers(0, 2 * middle, (columns, blocks, size)), bits)
        scales = g.rng.uniform(-1 if g.chance(0.2) else 0.5, 1.5, (columns, blocks)) * (3 / depth) ** 0.5 / middle
        zeros = middle + g.rng.integers(-1, 2, (columns, blocks))
        zeros = zeros + g.pick(0.0, 0.25) if g.odd() else g.pick(None, weights.pack_bits(zeros, bits))
        flat = g.chance(0.5)
        rest = [array.reshape(-1) if flat else array for array in (scales, zeros) if array is not None]
        return [g.name(g.parameter(array)) for array in (codes, *rest)] + [""] * (zeros is None)

    inputs = g.reuse(("nbits", depth, columns, bits, size, g.dtype), make)
    groups = g.rng.permutation(np.arange(depth, dtype=np.int32) // size) if g.odd(0.03) else ""
    bias = weights.bias(g, columns) if g.chance(0.3) else ""
    # At level 4, onnxruntime's answer is wrong unless the scales are plain initializers.
    level = g.pick(None, 0, 1, 4 if g.is_plain and not g.depth and g.constant_style != "mixed" else None)
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": size, "accuracy_level": level}
    return g.mark(g.MatMulNBits(x, *inputs, groups, bias, **sizes, domain=MS), rounded=True)


def linear(g, x, columns=None, dialect=None):
    depth = g.shape(x)[-1]
    columns, g.is_plain = columns or g.pick(depth, depth, *WIDTHS), True
    match dialect or g.pick(*g.dialects):
        case "float":
            return float_product(g, x, depth, columns, weights.float_weight)
        case "weight-only":
            return float_product(g, x, depth, columns, weights.weight_only, rounded=True)
        case name:
            return {"qdq": qdq, "qoperator": qoperator, "dynamic": dynamic, "nbits": nbits}[name](g, x, depth, columns)


def feed_forward(g, x):
    dialect, inner = g.pick(*g.dialects), g.pick(*WIDTHS)
    y = activation(g, linear(g, x, inner, dialect))
    if g.chance(0.5):
        y = g.Mul(*g.shuffled(g.expose(y), g.expose(linear(g, x, inner, dialect))))
    return g.Add(*g.shuffled(x, linear(g, y, g.shape(x)[-1], dialect))) if g.chance(0.6) else y


def siblings(g, x):
    """Projections of one input, of which a later one may read an earlier one's result."""
    dialect, columns = g.pick(None, *g.dialects), g.pick(*WIDTHS)
    y = linear(g, x, columns, dialect)
    for _ in range(g.pick(1, 1, 2, 9) if g.chance(0.3) else 1):
        other = linear(g, x, columns, dialect)
        y = g.node(g.pick("Add", "Add", "Sub", "Max"), *g.shuffled(g.expose(y), other))
    return y


def of_two_activations(g, x):
    rank, other = len(g.shape(x)), g.partner(x)
    require(rank > 1)
    swap = [*range(rank - 2), rank - 1, rank - 2]
    match g.pick("float", "static", "qoperator", "dynamic", "weight first", "softmax"):
        case "float":
            y = g.MatMul(x, g.Transpose(other, perm=swap))
        case "static":
            y = g.maybe_rounded(g.MatMul(g.rounded(x), g.maybe_rounded(g.Transpose(g.rounded(other), perm=swap), 0.5)))
        case "qoperator":
            (a, a_grid), (b, b_grid) = g.codes(x, signed=False), g.codes(other, signed=False)
            result = g.grid(g.MatMul(x, g.Transpose(other, perm=swap)), signed=False)
            y = g.dequantized(g.QLinearMatMul(a, *a_grid, g.Transpose(b, perm=swap), *b_grid, *result), result)
        case "dynamic":
            (a, a_scale, a_zero), b = dynamic_codes(g, x), dynamic_codes(g, g.Transpose(other, perm=swap))
            y = scaled_sums(g, g.MatMulInteger(a, b[0], a_zero, b[2]), a_scale, b[1])
        case "weight first":
            w = g.pick(weights.float_weight, weights.dequantized_weight)(g, (g.pick(*WIDTHS), g.shape(x)[-2]), 0)
            y = g.MatMul(w, g.maybe_rounded(x, 0.5))
        case _:
            return linear(g, g.Softmax(linear(g, x), axis=-1))
    return g.Mul(y, g.shape(x)[-1] ** -0.5)


def of_constants(g, x):
    """A product that onnxruntime computes once, when it opens the model."""
    first, table = len(g.nodes), g.name(g.normal(g.pick(1, 5), g.pick(16, 20)))
    y = linear(g, g.LayerNormalization(table, g.normal(g.shape(table)[1])) if g.chance(0.3) else table, g.shape(x)[-1])
    g.promise_nothing(g.nodes[first:])
    return g.Add(x, g.with_axes("ReduceMean", y, [0], keepdims=0))


def without_elements(g, x):
    """A product with no columns, and one that sums nothing."""
    width, make = g.shape(x)[-1], g.pick(weights.float_weight, weights.dequantized_weight)
    y = g.MatMul(g.maybe_rounded(x, 0.5), make(g, (width, 0), 0))
    return g.Concat(x, y, axis=-1) if g.chance(0.5) else g.Add(x, g.MatMul(y, make(g, (0, width), 1)))


def embedding(g, x):
    """Rows of a quantized table. A product may share the table, as a language model's last layer does."""
    rows, width = g.pick(5, 32), g.shape(x)[-1]
    zeros = g.ArgMax(g.Sub(x, x), axis=-1, keepdims=0)  # They follow the input's sizes, and no rounding moves them.
    places = g.Add(zeros, g.rng.integers(-rows, rows, g.pick((), g.shape(x)[-2:-1])))
    if g.chance(0.3):
        blocks, bits = -(-width // 16), g.pick(4, 8)
        codes = weights.pack_bits(g.rng.integers(0, 1 << bits, (rows, width)), bits)
        scales = g.rng.uniform(1, 3, (rows, blocks)) / (1 << bits)
        sizes = {"block_size": 16, "gather_axis": 0, "quantize_axis": 1, "bits": bits}
        return g.Add(x, g.GatherBlockQuantized(codes, places, scales, **sizes, domain=MS))
    table = g.pick(weights.dequantized_weight, weights.weight_only)(g, (rows, width), g.pick(0, 0, 1))
    y = g.Add(x, g.Gather(table, places))
    return g.mark(g.MatMul(y, g.Transpose(table)), promised=False, rounded=True) if g.chance(0.3) else y


def split_projection(g, x):
    parts, width = g.pick(2, 3), g.pick(4, 16, 20)
    y = linear(g, x, parts * width)
    if g.chance(0.5):
        pieces = g.Split(y, axis=-1, outputs=parts, num_outputs=parts if g.opset >= 18 else None)
    else:
        step = g.rarely(2, otherwise=1)
        pieces = [g.Slice(y, ints(i * width), ints((i + 1) * width), ints(-1), ints(step)) for i in range(parts)]
    return g.Mul(activation(g, g.expose(pieces[0])), pieces[-1])
