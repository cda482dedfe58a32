"""Pads, Transposes and Einsums that exporters put around the real work take no pass of their own.

Dynamic layers are compared under `strict`, which rounds their inputs as the graph does.
"""

import itertools

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import uint8 as u8
from onnx import TensorProto

from support.checks import ROUNDING, SUM, compare
from support.graphs import IN, MID, SIGNED, Graph

WEIGHT_ONLY = 35.0  # dB. Octavo rounds a weight-only layer's input to 8 bits, which leaves about 42.
AFTER = np.array([0, 0, 0, 0, 0, 0, 1, 2])


def dynamic_conv(g, x, *shape, **attributes):
    codes, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    w = g.weight(*shape, unsigned=True)
    sums = g.ConvInteger(codes, w.values, zero, w.zero, **attributes)
    return g.Mul(g.Cast(sums, to=TensorProto.FLOAT), g.Mul(scale, w.scale))


def static_conv(g, x, grid=IN, **attributes):
    return g.conv(g.qdq(x, *grid), grid, 8, 16, 3, 4, **attributes)


PADDED = {
    "static": lambda g, x: static_conv(g, g.Pad(x, AFTER), strides=[2, 2]),
    "signed codes": lambda g, x: static_conv(g, g.Pad(g.qdq(x, *SIGNED), AFTER), SIGNED),
    "a quantized zero": lambda g, x: static_conv(g, g.Pad(g.qdq(x, *IN), AFTER, g.dq(u8(3), f32(1), u8(3)))),
    "another grid": lambda g, x: static_conv(g, g.Pad(g.qdq(x, *MID), AFTER)),
    "pads of its own": lambda g, x: static_conv(g, g.Pad(x, AFTER), pads=[1, 0, 0, 1]),
    "named axes": lambda g, x: static_conv(g, g.Pad(x, np.array([2, 1]), "", np.array([-1])), auto_pad="VALID"),
    "channels last": lambda g, x: static_conv(
        g, g.Transpose(g.Pad(g.Transpose(x, perm=[0, 2, 3, 1]), np.array([0, 2, 0, 0, 0, 0, 1, 0])), perm=[0, 3, 1, 2])
    ),
    "dynamic": lambda g, x: dynamic_conv(g, g.Pad(x, AFTER), 8, 16, 3, 3),
}
NOT_JOINED = {
    "ones": lambda g, x: static_conv(g, g.Pad(x, AFTER, f32(1))),
    "the code 0": lambda g, x: g.conv(g.dq(g.Pad(g.q(x, *IN), AFTER), *IN), IN, 8, 16, 3, 4),
    "edges": lambda g, x: static_conv(g, g.Pad(x, AFTER, mode="edge")),
    "the batch": lambda g, x: static_conv(g, g.Pad(x, np.array([1, 0, 0, 0, 0, 0, 1, 1]))),
    "a crop": lambda g, x: static_conv(g, g.Pad(x, -AFTER)),
    "automatic pads": lambda g, x: static_conv(g, g.Pad(x, AFTER), auto_pad="SAME_UPPER"),
}


@pytest.mark.parametrize("name", [*PADDED, *NOT_JOINED])
def test_a_pad_of_zeros_joins_its_convolution(name):
    g = Graph()
    result = compare(g, (PADDED | NOT_JOINED)[name](g, g.input(2, 16, 7, 9)), opset=18, strict=True)
    assert result.ours["Conv"] == 1
    assert result.theirs["Pad"] == (name in NOT_JOINED)
    assert result.db > SUM


def as_image(g, tokens, height, width):
    sizes = g.Concat(g.Shape(tokens, end=1), np.array([-1]), height, width, axis=0)
    return g.Reshape(g.Transpose(tokens, perm=[0, 2, 1]), sizes)


def as_tokens(g, image):
    return g.Transpose(g.Reshape(image, np.array([0, 0, -1])), perm=[0, 2, 1])


def test_tokens_become_an_image_and_tokens_again_without_moving():
    g = Graph()
    x = g.free(g.normal(2, 5, 6, 16), 0, 1, 2)
    height, width = (g.Shape(x, start=axis, end=axis + 1) for axis in (1, 2))
    tokens = g.Reshape(x, np.array([0, -1, 16]))
    image = dynamic_conv(g, g.Relu(as_image(g, tokens, height, width)), 16, 1, 3, 3, group=16, pads=[1] * 4)
    result = compare(g, g.Tanh(as_tokens(g, image)), strict=True)
    assert not result.theirs["Transpose"]
    assert result.attribute("steps")[-1] == "tanh store"
    assert result.db > SUM


def test_an_image_made_of_tokens_is_resized_with_its_channels_last():
    g = Graph()
    small = as_image(g, g.input(2, 12, 16), np.array([3]), np.array([4]))
    large = g.Resize(small, "", np.array([1, 1, 2, 2], f32), mode="linear")
    both = g.Concat(large, as_image(g, g.input(2, 48, 8), np.array([6]), np.array([8])), axis=1)
    result = compare(g, as_tokens(g, dynamic_conv(g, both, 8, 24, 1, 1)), strict=True)
    assert (result.ours["ResizeLinear"], result.theirs["Transpose"]) == (1, 0)
    assert result.db > SUM


@pytest.mark.parametrize("target", [(0, 8, 6, 4), (-1, 16, 3, 2)], ids=str)
def test_a_reshape_that_mixes_in_the_channels_or_the_batch_keeps_its_order(target):
    g = Graph()
    image = g.Reshape(g.Transpose(g.input(2, 12, 16), perm=[0, 2, 1]), np.array(target))
    assert compare(g, as_tokens(g, dynamic_conv(g, image, 8, target[1], 1, 1)), strict=True).db > SUM


def einsum(g, equation, *shapes):
    return g.Einsum(*(g.given(g.normal(*shape)) for shape in shapes), equation=equation)


def beside_a_layer(g, y):
    """A model in which nothing is gained would be left as it is."""
    return [y, g.linear(g.input(2, 8), 8, 8)]


@pytest.mark.seeds(24)
def test_an_einsum_of_two_matrices_becomes_a_product(seed):
    g, letters = Graph(str(seed)), iter("abcdeFGHij")
    batch, rows, summed, columns = (list(itertools.islice(letters, g.rng.integers(least, 3))) for least in (0, 1, 1, 1))
    sizes = {letter: int(g.rng.integers(1, 5)) for letter in batch + rows + summed + columns}
    a, b, result = ("".join(g.rng.permutation(batch + x)) for x in (rows + summed, summed + columns, rows + columns))
    x, y = (g.normal(*map(sizes.get, term)) for term in (a, b))
    operands = [g.given(x), g.name(y) if seed % 2 else g.given(y)]
    order = slice(None, None, g.rng.choice([1, -1]))
    product = g.Einsum(*operands[order], equation=f"{','.join([a, b][order])}->{result}")
    found = compare(g, beside_a_layer(g, product))
    assert not found.theirs["Einsum"]
    assert found.db > ROUNDING


@pytest.mark.parametrize(
    ("equation", "shapes", "is_product"),
    [
        ("...id, ...jd -> ...ij", [(2, 3, 4, 8), (2, 1, 5, 8)], True),
        ("jk,ki", [(3, 8), (8, 5)], True),
        ("i,j->ij", [(3,), (4,)], False),
        ("ij,jk->i", [(3, 4), (4, 5)], False),
        ("ij,jk->ik", [(3, 1), (4, 5)], False),
        ("iij,jk->ik", [(3, 3, 4), (4, 5)], False),
        ("ij,jk,kl->il", [(3, 4), (4, 5), (5, 6)], False),
    ],
)
def test_forms_of_einsum(equation, shapes, is_product):
    g = Graph()
    result = compare(g, beside_a_layer(g, einsum(g, equation, *shapes)))
    assert result.theirs["Einsum"] != is_product
    assert result.db > ROUNDING


@pytest.mark.parametrize(
    ("equation", "x", "weight", "axis"),
    [("btd,ed->bte", (2, 5, 32), (24, 32), 0), ("btd,dhe->bthe", (2, 5, 32), (32, 3, 8), None)],
)
@pytest.mark.parametrize("static", [False, True])
def test_an_einsum_with_a_quantized_weight_computes_in_integers(equation, x, weight, axis, static):
    g = Graph()
    x = g.qdq(g.input(*x), *IN) if static else g.input(*x)
    result = compare(g, g.Einsum(x, g.dq(*g.weight(*weight, axis=axis), axis=0), equation=equation))
    assert result.ours == {"Linear" if static else "BlockLinear": 1}
    assert result.db > (SUM if static else WEIGHT_ONLY)


def test_attention_that_is_written_with_einsum():
    g = Graph()
    x = g.free(g.normal(2, 9, 32), 0, 1)
    q, k, v = (g.Reshape(g.linear(x, 32, 32), np.array([0, 0, 2, 16])) for _ in range(3))
    scores = g.Mul(g.Einsum(q, k, equation="bihd,bjhd->bhij"), f32(0.25))
    result = compare(g, g.Einsum(g.Softmax(scores, axis=-1), v, equation="bhij,bjhd->bihd"))
    assert result.ours["Attention"] == 1
    assert result.db > ROUNDING
