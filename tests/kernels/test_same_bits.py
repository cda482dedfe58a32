"""Neither the instruction set, nor the threads, nor the other rows change a single bit."""

import hashlib

import numpy as np
import pytest

from octavo import kernels
from support.references import ACTIVATIONS, codes


def everything(threads):
    rng = np.random.default_rng(1)
    x, gain = rng.standard_normal((150, 1100), np.float32), rng.standard_normal(1100, np.float32)
    q, image = rng.standard_normal((1, 2, 300, 24), np.float32), rng.standard_normal((2, 20, 30, 19), np.float32)
    weight = codes(rng, np.uint8, 1100, 75)
    return [
        *(
            kernels.Linear(weight, 0.001, gain[:75], zero_point=125, activation=name)(x, threads=threads)
            for name in ACTIVATIONS
        ),
        kernels.FloatLinear(x[:70].T)(x, threads=threads),
        kernels.layer_norm(x, gain, gain, residual=x[::-1], threads=threads),
        kernels.group_norm(x[None], 2, gain[:150], gain[:150], activation="gelu", threads=threads),
        kernels.attention(q, q, q, gain[:300], causal=True, threads=threads),
        kernels.Conv(codes(rng, np.int8, 21, 19, 3, 3), 0.001, output_scale=0.02)(image, threads=threads),
        kernels.Conv(codes(rng, np.int8, 19, 1, 3, 3), 0.01, groups=19, activation="silu")(image, threads=threads),
    ]


@pytest.fixture(scope="module")
def portable_results():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTAVO_ISA", "portable")
        return everything(1)


@pytest.mark.parametrize("threads", [1, 2, 5, 64])
def test_every_isa_and_thread_count(portable_results, isa, threads):
    for expected, got in zip(portable_results, everything(threads), strict=True):
        np.testing.assert_array_equal(got.view(np.uint8), expected.view(np.uint8))


def test_a_row_alone_and_in_a_batch(isa, rng):
    x, residual = rng.standard_normal((200, 1300), np.float32), rng.standard_normal((200, 90), np.float32)
    for layer in kernels.Linear(codes(rng, np.int8, 1300, 90), 0.001, activation="gelu"), kernels.FloatLinear(x[:90].T):
        whole = layer(x, residual, threads=2)
        for rows in slice(0, 1), slice(199, 200), slice(5, 8), slice(100, 111):
            np.testing.assert_array_equal(layer(x[rows], residual[rows]).view(np.int32), whole[rows].view(np.int32))


@pytest.mark.parametrize("depth", [768, 769, 1024, 2900])
def test_a_narrow_float_product_alone_and_in_a_wide_one(isa, rng, depth):
    x, weight = rng.standard_normal((160, depth), np.float32), rng.standard_normal((depth, 70), np.float32)
    whole = kernels.FloatLinear(weight)(x)
    for rows, columns in (1, 5), (2, 16), (1, 30):
        np.testing.assert_array_equal(kernels.FloatLinear(weight[:, :columns])(x[:rows]), whole[:rows, :columns])


def test_a_query_alone_and_among_others(isa, rng):
    q = rng.standard_normal((1, 2, 300, 16), np.float32)
    whole = kernels.attention(q, q, q, causal=True)
    for token in 0, 17, 270:
        seen = q[:, :, : token + 1]
        np.testing.assert_array_equal(kernels.attention(seen[:, :, -1:], seen, seen)[:, :, 0], whole[:, :, token])


if __name__ == "__main__":  # Prints a digest of each result, for comparing one architecture with another.
    for result in everything(2):
        print(hashlib.sha256(result.tobytes()).hexdigest())
