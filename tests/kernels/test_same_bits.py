"""Neither the instruction set, nor the threads, nor the other rows change a single bit."""

import hashlib

import numpy as np
import pytest

from octavo import _native, kernels
from octavo.format import packing
from support.references import ACTIVATIONS, codes

ON_GRID = {"steps": "quantize", "constants": [0.03, 120.0, 0.0, 255.0]}
GRID = [np.array(0.02, np.float32), np.array(117, np.uint8)]


def run(name, inputs, threads, **attributes):
    """For the operators that `kernels` does not offer."""
    return _native.Operator(name, {"format": _native.FORMAT, **attributes}).run(inputs, threads)


def products(rng, batch, threads):
    x, bias = rng.standard_normal((batch, 75, 1100), np.float32), rng.standard_normal(75, np.float32)
    weight, floats = codes(rng, np.uint8, 1100, 75), rng.standard_normal((1100, 70), np.float32)
    for name in ACTIVATIONS:
        yield kernels.Linear(weight, 0.001, bias, zero_point=125, activation=name)(x, threads=threads)
    yield kernels.matmul_integer(codes(rng, np.int8, batch, 5, 1100), weight, 3, 7, threads=threads)
    yield kernels.FloatLinear(floats)(x, threads=threads)
    scales = rng.uniform(0.001, 0.002, (35, 75)).astype(np.float32)
    for bits, rows, strict in (8, 40, False), (4, 40, False), (8, 2, False), (4, 1, False), (4, 2, False), (4, 9, True):
        layer = kernels.BlockLinear(weight >> (8 - bits), scales, zero_point=7, bits=bits, block_size=32, strict=strict)
        yield layer(x[:, :rows], threads=threads)
    yield kernels.matmul(x, floats, threads=threads)
    a, b = codes(rng, np.uint8, batch, 90, 301), codes(rng, np.uint8, batch, 301, 83)
    yield from run("MatMul", [a, *GRID, b, *GRID], threads, steps="store")
    q = rng.standard_normal((batch, 1, 300, 24), np.float32)
    yield kernels.attention(q, q, q, floats[:300, 0], causal=True, threads=threads)


def attention(rng, batch, threads):
    q, k, v = rng.standard_normal((3, batch, 3, 150, 40), np.float32)
    views = dict.fromkeys(["q_axes", "k_axes", "v_axes"], (0, 1, 2, 3))
    bias, mask = rng.standard_normal((3, 150, 150), np.float32), rng.random((batch, 1, 1, 150)) < 0.7
    integer = {**views, "scale": 0.2, "integer": True, "skips_hidden": True, "zeroes_masked_rows": True}
    yield from run("Attention", [q, k, v, bias, mask], threads, **integer, causal=1)
    kept, _ = run("KeptTokens", [q, *[None] * 11, mask], threads, token_axes=[2], places=[0])
    packed = [run("PackTokens", [x, kept], threads, axis=2)[0] for x in (q, k, v)]
    (context,) = run("Attention", [*packed, None, mask, kept], threads, **integer)
    yield from run("UnpackTokens", [context, kept], threads, axis=2)
    inputs = [*codes(rng, np.uint8, 3, batch, 3, 150, 40), codes(rng, np.uint8, 150)]
    constants = [0.1, 120.0, 0.0, 255.0] * 2 + [1 / 255, 0.0, 0.0, 255.0]
    grids = [0.02, 117.0, 0.01, 131.0, 0.1, 120.0, 0.01, 255.0, 0.1, 0.0, 1 / 255, 0.0, 0.02, 99.0]
    steps = "quantize quantize quantize store"
    yield from run("StaticAttention", inputs, threads, steps=steps, constants=constants, grids=grids, transpose_k=True)


def generation(rng, batch, threads):
    cos, sin = rng.standard_normal((2, 700, 20), np.float32)
    for tokens, dtype, integer in (1, np.float16, 0), (2, np.float32, 0), (70, np.float16, 1), (70, np.float32, 0):
        qkv, past = rng.standard_normal((batch, tokens, 280), np.float32), rng.standard_normal((2, batch, 1, 600, 40))
        lengths = np.full(batch, 599 + tokens, np.int32), np.array(600 + tokens, np.int32)
        inputs = [qkv, None, None, *past.astype(dtype), *lengths, cos, sin]
        sizes = {"heads": 5, "kv_heads": 1, "scale": 0.1, "causal": 1, "window": 400, "cap": 3.0, "integer": integer}
        yield from run(
            "CachedAttention", inputs, threads, **sizes, float16_cache=dtype == np.float16, interleaved=integer
        )
    yield from run("Rotate", [rng.standard_normal((batch, 3, 700, 20), np.float32), cos, sin], threads)
    weight = [codes(rng, np.uint8, 2, 8, 16, 4), rng.standard_normal((2, 2, 16), np.float32)]
    sizes = {"depth": 60, "columns": [30], "bits": 4, "block": 32, "step": 32}
    yield from run("GatherColumns", [rng.integers(-30, 30, (batch, 400)), *weight], threads, **sizes)


def convolutions(rng, batch, threads):
    image = rng.standard_normal((batch, 20, 30, 19), np.float32)
    yield kernels.Conv(codes(rng, np.int8, 21, 19, 3, 3), 0.001, output_scale=0.02)(image, threads=threads)
    depthwise = codes(rng, np.int8, 19, 1, 3, 3)
    yield kernels.Conv(depthwise, 0.01, groups=19, activation="silu")(image, threads=threads)
    yield kernels.Conv(depthwise, 0.01, groups=19, output_scale=0.05)(image, threads=threads)
    # The window fills whole quads, so any bytes are valid packed weights. What they stand for does not matter here.
    scales, packed = rng.uniform(0.001, 0.002, 128).astype(np.float32), codes(rng, np.int8, 8, 19, 16, 4)
    sizes = {"channels": 19, "columns": 21, "kernel": [1, 4]}
    inputs = [image, None, None, packed, scales, packed.sum((1, 3), np.int32).ravel()]
    yield from run("ConvTranspose", inputs, threads, **sizes, phases=[2, 2], **ON_GRID)
    inputs = [image, codes(rng, np.uint8, 2, 32, 16, 4), scales.reshape(2, 4, 16)]
    yield from run("BlockConv", inputs, threads, **sizes, bits=8, block=32, step=32, steps="relu store")


def fused_image_work(rng, batch, threads):
    image, slopes = rng.standard_normal((batch, 20, 30, 19), np.float32), rng.standard_normal(19, np.float32)
    window = {"kernel": [3, 3], "pads_before": [1, 1], "pads_after": [1, 0], "channels": 19, "columns": 19}
    for groups in 1, 19:
        inputs = [image, rng.standard_normal((2, 9 * 19 // groups, 16), np.float32), None, slopes]
        yield from run("FloatConv", inputs, threads, **window, groups=groups, steps="prelu mish store")
    yield from run("Elementwise", [image, None, None, slopes], threads, steps="mul elu store", constants=[0.5])
    yield from run("Softmax", [image], threads, axis=1, steps="store")
    a, b = codes(rng, np.uint8, 2, batch, 20, 30, 18)
    yield from run("Interleave", [a], threads, phases=[2, 3], crop=[1, 1])
    gated = {"steps": "round add_codes quantize", "constants": [0.02, 99, 0, 255, 0.02, 117, *ON_GRID["constants"]]}
    inputs = [a, *GRID, b[:, :1, :1].copy(), *GRID, a]
    yield from run("Combine", inputs, threads, multiply=True, folds_scales=True, **gated)
    weight = packing.pack_int8([packing.Int8Matrix.of(codes(rng, np.int8, 36, 21), np.float32(0.001), np.int32(3))])
    inputs = [a, None, b, codes(rng, np.uint8, 256), *[None] * 12, *GRID, *weight.values()]
    prologue = {"steps": "relu quantize store", "constants": ON_GRID["constants"]}
    yield from run("PointwiseConv", inputs, threads, depth=36, columns=[21], **prologue)


def sequences_and_volumes(rng, batch, threads):
    def packed(count, depth, columns):
        return packing.pack_int8(
            [
                packing.Int8Matrix.of(w, np.float32(0.001), np.int32(3))
                for w in codes(rng, np.int8, count, depth, columns)
            ]
        )

    for name, gates, linear in ("LSTM", 4, 0), ("GRU", 3, 0), ("GRU", 3, 1):
        x, lengths = rng.standard_normal((9, batch, 2 * gates * 70), np.float32), np.int32([9, 6][:batch])
        inputs = [x, *packed(2 * gates, 70, 70).values(), None, lengths]
        yield run(name, inputs, threads, units=70, direction=2, linear_before_reset=linear, y_axes=[1, 2, 0])[0]
    x, sizes = rng.standard_normal((batch, 1, 150, 64), np.float32), {"stack": [3], "depth": 64, "columns": [70]}
    weights = packed(3, 64, 70)
    yield from run("StackedLinear", [x, None, None, *weights.values()], threads, **sizes, steps="gelu store")
    inputs = [x, weights["weight"].view(np.uint8), weights["weight_scale"].reshape(15, 1, 16)]
    yield from run("StackedBlockLinear", inputs, threads, **sizes, bits=8, block=64, step=64, steps="store")
    inputs = [codes(rng, np.uint8, batch, 5, 12, 13, 16), *GRID, *packed(1, 27 * 16, 21).values()]
    yield from run("Conv", inputs, threads, channels=16, columns=21, kernel=[3] * 3, pads_before=[1] * 3, **ON_GRID)


def pools_and_resizes(rng, batch, threads):
    window = {"kernel": [3, 2], "strides": [2, 1], "pads_before": [1, 1]}
    for x in codes(rng, np.uint8, batch, 61, 50, 37), rng.standard_normal((batch, 41, 30, 37), np.float32):
        grid = GRID if x.dtype == np.uint8 else []
        yield from run("MaxPool", [x], threads, **window)
        yield from run("AveragePool", [x, *grid], threads, **window, steps="store")
        yield from run("ResizeNearest", [x], threads, scales=[1.5, 0.7])
        yield from run("ResizeLinear", [x, *grid], threads, scales=[1.5, 0.7], **ON_GRID)


def norms(rng, batch, threads):
    x, gain = rng.standard_normal((batch, 76, 1100), np.float32), rng.standard_normal(1100, np.float32)
    yield kernels.layer_norm(x, gain, gain, residual=x[::-1], threads=threads)
    yield from run("Norm", [x], threads, gives_codes=True, inner_epsilon=1e-5)
    for groups in 1, 4:
        yield kernels.group_norm(x, groups, gain[:76], gain[:76], activation="gelu", threads=threads)
    yield from run("Softmax", [codes(rng, np.uint8, batch, 300, 201), GRID[0]], threads, steps="store")


def conversions(rng, batch, threads):
    x, table = rng.standard_normal((batch, 37, 61, 50), np.float32), codes(rng, np.uint8, 256)
    a, b = codes(rng, np.uint8, 2, *x.shape)
    yield kernels.quantize(x, 0.02, 117, threads=threads)
    yield kernels.dequantize(a, 0.02, 117, threads=threads)
    yield from kernels.dynamic_quantize(x, per_row=True, threads=threads)
    yield from run("ChannelsLast", [x, *GRID], threads)
    yield from run("ChannelsFirst", [a, *GRID], threads)
    yield from run("Combine", [a, *GRID, b, *GRID], threads, **ON_GRID)
    yield from run("Combine", [a, *GRID, b[:, :1].copy(), *GRID], threads, multiply=True, steps="tanh store")
    yield from run("Lookup", [a, table], threads)
    yield from run("Slice", [a, table], threads, axis=3, start=3, end=-4)
    yield from run("Concat", [a, table, b], threads, axis=3)


def everything(threads, batch=2):
    rng = np.random.default_rng(1)
    families = (
        products,
        attention,
        generation,
        convolutions,
        fused_image_work,
        sequences_and_volumes,
        pools_and_resizes,
        norms,
        conversions,
    )
    return [result for family in families for result in family(rng, batch, threads)]


@pytest.fixture(scope="module")
def portable_results():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTAVO_ISA", "portable")
        return everything(1)


def test_no_operator_is_left_out(monkeypatch):
    names, make = set(), _native.Operator
    monkeypatch.setattr(_native, "Operator", lambda name, attributes: names.add(name) or make(name, attributes))
    everything(1, batch=0)
    assert names == set(_native.OPERATORS)


@pytest.mark.parametrize("threads", [1, 2, 5, 64])
def test_every_isa_and_thread_count(portable_results, isa, threads):
    for expected, got in zip(portable_results, everything(threads), strict=True):
        np.testing.assert_array_equal(got.view(np.uint8), expected.view(np.uint8))


def test_an_empty_batch(portable_results, isa):
    for full, empty in zip(portable_results, everything(2, batch=0), strict=True):
        assert (empty.shape, empty.dtype) == ((0, *full.shape[1:]), full.dtype)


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
