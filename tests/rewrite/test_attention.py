import numpy as np
import pytest
from numpy import float32 as f32
from onnx import TensorProto, numpy_helper

from octavo import kernels
from support import encoders
from support.checks import ROUNDING, STEP, SUM, compare, decibels
from support.graphs import MS, SEVEN_BITS, Graph
from support.references import softmax
from support.versions import need_onnxruntime

BATCH, TOKENS, HEADS, DEPTH = 2, 9, 4, 8
WIDTH = HEADS * DEPTH
LOWEST = np.finfo(f32).min


def ints(*values):
    return np.array(values, np.int64)


def tokens(g, count=TOKENS):
    return g.free(g.normal(BATCH, count, WIDTH), 0, 1)


def heads(g, x, count=HEADS, perm=(0, 2, 1, 3)):
    """With the target computed from the input's shape, as tracing leaves it."""
    target = g.Concat(g.Shape(x, end=2), ints(count, -1), axis=0)
    return g.Transpose(g.Reshape(g.linear(x, WIDTH, count * DEPTH), target), perm=perm)


def eager(g, mask=lambda scores: scores, source=None, axis=-1, after=lambda weights: weights):
    x = tokens(g)
    source = source or x
    scores = g.Div(g.MatMul(heads(g, x), heads(g, source, perm=(0, 2, 3, 1))), f32(DEPTH**0.5))
    context = g.MatMul(after(g.Softmax(mask(scores), axis=axis)), heads(g, source))
    return g.Reshape(g.Transpose(context, perm=[0, 2, 1, 3]), ints(0, 0, WIDTH))


def padding(g):
    """The second sample is masked entirely."""
    return g.free(np.arange(TOKENS) < ints(6, 0).reshape(2, 1, 1, 1), 0, 3)


def assert_fused(result):
    assert result.db > ROUNDING
    assert result.ours["Attention"] == 1
    assert not result.theirs.keys() & {"Softmax", "MatMul", "Transpose", "Expand", "Split", "Slice"}


MASKS = {
    "none": lambda g, s: s,
    "additive": lambda g, s: g.Add(g.Where(padding(g), f32(0), LOWEST), s),
    "minus infinity": lambda g, s: g.Add(s, g.Where(padding(g), f32(0), f32(-np.inf))),
    "masked_fill": lambda g, s: g.Where(g.Not(padding(g)), f32(-1e9), s),
    "keep": lambda g, s: g.Where(padding(g), s, f32(-3)),
    "fill, then add": lambda g, s: g.Add(g.Where(padding(g), s, f32(-2)), g.normal(HEADS, TOKENS, TOKENS)),
    "add, then fill": lambda g, s: g.Where(padding(g), g.Add(s, g.normal(HEADS, TOKENS, TOKENS)), f32(-2)),
    "two biases": lambda g, s: g.Add(g.Add(s, g.normal(HEADS, TOKENS, TOKENS)), g.normal(TOKENS, 1)),
}


@pytest.mark.parametrize("mask", MASKS)
def test_masks(mask):
    g = Graph(mask)
    result = compare(g, eager(g, lambda scores: MASKS[mask](g, scores)))
    assert_fused(result)
    assert result.attribute("columns") == [[WIDTH] * 3]


def test_cross_attention():
    g = Graph()
    assert_fused(compare(g, eager(g, source=tokens(g, 300))))


def test_rows_masked_entirely_give_zeros_where_the_graph_says_so():
    g = Graph()
    result = compare(
        g, eager(g, lambda s: MASKS["minus infinity"](g, s), after=lambda p: g.Where(g.IsNaN(p), f32(0), p))
    )
    assert_fused(result)
    assert not result.answer[0][1].any()


@pytest.mark.parametrize(("diagonal", "causal"), [(0, 1), (1, 0)])
def test_scaled_dot_product_with_a_causal_triangle(diagonal, causal):
    g = Graph()
    x = tokens(g)
    q, k, v = (heads(g, x) for _ in range(3))
    root = g.Sqrt(g.Div(f32([1]), g.Sqrt(g.Cast(g.Shape(q, start=-1), to=TensorProto.FLOAT))))
    # The dynamo exporter transposes k on three axes.
    flat = g.Transpose(g.Reshape(k, g.Concat(ints(-1), g.Shape(k, start=2), axis=0)), perm=[0, 2, 1])
    k_t = g.Reshape(flat, g.Concat(g.Shape(k, end=2), g.Shape(k, start=3), g.Shape(k, start=2, end=3), axis=0))
    square = g.Concat(g.Shape(q, start=2, end=3), g.Shape(k, start=2, end=3), axis=0)
    seen = g.Trilu(g.Expand(f32(1), square), np.int64(diagonal), upper=0)
    scores = g.Add(g.MatMul(g.Mul(q, root), g.Mul(k_t, root)), g.Where(g.Equal(seen, f32(0)), f32(-np.inf), f32(0)))
    result = compare(g, g.MatMul(g.Softmax(scores), v))
    assert result.db > ROUNDING
    assert result.attribute("causal") == [causal]
    assert ("Trilu" in result.theirs) != causal
    assert "Transpose" not in result.theirs


@pytest.mark.parametrize(("new", "past"), [(1, 20), (TOKENS, 0), (3, 300)])
def test_grouped_heads_with_a_cache(new, past):
    g = Graph()
    x = tokens(g, new)
    caches = [g.Concat(g.free(g.normal(BATCH, 2, past, DEPTH), 0, 2), heads(g, x, 2), axis=2) for _ in range(2)]

    def repeated(cache):
        batch, rest = g.Shape(cache, end=1), g.Shape(cache, start=2)
        wide = g.Concat(batch, ints(2, 2), rest, axis=0)
        ones = g.ConstantOfShape(g.Shape(wide), value=numpy_helper.from_array(ints(1)))
        expanded = g.Expand(g.Unsqueeze(cache, ints(2)), g.Where(g.Equal(wide, g.Mul(ones, np.int64(-1))), ones, wide))
        return g.Reshape(expanded, g.Concat(batch, ints(HEADS), rest, axis=0))

    k, v = map(repeated, caches)
    scores = g.Add(
        g.MatMul(heads(g, x), g.Transpose(k, perm=[0, 1, 3, 2])), g.given(g.normal(BATCH, HEADS, new, past + new))
    )
    result = compare(g, [g.MatMul(g.Softmax(scores), v), *caches])
    assert result.db > ROUNDING
    assert result.attribute("group") == [2]
    assert "Expand" not in result.theirs


@pytest.mark.parametrize("pick", ["Gather", "Split", "columns"])
def test_one_packed_projection(pick):
    g = Graph()
    packed = g.linear(tokens(g), WIDTH, 3 * WIDTH)
    stacked = g.Transpose(g.Reshape(packed, ints(0, 0, 3, HEADS, DEPTH)), perm=[2, 0, 3, 1, 4])
    if pick == "Gather":
        q, k, v = (g.Gather(stacked, np.int64(i)) for i in range(3))
    elif pick == "Split":
        q, k, v = (g.Squeeze(part, ints(0)) for part in g.Split(stacked, outputs=3))
    else:
        q, k, v = (
            g.Transpose(g.Reshape(part, ints(0, 0, HEADS, DEPTH)), perm=[0, 2, 1, 3])
            for part in g.Split(packed, axis=2, outputs=3)
        )
    assert_fused(compare(g, g.MatMul(g.Softmax(g.MatMul(g.Mul(q, f32(0.3)), g.Transpose(k, perm=[0, 1, 3, 2]))), v)))


@pytest.mark.parametrize("masked", [False, True])
def test_batch_and_heads_in_one_axis(masked):
    g = Graph()
    x = tokens(g)
    batch, length = g.Shape(x, end=1), g.Shape(x, start=1, end=2)
    flat, split = g.Mul(batch, ints(HEADS)), g.Concat(batch, ints(HEADS), axis=0)
    q, k, v = (g.Reshape(heads(g, x), g.Concat(flat, ints(-1, DEPTH), axis=0)) for _ in range(3))
    scores = g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))
    if masked:
        scores = MASKS["additive"](g, g.Reshape(scores, g.Concat(split, length, length, axis=0)))
        scores = g.Reshape(scores, g.Concat(flat, length, length, axis=0))
    context = g.Reshape(g.MatMul(g.Softmax(scores), v), g.Concat(split, length, ints(DEPTH), axis=0))
    assert_fused(compare(g, g.Transpose(context, perm=[0, 2, 1, 3])))


def with_weights_used(g):
    seen = []
    return [eager(g, after=lambda weights: seen.append(weights) or weights), *seen]


@pytest.mark.parametrize(
    "spell",
    [
        lambda g: eager(g, axis=2),
        lambda g: eager(g, lambda s: g.Mul(g.Where(padding(g), s, f32(-3)), f32(2))),
        lambda g: eager(g, lambda s: g.Tanh(s)),
        lambda g: eager(g, lambda s: g.Add(s, s)),
        lambda g: eager(g, lambda s: g.Where(g.Less(s, f32(0)), f32(-9), s)),
        lambda g: eager(g, after=lambda p: g.Mul(p, g.spread(TOKENS))),
        with_weights_used,
    ],
)
def test_near_misses(spell):
    g = Graph()
    result = compare(g, spell(g))
    assert result.db > ROUNDING
    assert "Attention" not in result.ours


def test_as_close_to_float64_as_onnxruntime():
    g = Graph()
    q, k, v = g.normal(3, 2, 400, 64)
    result = compare(
        g, g.MatMul(g.Softmax(g.Div(g.MatMul(g.given(q), g.Transpose(g.given(k), perm=[0, 2, 1])), f32(8))), g.given(v))
    )
    exact = softmax(q.astype(float) @ k.swapaxes(1, 2) / 8) @ v
    assert result.ours == {"Attention": 1}
    assert (
        decibels(exact, result.answer[0]) > decibels(exact, result.truth[0]) - 3
    )  # Its sums over keys are half as long.


def contrib_mask(g, form):
    keep = (np.arange(TOKENS) < ints(6, 9)[:, None]).astype(np.int32)
    if form == "lengths":
        return g.ReduceSum(g.given(keep), ints(1), keepdims=0)
    return {
        "none": lambda: "",
        "keys": lambda: g.given(keep),
        "square": lambda: g.given(keep[:, None].repeat(TOKENS, 1)),
    }[form]()


@pytest.mark.parametrize("mask", ["none", "lengths", "keys", "square"])
@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("op_type", ["Attention", "QAttention", "MultiHeadAttention"])
def test_onnxruntimes_operators(op_type, mask, unidirectional):
    g = Graph()
    x, bias, mask = tokens(g), g.bias(3 * WIDTH), contrib_mask(g, mask)
    if op_type == "Attention":
        inputs = x, g.normal(WIDTH, 3 * WIDTH) / 5, bias, mask
    elif op_type == "QAttention":
        (codes, scale, zero), w = (
            g.DynamicQuantizeLinear(x, outputs=3),
            g.weight(WIDTH, 3 * WIDTH, axis=1, top=SEVEN_BITS),
        )
        inputs = codes, w.values, bias, scale, w.scale, mask, zero, w.zero
    else:
        inputs = *(g.linear(x, WIDTH, WIDTH) for _ in range(3)), bias, mask
    result = compare(
        g, g.node(op_type, *inputs, num_heads=HEADS, unidirectional=unidirectional, domain=MS), strict=True
    )
    assert result.db > (SUM if op_type == "QAttention" else ROUNDING)
    assert result.ours["Attention"] == 1
    assert not result.theirs.keys() & {"Transpose", "Slice"}


def test_onnxruntimes_attention_with_a_cache():
    g = Graph()
    inputs = (
        tokens(g, 3),
        g.normal(WIDTH, 3 * WIDTH) / 5,
        g.bias(3 * WIDTH),
        "",
        g.free(g.normal(2, BATCH, HEADS, 5, DEPTH), 1, 3),
    )
    result = compare(g, g.Attention(*inputs, num_heads=HEADS, unidirectional=1, domain=MS, outputs=2))
    assert result.db > ROUNDING
    assert result.ours["Attention"] == 1


@pytest.mark.parametrize("causal", [0, 1])
def test_onnxs_operator(causal):
    need_onnxruntime(23, "lacks the operator")
    g = Graph()
    x = tokens(g)
    q, k, v = (g.linear(x, WIDTH, count * DEPTH) for count in (HEADS, 2, 2))
    mask = g.free(g.normal(TOKENS, TOKENS), 0, 1)
    assert_fused(compare(g, g.Attention(q, k, v, mask, q_num_heads=HEADS, kv_num_heads=2, is_causal=causal), opset=23))


def test_heads_repeated_to_the_length_of_another_cache():
    g = Graph()
    q, k, v, other = g.free(g.normal(1, 4, 3, DEPTH), 2), *(g.free(g.normal(1, 2, 7, DEPTH), 2) for _ in range(3))
    wide = g.Concat(ints(1, 2, 2), g.Shape(other, start=2), axis=0)
    k, v = (g.Reshape(g.Expand(g.Unsqueeze(x, ints(2)), wide), ints(1, 4, -1, DEPTH)) for x in (k, v))
    result = compare(g, g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))), v))
    assert_fused(result)
    assert result.attribute("group") == [2]


def test_nan_scores_become_zeros_only_behind_the_guard():
    g = Graph()
    poison = np.zeros((TOKENS, TOKENS), f32)
    poison[2, 5] = np.nan
    result = compare(g, eager(g, lambda s: g.Add(s, g.given(poison)), after=lambda p: g.Where(g.IsNaN(p), f32(0), p)))
    assert_fused(result)
    assert not result.answer[0][:, 2].any()
    q = np.ones((1, 1, TOKENS, DEPTH), f32)
    assert np.isnan(kernels.attention(q, q, q, poison)[0, 0]).all(1).tolist() == [i == 2 for i in range(TOKENS)]


@pytest.mark.parametrize(("is_quantized", "strict", "integer"), [(1, 0, True), (1, 1, False), (0, 0, False)])
def test_attention_is_in_integers_where_its_projections_are(is_quantized, strict, integer):
    g = Graph()
    y = encoders.layer(g, tokens_of_width(g), None, None if is_quantized else g.linear)
    (report,) = (node for node in compare(g, y, strict=bool(strict)).reports if node.operator == "Attention")
    assert (report.arithmetic == "int8", not report.reason) == (integer, integer)


def tokens_of_width(g):
    return g.free(g.normal(BATCH, TOKENS, encoders.WIDTH), 0, 1)


def test_attention_over_a_cache_stays_in_float():
    def cached(g, q, k, v, bias):
        k, v = (g.Concat(g.given(g.normal(BATCH, encoders.HEADS, 5, DEPTH)), x, axis=2) for x in (k, v))
        return encoders.attention(g, q, k, v, bias)

    g = Graph()
    result = compare(g, encoders.layer(g, tokens_of_width(g), None, attend=cached))
    assert [(node.arithmetic, "cache" in node.reason) for node in result.reports if node.operator == "Attention"] == [
        ("float", True)
    ]


def test_debertas_relative_terms_are_computed_inside():
    g = Graph()
    visible = g.free(g.rng.random((BATCH, 1, TOKENS, TOKENS)) < 0.2, 0, 2, 3)
    result = compare(g, encoders.layer(g, tokens_of_width(g), visible, g.linear, encoders.disentangled))
    assert result.db > ROUNDING
    assert not result.theirs.keys() & {"GatherElements", "MatMul", "Softmax", "Tile"}


def test_a_scale_after_a_relative_term_as_in_conformers():
    def scaled_late(g, q, k, v, bias):
        scores = g.Div(g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), bias), f32(3))
        return g.MatMul(g.Softmax(scores), v)

    g = Graph()
    bias = g.given(g.normal(BATCH, encoders.HEADS, TOKENS, TOKENS))
    assert_fused(compare(g, encoders.layer(g, tokens_of_width(g), bias, g.linear, scaled_late)))


@pytest.mark.parametrize("mask", ["codes", "float", None])
@pytest.mark.parametrize("length", [1, 101])
def test_static_attention_is_one_node_with_the_bits_of_its_parts(monkeypatch, mask, length):
    g = Graph()
    y = encoders.static_attention(g, BATCH, length, mask)
    fused = compare(g, y)
    assert fused.ours["StaticAttention"] == 1
    assert not (fused.ours + fused.theirs).keys() & {"Combine", "MatMul", "Softmax"}
    assert fused.db > STEP
    monkeypatch.setattr("octavo.rewrite.fuse.static_attention._maker", lambda *_: None)
    apart = compare(g, y)
    assert apart.ours["MatMul"] == 2
    np.testing.assert_array_equal(fused.answer[0], apart.answer[0])
