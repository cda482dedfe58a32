import numpy as np
import pytest

from octavo import _native, kernels
from support.checks import ROUNDING, decibels
from support.references import softmax


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width", "group"),
    [
        (1, 1, 1, 1, 1),
        (1, 300, 32, 32, 3),
        (7, 7, 20, 9, 2),
        (30, 530, 16, 48, 1),
        (210, 270, 8, 8, 1),
        (9, 4, 8, 8, 1),
    ],
)
@pytest.mark.parametrize("mask_kind", [None, "float", "bool", "by query"])
@pytest.mark.parametrize("causal", [False, True])
def test_attention(isa, rng, queries, keys, depth, width, group, mask_kind, causal):
    q = rng.standard_normal((2, 2 * group, queries, depth), np.float32)
    k, v = (rng.standard_normal((2, 2, keys, size), np.float32) for size in (depth, width))
    scores = q.astype(float) @ k.repeat(group, 1).swapaxes(2, 3) / depth**0.5
    mask = None
    if mask_kind == "float":
        mask = rng.standard_normal((2 * group, queries, keys), np.float32)
        mask[0, 0, :270] = -np.inf  # Whole blocks of keys, or the whole row.
        scores = scores + mask
    elif mask_kind:
        mask = rng.random((2, 1, 1, keys) if mask_kind == "bool" else (queries, 1)) < 0.7
        scores = np.where(mask, scores, -np.inf)
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    assert (
        decibels(softmax(scores) @ v.repeat(group, 1), kernels.attention(q, k, v, mask, causal=causal, threads=2))
        > ROUNDING
    )


def test_empty(isa):
    some, none = np.ones((1, 2, 3, 4), np.float32), np.ones((1, 2, 0, 4), np.float32)
    assert kernels.attention(none, some, some).shape == none.shape
    np.testing.assert_array_equal(kernels.attention(some, none, none), np.zeros_like(some))


def test_scratch_does_not_grow_with_the_length():
    holder = kernels.FloatLinear(np.ones((1, 1), np.float32))  # Keeps the pool alive between the calls.
    used = []
    for tokens in 512, 5120:
        x = np.ones((1, 1, tokens, 16), np.float32)
        kernels.attention(x, x, x)
        used.append(_native.scratch_usage()[0])
    assert 0 < used[0] == used[1]
    del holder
