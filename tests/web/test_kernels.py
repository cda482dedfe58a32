"""The binaries against NumPy's integers and against the native kernels, and the choice between them."""

import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import encoders, every_operator
from support.checks import STEP, SUM
from support.graphs import IN, MS, OUT, Graph
from support.references import codes, convolve
from web.hosts import PACKAGE, RejectedError
from web.models import SevenBitGraph, assert_agree, convolutions, layer, native

NO_VNNI = "--no-enable-avx-vnni"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 takes the relaxed binary")


@pytest.fixture(params=["simd128", pytest.param("relaxed", marks=on_x86), "signed"])
def kernels(request):
    return request.param


@pytest.fixture(scope="module")
def modelled_binary(start):
    folder = PACKAGE.parent / "build" / "web"
    subprocess.run(["cmake", "--build", folder, "--target", "modelled-signed"], check=True)
    return (folder / "modelled-signed.wasm").read_bytes()


@pytest.fixture
def runner(request, start, browser, kernels):
    """A page that can run those kernels."""
    if kernels != "signed":
        return start(f"{browser}-page")
    page = start(f"{browser}-signed-page")
    if page.call("probe") != "signed":
        page.call("pretendSigned", binary=page.put(request.getfixturevalue("modelled_binary")))
    return page


def has_avx_vnni():
    return "avx_vnni" in Path("/proc/cpuinfo").read_text().split()


def product(g, left, weights, zero=0):
    """With scales of 1, the answer is the integer sum, rounded once to float."""
    return g.model(g.MatMul(g.dq(left, np.float32(1), np.uint8(zero)), g.dq(weights, np.float32(1))))


def widest_graph(page, kernels):
    """The builder whose weights are as wide as this binary can take here."""
    return Graph if kernels != "relaxed" or page.call("probe") == "all" else SevenBitGraph


@pytest.mark.parametrize(
    ("depth", "columns"), [(1, 1), (3, 15), (4, 16), (37, 17), (64, 33), (515, 70), (4096, 65), (16500, 20)]
)
def test_integer_sums_are_exact(runner, rng, kernels, depth, columns):
    low, high = (-128, 127) if widest_graph(runner, kernels) is Graph else (-64, 64)
    weights = rng.integers(low, high + 1, (depth, columns)).astype(np.int8)
    weights[:, 0], weights[:, -1] = low, high
    g = Graph()
    model = product(g, g.given(np.zeros((1, depth), np.uint8), "x", batch=True), weights, zero=3)
    lefts = [rng.integers(0, 256, (rows, depth), np.uint8) for rows in (*range(1, 14), 31, 150)]
    for left in lefts:
        left[-1] = 255
    result = runner.run(runner.prepare(model), *({"x": left} for left in lefts), kernels=kernels)
    assert (result["kernels"], result["crossings"]) == (kernels, 0)
    for left, (answer,) in zip(lefts, result["answers"], strict=True):
        np.testing.assert_array_equal(answer, ((left.astype(int) - 3) @ weights.astype(int)).astype(np.float32))


def test_convolutions(runner, kernels):
    model, feed = convolutions(widest_graph(runner, kernels)("convolutions"))
    assert_agree(runner.run(runner.prepare(model), feed, kernels=kernels)["answers"], native(model, feed))


@pytest.mark.parametrize(
    ("shape", "size", "dilation", "stride"),
    [
        ((37, 43, 3, 3), (30, 29), 1, 1),
        ((48, 32, 3, 3), (33, 40), 2, 1),
        ((70, 64, 1, 11), (1, 900), 3, 1),
        ((131, 43, 3, 3), (30, 29), 1, 2),
    ],
)
def test_sums_from_fewer_products_are_exact(page, rng, shape, size, dilation, stride):
    """These layers are large enough for simd128 to take Winograd's way, or Strassen's where they have a stride."""
    g, weights = Graph(), codes(rng, np.int8, *shape)
    x = g.dq(g.given(codes(rng, np.uint8, 1, shape[1], *size), "x"), np.float32(1), np.uint8(3))
    strides, pads, dilations = [stride] * 2, [0, 1, 0, 2], [dilation] * 2
    model = g.model(g.Conv(x, g.dq(weights, np.float32(1)), strides=strides, pads=pads, dilations=dilations))
    result = page.run(page.prepare(model), g.feed, g.feed, kernels="simd128")
    sums = convolve(np.moveaxis(g.feed["x"], 1, 3) - 3.0, weights.astype(float), strides, pads, dilations, 1)
    for (answer,) in result["answers"]:
        np.testing.assert_array_equal(np.moveaxis(answer, 1, 3), sums.astype(np.float32))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("build", [every_operator.transformer, every_operator.images])
def test_every_operator(runner, kernels, build, strict):
    g = widest_graph(runner, kernels)(build.__name__)
    model = g.model(build(g))
    result = runner.run(runner.prepare(model, strict), g.feed, kernels=kernels)
    # Averages and resizes often land halfway between two codes, where the lack of FMA can tip them by a step.
    db = STEP if (build, kernels) == (every_operator.images, "simd128") else SUM
    assert_agree(result["answers"], native(model, g.feed, strict=strict), db)


@pytest.mark.parametrize("rows", [1, 9])
def test_four_bit_weights(runner, kernels, rows):
    g = Graph()
    nibbles, scales = g.rng.integers(0, 256, (35, 3, 16), np.uint8), g.spread(35 * 3)
    sizes = {"K": 96, "N": 35, "bits": 4, "block_size": 32}
    model = g.model(g.MatMulNBits(g.input(rows, 96), nibbles, scales, domain=MS, **sizes))
    result = runner.run(runner.prepare(model), g.feed, kernels=kernels)
    assert result["crossings"] == 0
    assert_agree(result["answers"], native(model, g.feed))


def test_attention_whose_work_overflows_32_bits(node):
    """One head takes 4,096 x 4,096 x 128 multiply-adds, which is 2^31."""
    g = Graph()
    q, k, v = (g.dynamic_linear(x, 4, 64) for x in [g.input(1, 1, 4096, 4)] * 3)
    model = g.model(encoders.attention(g, q, k, v, None))
    assert_agree(node.run(node.prepare(model), g.feed, intraOpNumThreads=1)["answers"], native(model, g.feed))


def test_a_float_convolution_whose_work_overflows_32_bits(node):
    """Its patches add up to more than 2^31 bytes. The quantized layer beside it makes it one of Octavo's."""
    g, taps = Graph(), 2**14
    x = g.rng.integers(0, 4, (1, 1, 3 * taps + 99))
    quantized = g.qdq(g.conv(g.qdq(g.input(1, 128, 2), *IN), IN, 256, 128, 1), *OUT)
    model = g.model([g.Conv(g.given(x.astype(np.float32)), np.ones((2, 1, taps), np.float32)), quantized])
    result = node.run(node.prepare(model), g.feed)
    totals = np.cumsum([0, *x.flat])
    assert result["crossings"] == 0
    np.testing.assert_array_equal(result["answers"][0][0][0], [totals[taps:] - totals[:-taps]] * 2)


@on_x86
def test_with_vnni_any_model_takes_the_relaxed_binary(start):
    page = start("chromium-page")
    if not has_avx_vnni():
        pytest.skip("V8 uses only AVX-VNNI, which this CPU lacks")
    assert page.call("probe") == "all"
    assert page.run(page.prepare(layer()[0]))["kernels"] == "relaxed"


@on_x86
@pytest.mark.parametrize(("weight", "kernels"), [(64, "relaxed"), (-64, "relaxed"), (65, "simd128"), (-65, "simd128")])
def test_without_vnni_the_weights_decide(start, weight, kernels):
    page, g = start("chromium-page", NO_VNNI), Graph()
    model = product(g, g.given(np.full((2, 8), 255, np.uint8)), np.full((8, 3), weight, np.int8))
    result = page.run(page.prepare(model), g.feed)
    assert (page.call("probe"), result["kernels"]) == ("seven-bit", kernels)
    np.testing.assert_array_equal(result["answers"][0][0], np.full((2, 3), 8 * 255 * weight))


@on_x86
def test_without_vnni_convolutions_take_the_binary_with_winograd(start):
    page = start("chromium-page", NO_VNNI)
    plan = page.prepare(convolutions(SevenBitGraph("convolutions"))[0])
    assert [page.run(plan, kernels=kernels)["kernels"] for kernels in ("auto", "relaxed")] == ["simd128", "relaxed"]


def test_without_vnni_a_product_of_two_inputs_does_not_saturate(start):
    page, g = start("chromium-page", NO_VNNI), Graph()
    model = product(g, g.given(np.full((2, 8), 255, np.uint8)), g.given(np.full((8, 3), 127, np.int8)))
    np.testing.assert_array_equal(page.run(page.prepare(model), g.feed)["answers"][0][0], 8 * 255 * 127)


def test_an_inexact_binary_cannot_be_forced(start):
    page = start("chromium-page", NO_VNNI)
    with pytest.raises(RejectedError, match=r"wrong sums\. Use kernels: 'auto'"):
        page.run(page.prepare(layer()[0]), kernels="relaxed")


def test_the_probe_tells_the_engines_apart(node):
    assert node.call("probeModels") == {
        "vpdpbusd": "all",
        "vpmaddubsw": "seven-bit",
        "sdot": "signed",
        "smull and addp": "none",
        "saturating signed": "none",
    }


def test_an_engine_gets_its_binary_unasked(runner, kernels):
    model, _ = layer(widest_graph(runner, kernels)())
    assert (runner.run(runner.prepare(model))["kernels"] == "signed") == (runner.call("probe") == "signed")
