import numpy as np
import pytest
from numpy import float32 as f32

from support.checks import ROUNDING, STEP, compare, decibels
from support.graphs import MS, Graph
from support.versions import need_onnxruntime


def spelled(g, x, axis=-1, mean_axis=None, epsilon=0.01, expose=None):
    centered = g.Sub(x, g.ReduceMean(x, axes=[axis if mean_axis is None else mean_axis]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centered, f32(2)), axes=[axis]), f32(epsilon)))
    if expose is not None:
        expose.append(deviation)
    return g.Add(g.Mul(g.Div(centered, deviation), g.spread(24)), g.bias(24))


def tutorial(g, x, correction=24 / 23):
    centered = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    deviation = g.Sqrt(g.Mul(g.ReduceMean(g.Mul(centered, centered), axes=[2]), f32(correction)))
    return g.Add(g.Div(g.Mul(g.spread(24), centered), g.Add(deviation, f32(0.1))), g.bias(24))


def root_mean_square(g, x):
    root = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, f32(2)), axes=[-1]), f32(0.01)))
    return g.Mul(g.spread(24), g.Mul(x, g.Div(f32(1), root)))


@pytest.mark.parametrize(
    ("opset", "spell"),
    [
        (11, spelled),
        (17, tutorial),
        (17, root_mean_square),
        (17, lambda g, x: g.LayerNormalization(x, g.spread(24), g.bias(24), epsilon=0.1)),
        (17, lambda g, x: g.LayerNormalization(x, g.normal(24, 24), axis=1)),
        (12, lambda g, x: g.LayerNormalization(x, g.spread(24), g.bias(24))),
        (23, lambda g, x: g.RMSNormalization(x, g.spread(24), epsilon=0.1)),
        (17, lambda g, x: g.SimplifiedLayerNormalization(x, g.spread(24), epsilon=0.1)),
        (
            17,
            lambda g, x: g.SkipLayerNormalization(x, g.given(g.normal(2, 24, 24)), g.spread(24), g.bias(24), domain=MS),
        ),
    ],
)
def test_spellings(opset, spell):
    if opset == 23:
        need_onnxruntime(23, "lacks this opset")
    g = Graph()
    result = compare(g, spell(g, g.input(2, 24, 24)), opset=opset)
    assert result.db > ROUNDING
    assert result.ours == {"Norm": 1}
    assert not result.theirs


def with_deviation_used(g, x):
    outputs = []
    return [spelled(g, x, expose=outputs), *outputs]


@pytest.mark.parametrize(
    "spell",
    [
        lambda g, x: spelled(g, x, axis=1),
        lambda g, x: g.Div(x, g.Sqrt(g.ReduceMean(g.Pow(x, f32(4)), axes=[-1]))),
        lambda g, x: tutorial(g, x, 1.05),
        with_deviation_used,
        lambda g, x: g.LayerNormalization(x, g.given(g.spread(24))),
    ],
)
def test_near_misses(spell):
    g = Graph()
    result = compare(g, spell(g, g.input(2, 24, 24)))
    assert result.db > ROUNDING
    assert not result.ours


def test_a_mean_over_another_axis_is_kept():
    g = Graph()
    result = compare(g, spelled(g, g.input(2, 24, 24), mean_axis=1))
    assert result.db > ROUNDING
    assert result.attribute("centered") == [0]


@pytest.mark.parametrize("keep_floats", [False, True])
def test_residual_and_quantization_join_the_norm(keep_floats):
    g = Graph()
    total = g.Add(g.input(1, 9, 24), g.input(2, 9, 24))
    normed = spelled(g, total)
    result = compare(g, [g.Add(total, g.dynamic_linear(normed, 24, 24)), *[normed] * keep_floats])
    assert result.db > STEP
    assert not result.theirs
    assert [result.attribute(name) for name in ("gives_floats", "gives_sum", "gives_codes")] == [
        [keep_floats],
        [1],
        [1],
    ]


def grouped(g, x, groups=3, back=None):
    normed = g.InstanceNormalization(
        g.Reshape(x, np.array([0, groups, -1])), g.spread(groups), g.bias(groups), epsilon=0.01
    )
    y = g.Add(
        g.Mul(g.Reshape(normed, g.Shape(x) if back is None else back), g.spread(6).reshape(6, 1, 1)),
        g.bias(6).reshape(6, 1, 1),
    )
    return g.Mul(y, g.Sigmoid(y))


@pytest.mark.parametrize(
    "spell",
    [
        grouped,
        lambda g, x: g.Relu(g.InstanceNormalization(x, g.spread(6), g.bias(6))),
        lambda g, x: g.GroupNormalization(x, g.spread(6), g.bias(6), num_groups=2),
    ],
)
def test_group_norms(spell):
    g = Graph()
    result = compare(g, spell(g, g.free(g.normal(2, 6, 4, 6), 0, 2, 3)), opset=21)
    assert result.db > ROUNDING
    assert result.ours == {"GroupNorm": 1}
    assert not result.theirs


@pytest.mark.parametrize("changes", [{"groups": 4}, {"back": np.array([2, 6, 6, 4])}])
def test_groups_that_are_not_channels_keep_their_reshapes(changes):
    g = Graph()
    result = compare(g, grouped(g, g.given(g.normal(2, 6, 4, 6)), **changes))
    assert result.db > ROUNDING
    assert result.theirs["Reshape"] == 2


@pytest.mark.parametrize("mean", [0, 3, 1000])
@pytest.mark.parametrize("op_type", ["LayerNormalization", "InstanceNormalization"])
def test_as_close_to_float64_as_onnxruntime(op_type, mean):
    if (op_type, mean) == ("LayerNormalization", 1000):
        need_onnxruntime(32, "may find a negative variance")
    g = Graph()
    x, width = g.normal(8, 16, 768) + f32(mean), 768 if op_type == "LayerNormalization" else 16
    result = compare(g, g.node(op_type, g.given(x), np.ones(width, f32), np.zeros(width, f32), epsilon=0.0))
    exact = (x - x.mean(-1, float, keepdims=True)) / x.astype(float).std(-1, keepdims=True)
    assert decibels(exact, result.answer[0]) > decibels(exact, result.truth[0]) - 3  # One rounding more or less.
