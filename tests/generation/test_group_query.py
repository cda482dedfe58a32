"""GroupQueryAttention and what stands before it, against onnxruntime."""

import numpy as np
import pytest

from support import decoders
from support.checks import ROUNDING, as_written, compare, compare_model, decibels, optimized, plain_session
from support.decoders import DEPTH, HEADS, KV_HEADS, rotary_tables
from support.graphs import MS, Graph
from support.versions import need_onnxruntime

SIZES = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "domain": MS, "outputs": 3}
STEPS = pytest.mark.parametrize(("batch", "past", "tokens"), [(2, 0, 11), (2, 7, 1), (1, 7, 9)])


def new_tokens(g, batch, tokens):
    return [g.free(g.normal(batch, tokens, heads * DEPTH), 0, 1) for heads in (HEADS, KV_HEADS, KV_HEADS)]


def attend(g, qkv, batch, past, tokens, *more, lengths=None, **attributes):
    cache = [g.free(g.normal(batch, KV_HEADS, past, DEPTH), 0, 2) for _ in "kv"]
    last = np.array(lengths or [past + tokens] * batch, np.int32) - 1
    totals = g.given(last), g.given(np.array(past + tokens, np.int32))
    return g.GroupQueryAttention(*qkv, *cache, *totals, *more, **SIZES | attributes)


@STEPS
@pytest.mark.parametrize(
    "attributes",
    [{}, {"scale": 0.4, "softcap": 1.5}, {"smooth_softmax": 1}, {"local_window_size": 4}, {"rotary_interleaved": 1}],
    ids=str,
)
def test_attributes(batch, past, tokens, attributes):
    if "local_window_size" in attributes:
        need_onnxruntime(24, "gives a window another size")
    g = Graph()
    tables = rotary_tables(20, DEPTH // 2)
    result = compare(
        g, attend(g, new_tokens(g, batch, tokens), batch, past, tokens, *tables, do_rotary=1, **attributes)
    )
    assert (result.ours, result.theirs) == ({"CachedAttention": 1}, {})
    assert result.db > ROUNDING


@STEPS
def test_positions_bias_sinks_and_a_length_for_each_sequence(batch, past, tokens):
    need_onnxruntime(24, "lacks these inputs")
    g = Graph()
    more = [g.given(g.rng.integers(0, 9, (batch, tokens))), g.given(g.normal(batch, 1, tokens, past + tokens))]
    lengths = [past + tokens, past + tokens - 3][:batch]
    tables, qkv = rotary_tables(20, DEPTH // 2), new_tokens(g, batch, tokens)
    outputs = attend(g, qkv, batch, past, tokens, *tables, *more, g.bias(HEADS), lengths=lengths, do_rotary=1)
    result = compare(g, outputs)
    assert result.ours == {"CachedAttention": 1}
    assert result.db > ROUNDING


def windowed_layer(g, batch, room, window):
    qkv, tables = new_tokens(g, batch, 1), rotary_tables(60, DEPTH // 2)
    settings = {"local_window_size": window, "sliding_window_cache": 1, "do_rotary": 1}
    return g.model(attend(g, qkv, batch, room, 1, *tables, **settings))


@pytest.mark.parametrize(("room", "window"), [(5, 5), (8, 5), (4, 1)])
@pytest.mark.parametrize(
    ("pasts", "steps"), [([0], [3, 1, 9, 1, 2, 1, 4]), ([0], [23, 1]), ([19, 2, 7], [1] * 5)], ids=str
)
@pytest.mark.parametrize("in_place", [False, True])
def test_a_cache_that_holds_only_its_window(room, window, pasts, steps, in_place):
    need_onnxruntime(32, "lacks such a cache")
    g, batch = Graph(), len(pasts)
    model = windowed_layer(g, batch, room, window)
    rewritten, (report,) = optimized(model)
    assert report.operator == "CachedAttention"
    session, names, outputs = plain_session(rewritten, threads=2), list(g.feed), [x.name for x in model.graph.output]
    theirs, lengths = g.normal(2, batch, KV_HEADS, room, DEPTH), np.array(pasts)
    ours = list(theirs.copy())
    for tokens in steps:
        qkv = [g.normal(batch, tokens, heads * DEPTH) for heads in (HEADS, KV_HEADS, KV_HEADS)]
        lengths += tokens
        counts = [np.array(lengths - 1, np.int32), np.array(lengths.max(), np.int32)]
        truth, *theirs = as_written(model, dict(zip(names, [*qkv, *theirs, *counts], strict=True)))
        binding = session.io_binding()
        for name, array in zip(names, [*qkv, *ours, *counts], strict=True):
            binding.bind_cpu_input(name, array)
        binding.bind_output(outputs[0])
        for name, x in zip(outputs[1:], ours, strict=True):
            binding.bind_output(name, *("cpu", 0, x.dtype, x.shape, x.ctypes.data) * in_place)
        session.run_with_iobinding(binding)
        answer, *presents = binding.copy_outputs_to_cpu()
        ours = ours if in_place else presents
        for i, length in enumerate(lengths):
            kept = length - max(0, -((room - length) // (room - window + 1))) * (room - window + 1)
            assert decibels(truth[i, :length], answer[i, :length]) > ROUNDING
            assert decibels(np.array(theirs)[:, i, :, :kept], np.array(ours)[:, i, :, :kept]) > ROUNDING


def test_a_cache_that_is_smaller_than_its_window():
    need_onnxruntime(32, "lacks such a cache")
    g = Graph()
    session = plain_session(optimized(windowed_layer(g, 1, 3, 4))[0])
    with pytest.raises(Exception, match="must hold the window of 4"):
        session.run(None, g.feed)


def normed(g, x, heads, epsilon):
    by_head = g.Reshape(x, np.array([0, -1, DEPTH]))
    return g.Reshape(
        g.SimplifiedLayerNormalization(by_head, g.spread(DEPTH), epsilon=epsilon), np.array([0, -1, heads * DEPTH])
    )


@STEPS
@pytest.mark.parametrize("form", ["contrib", "start", "partial", "standard", "gathered", "two tables"])
def test_norms_and_rotations_before_it(batch, past, tokens, form):
    if is_standard := form in {"standard", "gathered"}:
        need_onnxruntime(23, "lacks opset 23")
    g = Graph()
    q, k, v = new_tokens(g, batch, tokens)
    places = np.array([3]) if form == "start" else g.rng.integers(0, 20, (batch, tokens))
    tables = rotary_tables(20, 4 if form == "partial" else DEPTH // 2)
    inputs = [g.given(x[places]) for x in tables] if form == "gathered" else [*map(g.name, tables), g.given(places)]

    def rotate(x, heads, inputs):
        if is_standard:
            return g.RotaryEmbedding(x, *inputs, num_heads=heads, interleaved=1)
        sizes = {"num_heads": heads, "rotary_embedding_dim": 8} if form == "partial" else {}
        return g.RotaryEmbedding(x, inputs[2], *inputs[:2], domain=MS, **sizes)

    q = rotate(normed(g, q, HEADS, 0.1), HEADS, inputs)
    k = rotate(normed(g, k, KV_HEADS, 0.2), KV_HEADS, [*inputs[1::-1], inputs[2]] if form == "two tables" else inputs)
    result = compare(g, attend(g, (q, k, v), batch, past, tokens), opset=23 if is_standard else 17)
    assert result.ours["CachedAttention"] == 1
    assert result.theirs["RotaryEmbedding"] == 2 if form == "two tables" else not result.theirs
    assert result.db > ROUNDING


def spelled_rotation(g, x, cos, sin, middle=DEPTH // 2):
    first, second = (
        g.Slice(x, np.array([a]), np.array([b]), np.array([-1])) for a, b in ((0, middle), (middle, 2**62))
    )
    return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))


def test_a_rotation_as_torch_spells_it():
    g = Graph()
    q, k, v = new_tokens(g, 2, 5)
    cos, sin = (g.free(g.normal(1, 1, 5, DEPTH), 2) for _ in range(2))

    def rotate(x, heads):
        x = g.Transpose(g.Reshape(x, np.array([0, 0, heads, DEPTH])), perm=[0, 2, 1, 3])
        return g.Reshape(
            g.Transpose(spelled_rotation(g, x, cos, sin), perm=[0, 2, 1, 3]), np.array([0, 0, heads * DEPTH])
        )

    result = compare(g, attend(g, (rotate(q, HEADS), rotate(k, KV_HEADS), v), 2, 0, 5))
    assert result.ours == {"Rotate": 2, "CachedAttention": 1}
    assert result.db > ROUNDING


@pytest.mark.parametrize("tables", [(2, 1, 5, DEPTH), (DEPTH,), (5, 1), (4, 1, 1, 1, DEPTH)], ids=str)
@pytest.mark.parametrize("middle", [DEPTH // 2, 4])
def test_a_rotation_by_itself(isa, tables, middle):
    g = Graph()
    x, cos, sin = (g.given(g.normal(*shape)) for shape in ((2, 3, 5, DEPTH), tables, tables[-1:]))
    result = compare(g, spelled_rotation(g, x, cos, sin, middle))
    assert result.ours == ({"Rotate": 1} if middle == DEPTH // 2 else {})
    assert result.db == np.inf


def cut(g, x, start, end=2**62, step=1):
    return g.Slice(x, *(np.array([number]) for number in (start, end, -1, step)))


def rotation_of_neighbours(g, x, cos, sin, negated=1):
    stacked = (
        g.Unsqueeze(part, np.array([-1]))
        for part in (g.Neg(cut(g, x, negated, step=2)), cut(g, x, 1 - negated, step=2))
    )
    return g.Add(g.Mul(x, cos), g.Mul(g.Reshape(g.Concat(*stacked, axis=-1), np.array([0, 0, 0, -1])), sin))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("width", [6, 36, 40])
def test_a_rotation_of_neighbours_or_of_the_start_of_each_head(isa, interleaved, width):
    g = Graph()
    x, cos, sin = (g.free(g.normal(*shape), 2) for shape in ((2, 3, 5, 40), (1, 1, 1, width), (2, 1, 5, width)))
    x = g.Add(x, g.ReduceMean(g.Add(cos, sin), axes=[3]))  # From here on, the tables are known to fit.
    start = cut(g, x, 0, width) if width < 40 else x
    y = rotation_of_neighbours(g, start, cos, sin) if interleaved else spelled_rotation(g, start, cos, sin, width // 2)
    result = compare(g, g.Concat(y, cut(g, x, width), axis=3) if width < 40 else y)
    assert (result.ours, result.theirs["Slice"], result.theirs["Concat"]) == ({"Rotate": 1}, 0, 0)
    assert result.db == np.inf


def test_near_misses_of_those_rotations():
    g = Graph()
    x, cos, sin = (g.given(g.normal(2, 3, 5, width)) for width in (12, 8, 8))
    backwards = rotation_of_neighbours(g, cut(g, x, 4), cos, sin, negated=0)
    overlapping = g.Concat(rotation_of_neighbours(g, cut(g, x, 0, 8), cos, sin), cut(g, x, 6), axis=3)
    result = compare(g, [backwards, overlapping])
    assert (result.ours, result.attribute("width")) == ({"Rotate": 1}, [])
    assert result.db == np.inf


@pytest.mark.parametrize(
    ("more", "attributes"),
    [
        ([], {"qk_output": 1}),
        ([], {"future": 1}),
        ([], {"k_quant_type": "PER_TENSOR"}),
        ([*[""] * 9, np.int32([1])], {}),
    ],
)
def test_what_is_not_known_is_left_alone(more, attributes):
    g = Graph()
    model, (report,) = optimized(g.model(attend(g, new_tokens(g, 1, 1), 1, 3, 1, *more, **attributes)))
    assert [node.op_type for node in model.graph.node] == ["GroupQueryAttention"]
    assert report.reason


def generate(session, feed, steps):
    """Each step's logits, with the cache passed back in."""
    names = [name for name in feed if name.startswith("past")]
    for token in range(steps):
        logits, *cache = session(feed)
        yield logits
        mask = np.pad(feed["attention_mask"], ((0, 0), (0, 1)), constant_values=1)
        feed = {"input_ids": np.full((2, 1), token), "attention_mask": mask, **dict(zip(names, cache, strict=True))}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_decoder_whose_cache_is_one_buffer(dtype):
    g = Graph()
    model = decoders.decoder(g, dtype, tied=False)
    session = plain_session(optimized(model)[0], threads=2)
    buffers = {name: np.full((2, KV_HEADS, 20, DEPTH), np.nan, dtype) for name in g.feed if name.startswith("past")}

    def in_place(feed):
        binding = session.io_binding()
        binding.bind_output("logits")
        for name, x in (feed | buffers).items():
            binding.bind_input(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
            if name in buffers:
                binding.bind_output(
                    name.replace("past_key_values", "present"), "cpu", 0, x.dtype, x.shape, x.ctypes.data
                )
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy(), *buffers.values()

    copied = generate(lambda feed: session.run(None, feed), g.feed, 4)
    for a, b in zip(generate(in_place, g.feed, 4), copied, strict=True):
        np.testing.assert_array_equal(a, b)
    for buffer in buffers.values():  # A copy would have zeros in its spare room.
        assert np.isfinite(buffer[:, :, :12]).all()
        assert np.isnan(buffer[:, :, 12:]).all()
    with pytest.raises(Exception, match=r"CachedAttention 'attention0': a total length of 30"):
        in_place({"input_ids": np.ones((2, 1), np.int64), "attention_mask": np.ones((2, 30), np.int64)})


@pytest.mark.parametrize(("strict", "least_db"), [(True, 100), (False, 30)])  # By default, activations have 8 bits.
def test_a_decoder_generates_as_written(strict, least_db):
    need_onnxruntime(23, "gathers no blocks of bytes")
    g = Graph()
    model = decoders.decoder(g)
    result = compare_model(model, g.feed, strict)
    assert result.attribute("integer") == ([] if strict else [1, 1])
    session = plain_session(result.model)
    ours, truths = (
        generate(run, g.feed, 3) for run in (lambda x: session.run(None, x), lambda x: as_written(model, x))
    )
    assert min(map(decibels, truths, ours)) > least_db
