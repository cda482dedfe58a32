import pytest
from numpy import float32 as f32

from support.checks import ROUNDING, compare
from support.graphs import MS, Graph


def erf_half(g, x, root=2**0.5):
    return g.Add(g.Erf(g.Div(x, f32(root))), f32(1))


def tanh_half(g, x, cubic=0.044715):
    return g.Add(f32(1), g.Tanh(g.Mul(f32(0.7978845608), g.Add(x, g.Mul(g.Pow(x, f32(3)), f32(cubic))))))


def factored_tanh(g, x):
    inner = g.Mul(g.Mul(x, f32(0.79788456)), g.Add(f32(1), g.Mul(g.Mul(x, f32(0.044715)), x)))
    return g.Mul(g.Mul(x, f32(0.5)), g.Add(g.Tanh(inner), f32(1)))


SPELLINGS = [
    ("gelu", lambda g, x: g.Mul(g.Mul(x, erf_half(g, x)), f32(0.5))),
    ("gelu", lambda g, x: g.Mul(g.Mul(f32(0.5), x), erf_half(g, x))),
    ("gelu", lambda g, x: g.Mul(x, g.Div(erf_half(g, x), f32(2)))),
    ("gelu", lambda g, x: g.Gelu(x)),
    ("gelu", lambda g, x: g.BiasGelu(x, g.bias(24), domain=MS)),
    ("gelu_tanh", lambda g, x: g.Mul(g.Mul(x, f32(0.5)), tanh_half(g, x))),
    ("gelu_tanh", factored_tanh),
    ("gelu_tanh", lambda g, x: g.Gelu(x, approximate="tanh")),
    ("gelu_tanh", lambda g, x: g.FastGelu(x, g.bias(24), domain=MS)),
    ("silu", lambda g, x: g.Mul(g.Sigmoid(x), x)),
    ("affine silu affine", lambda g, x: g.QuickGelu(x, domain=MS)),
    ("hard_swish", lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6))),
    ("hard_swish", lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, f32(3)), f32(0), f32(6))), f32(6))),
    ("leaky_relu clip", lambda g, x: g.Clip(g.LeakyRelu(x, alpha=0.3), f32(-0.2), f32(1))),
    ("tanh affine hard_sigmoid", lambda g, x: g.HardSigmoid(g.Sub(f32(2), g.Tanh(x)))),
]


@pytest.mark.parametrize(("steps", "spell"), SPELLINGS)
def test_spellings(steps, spell):
    g = Graph()
    result = compare(g, spell(g, g.linear(g.input(9, 40), 40, 24)), opset=20)
    assert result.db > ROUNDING
    assert result.attribute("steps") == [f"{steps} store"]
    assert not result.theirs


def with_inner_value_used(g, x):
    half = erf_half(g, x)
    return [half, g.Mul(g.Mul(x, half), f32(0.5))]


NEAR_MISSES = [
    lambda g, x: g.Mul(g.Mul(x, erf_half(g, x, 1.4143)), f32(0.5)),
    lambda g, x: g.Mul(g.Mul(x, erf_half(g, x)), f32(0.50001)),
    lambda g, x: g.Mul(g.Mul(x, f32(0.5)), tanh_half(g, x, 0.0447)),
    lambda g, x: g.Mul(g.Mul(x, erf_half(g, x)), f32(0.5).reshape(1, 1, 1)),
    lambda g, x: g.Mul(x, g.HardSigmoid(x)),
    lambda g, x: [x, g.Mul(x, g.Sigmoid(x))],
    with_inner_value_used,
]


@pytest.mark.parametrize("spell", NEAR_MISSES)
def test_near_misses(spell):
    g = Graph()
    result = compare(g, spell(g, g.linear(g.input(9, 40), 40, 24)))
    assert result.db > ROUNDING
    assert result.attribute("steps") == ["store"]
