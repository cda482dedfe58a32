"""Attention in integers, and what it does with hidden keys."""

import numpy as np
import pytest

from octavo import _native
from support.checks import ROUNDING, decibels
from support.references import softmax

# dB. A chunk's 64 probabilities share 32,600 codes, which leaves 65 dB if they are all alike.
SIXTEEN_BITS = 60.0
LOWEST = np.finfo(np.float32).min


def attend(q, k, v, bias=None, mask=None, more=(), integer=True, threads=1, **attributes):
    views = dict.fromkeys(["q_axes", "k_axes", "v_axes"], (0, 1, 2, 3))
    settings = {"scale": q.shape[-1] ** -0.5, "integer": integer, "skips_hidden": True, **views, **attributes}
    inputs = [None if x is None else np.ascontiguousarray(x) for x in (q, k, v, bias, mask, *more)]
    return _native.Operator("Attention", {"format": _native.FORMAT, **settings}).run(inputs, threads)[0]


def reference(q, k, v, bias=0):
    scores = q.astype(float) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    return softmax((scores.astype(np.float32) + bias).astype(float)) @ v


def tokens(rng, *shape):
    return rng.standard_normal((3, *shape), np.float32)


def assert_same_bits(a, b):
    np.testing.assert_array_equal(a.view(np.int32), b.view(np.int32))


@pytest.mark.seeds(30)
def test_any_shape_with_any_masks(isa, seed):
    rng = np.random.default_rng(seed)
    batch, heads, group = rng.integers(1, 4, 3)
    queries, keys = rng.choice([1, 2, 15, 17, 33, 63, 64, 65, 131], 2)
    depth, width = rng.choice([1, 8, 16, 17, 32, 40, 64, 80], 2)
    q = rng.standard_normal((batch, heads * group, queries, depth), np.float32)
    k = rng.standard_normal((batch, heads, keys, depth), np.float32)
    v = rng.standard_normal((batch, heads, keys, width), np.float32)

    def shape():
        return [size if rng.random() < 0.6 else 1 for size in (batch, heads * group, queries, keys)]

    bias = rng.standard_normal(shape(), np.float32) * (seed % 2)
    bias[rng.random(bias.shape) < 0.3] = LOWEST
    mask = rng.random(shape()) < 0.7 if seed % 3 == 0 else None
    causal = seed % 5 == 0 and queries <= keys
    total = np.where(True if mask is None else mask, bias, LOWEST)
    total = np.where(np.tri(queries, keys, keys - queries) if causal else True, total, -np.inf)
    truth = reference(q, k.repeat(group, 1), v.repeat(group, 1), total.astype(np.float32))
    for integer, floor in (True, SIXTEEN_BITS), (False, ROUNDING):
        settings = {"group": int(group), "causal": 2 * int(causal), "fill": float(LOWEST)}
        assert decibels(truth, attend(q, k, v, bias, mask, integer=integer, threads=3, **settings)) > floor


def test_tokens_of_very_different_sizes(isa, rng):
    """As in language models: a few huge channels, and a first token that takes most weight but has almost no value."""
    q, k, v = tokens(rng, 1, 2, 200, 64)
    q[..., 3], k[..., 3] = 30, 30 + k[..., 3] / 10
    k[:, :, 0, 3] += 2
    v[:, :, 0] *= 1e-4
    v[:, :, 100] *= 1e3
    assert (
        decibels(reference(q, k, v), attend(q, k, v)) > SIXTEEN_BITS - 10
    )  # The huge channels leave the rest 13 bits.


def test_the_largest_sums_do_not_overflow(isa):
    ones = np.ones((1, 1, 130, 1024), np.float32)
    spike = ones * (np.arange(1024) == 0)
    assert decibels(spike, attend(ones / 32, -ones, spike.astype(np.float32))) > SIXTEEN_BITS - 10  # All round one way.


@pytest.mark.parametrize("integer", [True, False])
@pytest.mark.parametrize("hiding", ["mask", "bias", "rows"])
def test_hidden_keys_change_no_bit(isa, rng, integer, hiding):
    q, k, v = tokens(rng, 1, 2, 400, 24)
    real = (rng.random(400) < 0.8) & (np.arange(400) > 20) & (np.arange(400) < 380)
    for causal in 0, 1:
        alone = attend(*(x[:, :, real] for x in (q, k, v)), integer=integer, causal=causal)
        spoiled = (np.where(real[:, None], x, np.float32(np.nan)) for x in (q, k, v))
        masks = {
            "mask": {"mask": real},
            "bias": {"bias": np.where(real, 0, -10000).astype(np.float32)},
            "rows": {"bias": np.where(real & real[:, None], 0, LOWEST).astype(np.float32)},
        }
        assert_same_bits(attend(*spoiled, **masks[hiding], integer=integer, causal=causal)[:, :, real], alone)


def test_a_causal_prefix_and_a_row_alone_keep_their_bits(isa, rng):
    q, k, v = tokens(rng, 2, 2, 200, 32)
    k[:, :, 150:], v[:, :, 170:] = 1e30, np.inf
    whole = attend(q, k, v, causal=1)
    for end in 1, 64, 71, 150:
        assert_same_bits(attend(q[:, :, :end], k[:, :, :end], v[:, :, :end], causal=1), whole[:, :, :end])
        assert_same_bits(attend(q[1:, :, end - 1 : end], k[1:, :, :end], v[1:, :, :end]), whole[1:, :, end - 1 : end])
    assert np.isnan(whole[:, :, 170:]).all()


@pytest.mark.parametrize("level", [-10000, -9000, LOWEST, LOWEST / 2, -LOWEST])
def test_a_row_whose_keys_all_have_one_great_bias(isa, rng, level):
    q, k, v = tokens(rng, 1, 1, 70, 16)
    bias = np.full(70, level, np.float32)
    # Beside 10,000, float32 rounds a score to a thousandth, and not always the way that the reference does.
    assert decibels(reference(q, k, v, bias), attend(q, k, v, bias)) > SIXTEEN_BITS


@pytest.mark.parametrize("integer", [True, False])
def test_relative_terms(isa, rng, integer):
    q, k, v = tokens(rng, 2, 3, 45, 16)
    tables, index = rng.standard_normal((2, 3, 100, 16), np.float32), rng.integers(-30, 30, (2, 45, 45))
    by_query, by_key = (
        np.take_along_axis(x @ table.swapaxes(1, 2), picks[None, None], -1)
        for x, table, picks in zip((q, k), tables, index, strict=True)
    )
    more = None, None, tables[0], index[0], tables[1], index[1]
    answer = attend(q, k, v, more=more, integer=integer, query_term_scale=0.25, key_term_scale=0.5)
    truth = reference(q, k, v, by_query / 4 + by_key.swapaxes(2, 3) / 2)
    assert decibels(truth, answer) > (SIXTEEN_BITS if integer else ROUNDING)
    index[0, 3, 3] = 100
    with pytest.raises(ValueError, match="query_index points beyond the 100 rows"):
        attend(q, k, v, more=more)
