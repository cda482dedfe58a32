"""CachedAttention against attention written out in float64."""

import numpy as np
import pytest

from octavo.kernels.operator import Operator
from support.checks import ROUNDING, decibels
from support.decoders import rotary_tables

WORDS = 65.0  # dB. Tokens and probabilities have at least 12 bits.


def rotated(x, cos, sin, interleaved):
    pairs, y = cos.shape[-1], x.copy()
    a, b = (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    y[..., a], y[..., b] = x[..., a] * cos - x[..., b] * sin, x[..., b] * cos + x[..., a] * sin
    return y


class Step:
    """Random inputs for new tokens after a past of a length for each sequence."""

    def __init__(self, rng, tokens, pasts, depth=24, heads=6, kv_heads=2, dtype=np.float32, **attributes):
        self.attributes = {"heads": heads, "kv_heads": kv_heads, "scale": depth**-0.5, "causal": True, **attributes}
        self.attributes["float16_cache"] = dtype == np.float16
        self.pasts, self.depth, batch, room = pasts, depth, len(pasts), max(pasts)
        self.inputs = {
            name: rng.standard_normal((batch, tokens, count * depth), np.float32)
            for name, count in zip("qkv", (heads, kv_heads, kv_heads), strict=True)
        }
        for name in "past_key", "past_value":
            self.inputs[name] = rng.standard_normal((batch, kv_heads, room, depth), np.float32).astype(dtype)
        self.inputs["last_places"] = np.array(pasts, np.int32) + tokens - 1
        self.inputs["total_length"] = np.array(room + tokens, np.int32)

    def run(self, threads=1):
        return Operator("CachedAttention", **self.attributes).outputs(threads, **self.inputs)

    def new_tokens(self, name, sequence):
        """[head, token, depth]"""
        x, given = self.inputs[name][sequence].astype(float), self.inputs
        x = x.reshape(len(x), -1, self.depth).transpose(1, 0, 2)
        if f"{name}_gain" in given:
            x = (
                x
                / np.sqrt((x * x).mean(-1, keepdims=True) + self.attributes[f"{name}_epsilon"])
                * given[f"{name}_gain"]
            )
        if "cos" not in given or name == "v":
            return x
        rows = self.pasts[sequence] + np.arange(x.shape[1])
        return rotated(x, given["cos"][rows], given["sin"][rows], self.attributes.get("interleaved"))

    def check(self, least_db):
        (answer, *caches), given, option = self.run(), self.inputs, self.attributes.get
        truth, heads = np.zeros(answer.shape), self.attributes["heads"]
        for sequence, past in enumerate(self.pasts):
            end = past + answer.shape[1]
            for name, old, cache in zip("kv", (given["past_key"], given["past_value"]), caches, strict=True):
                np.testing.assert_array_equal(cache[sequence, :, :past], old[sequence, :, :past])
                in_cache = 66.0 if cache.dtype == np.float16 else ROUNDING  # float16 has 11 bits.
                assert decibels(self.new_tokens(name, sequence), cache[sequence, :, past:end]) > in_cache
                assert not cache[sequence, :, end:].any()
            length = given["last_places"][sequence] + 1
            k, v = (x[sequence, :, :length].astype(float).repeat(heads // x.shape[1], 0) for x in caches)
            scores = self.new_tokens("q", sequence) @ k.transpose(0, 2, 1) * option("scale")
            scores = option("cap") * np.tanh(scores / option("cap")) if option("cap") else scores
            scores = scores + given["bias"][sequence, ..., :length] if "bias" in given else scores
            behind = np.arange(past, end)[:, None] - np.arange(length)
            weights = np.exp(scores) * ((behind >= 0) & (behind < (option("window") or end)) | (not option("causal")))
            total = weights.sum(-1, keepdims=True) + np.exp(given.get("sinks", np.array(-np.inf))).reshape(-1, 1, 1)
            truth[sequence] = (weights / np.where(total, total, 1) @ v).transpose(1, 0, 2).reshape(end - past, -1)
        assert decibels(truth, answer) > least_db
        for one, many in zip((answer, *caches), self.run(threads=5), strict=True):
            np.testing.assert_array_equal(one, many)


@pytest.mark.seeds(24)
def test_random_steps(isa, seed):
    rng = np.random.default_rng(seed)
    pick = lambda *choices: choices[rng.integers(len(choices))]  # noqa: E731
    tokens, kv_heads, depth, causal = pick(1, 1, 2, 6, 7, 45), pick(1, 2), pick(8, 16, 24, 64, 80), pick(1, 1, 1, 0)
    pasts = pick([0], [3], [255], [256, 9], [530]) if seed else [300]
    heads = kv_heads * pick(1, 2, 3, 4, 7)
    options = {"causal": causal, "window": causal * pick(0, 0, 5, 270), "cap": pick(0.0, 0.0, 1.5)}
    options |= {"integer": pick(0, 1), "interleaved": pick(0, 1), "q_epsilon": 0.1, "k_epsilon": 0.3}
    step = Step(rng, tokens, pasts, depth, heads, kv_heads, pick(np.float32, np.float16), **options)
    if pick(0, 1, 1):
        step.inputs["cos"], step.inputs["sin"] = rotary_tables(max(pasts) + tokens, pick(depth // 2, 3))
    if pick(0, 0, 1):
        step.inputs["q_gain"], step.inputs["k_gain"] = rng.uniform(0.5, 1.5, (2, depth)).astype(np.float32)
    if pick(0, 0, 1):
        step.inputs["sinks"] = rng.uniform(-1, 3, heads).astype(np.float32)
    if pick(0, 0, 1):
        bias = rng.standard_normal((len(pasts), pick(1, heads), tokens, max(pasts) + tokens), np.float32)
        step.inputs["bias"] = np.where(bias < -1, -np.inf, bias)
    step.check(WORDS if options["integer"] and tokens > 6 else ROUNDING)


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize(("tokens", "window"), [(4, 0), (4, 2), (40, 0), (300, 20)])
def test_a_padded_first_prompt(isa, rng, tokens, window, integer):
    step = Step(rng, tokens, [0, 0, 0], depth=8, heads=2, kv_heads=1, window=window, integer=integer)
    step.inputs["last_places"] = np.array([tokens - 1, 1, -1], np.int32)
    step.check(WORDS if integer else ROUNDING)


def test_packed_inputs_give_the_same_bits(isa, rng):
    step = Step(rng, 3, [5, 2])
    apart = step.run()
    step.inputs["q"] = np.concatenate([step.inputs.pop(name) for name in "qkv"], -1)
    for a, b in zip(apart, step.run(), strict=True):
        np.testing.assert_array_equal(a, b)


def test_every_float16_is_stored_and_read_exactly(isa, rng):
    """Each value is the only one that its query sees."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    values = np.concatenate([finite, (finite[1:] + finite[:-1]) / 2, np.nextafter(finite, 0), [1e9, -np.inf, np.nan]])
    step = Step(rng, 1, [0], depth=len(values), heads=1, kv_heads=1, dtype=np.float16)
    step.inputs["v"][:] = values
    answer, _, stored = step.run()
    for found in answer, stored:
        np.testing.assert_array_equal(found.ravel(), values.clip(-65504, 65504).astype(np.float16))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"last_places": [7]}, "length of 8, which does not fit"),
        ({"last_places": [-3]}, "length of -2, which does not fit"),
        ({"last_places": [2**31 - 1]}, "length of 2147483648"),
        ({"last_places": [0]}, "length of 1, which does not fit 2 new"),
        ({"last_places": [6, 6]}, "one value for each of 1 sequences"),
        ({"total_length": 8}, "total length of 8"),
        ({"total_length": -1}, "total length of -1"),
        ({"positions": np.array([[1, 7]])}, "position 7 is beyond the rotary table"),
        ({"positions": np.array([[-1, 0]])}, "position -1 is beyond the rotary table"),
        ({"positions": np.array([[1]])}, "positions must have shape"),
        (dict.fromkeys(["cos", "sin"], np.ones((6, 4), np.float32)), "position 6 is beyond"),
        (dict.fromkeys(["cos", "sin"], np.ones((9, 13), np.float32)), "too wide"),
        ({"bias": np.ones((1, 1, 2, 6), np.float32)}, "does not cover the scores"),
        ({"past_value": np.ones((1, 2, 4, 24), np.float32)}, "past_value must have shape"),
        ({"past_key": np.ones((1, 2, 5, 24), np.float16)}, "past_key must be float32"),
    ],
)
def test_bad_inputs(rng, change, message):
    step = Step(rng, 2, [5])
    step.inputs["cos"], step.inputs["sin"] = rotary_tables(7, 4)
    step.inputs |= {name: x if isinstance(x, np.ndarray) else np.array(x, np.int32) for name, x in change.items()}
    with pytest.raises(ValueError, match=message):
        step.run()


@pytest.mark.parametrize("queries", [1, 4, 6])
def test_attention_that_reads_in_place(isa, rng, queries):
    q, (k, v) = (
        rng.standard_normal((2, 3, queries, 40), np.float32),
        rng.standard_normal((2, 2, 3, 300, 40), np.float32),
    )
    bias, views = (
        rng.standard_normal((queries, 300), np.float32),
        dict.fromkeys(["q_axes", "k_axes", "v_axes"], (0, 1, 2, 3)),
    )
    weights = np.tril(np.exp(q.astype(float) @ k.transpose(0, 1, 3, 2) / 8 + bias), 300 - queries)
    answer = Operator("Attention", **views, scale=1 / 8, causal=2, reads_in_place=True)(1, q=q, k=k, v=v, bias=bias)
    assert decibels(weights / weights.sum(-1, keepdims=True) @ v, answer) > ROUNDING
