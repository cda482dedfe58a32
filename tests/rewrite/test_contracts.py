"""What the rewriter promises of any model: undone expansions, true sizes, exact folding, reasons with remedies."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from numpy import float32 as f32
from numpy import uint8 as u8
from onnx import TensorProto

from octavo.graph.editor import Editor
from octavo.graph.queries import constant
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.shapes.dims import dims_of
from octavo.library import RUNTIME_ERRORS
from octavo.rewrite import conditions, pipeline
from octavo.rewrite.normalize.simplify import simplify
from octavo.rewrite.reporting import describe
from support.checks import ROUNDING, SUM, as_written, compare
from support.graphs import IN, MID, MS, OUT, SEVEN_BITS, Graph


def qlinear_conv(g, x, before, after, *shape):
    return g.QLinearConv(x, *before, *g.weight(*shape, axis=0, top=SEVEN_BITS), *after)


def test_an_expansion_that_is_not_lowered_is_undone_and_its_neighbours_are_lowered():
    g = Graph()
    x = qlinear_conv(g, g.q(g.input(1, 8, 6, 6), *IN), IN, MID, 8, 8, 1, 1)
    x = qlinear_conv(g, g.Reshape(x, np.array([1, 8, 2, 3, 3, 2])), MID, OUT, 8, 8, 1, 1, 1, 1)
    x = qlinear_conv(g, g.Reshape(x, np.array([1, 8, 6, 6])), OUT, MID, 8, 8, 1, 1)
    result = compare(g, x)
    assert (result.ours["Conv"], result.theirs["QLinearConv"], result.theirs["Conv"]) == (2, 1, 0)
    assert "4 spatial axes" in result.reports[1].reason
    assert result.most_steps <= 1
    onnx.checker.check_model(result.model)


def test_types_flow_through_an_undone_expansion():
    g = Graph()
    x = g.FusedMatMul(g.input(2, 5, 8), g.input(2, 8, 16), alpha=0.5, domain=MS)
    result = compare(g, g.LayerNormalization(x, g.spread(16), axis=2))
    assert (result.ours, result.theirs) == ({"Norm": 1}, {"FusedMatMul": 1})
    assert result.db > ROUNDING


def test_an_expansion_is_undone_whichever_rule_fails_to_lower_it(monkeypatch):
    monkeypatch.setattr(
        "octavo.rewrite.lower.product._Product.lower_weight_only", lambda *_: Reason("a rule said no", Remedy.NONE)
    )
    g = Graph()
    codes, scales = g.rng.integers(0, 256, (4, 1, 16), u8), g.spread(4)
    result = compare(
        g, g.linear(g.MatMulNBits(g.input(2, 32), codes, scales, K=32, N=4, bits=4, block_size=32, domain=MS), 4, 4)
    )
    assert result.theirs == {"MatMulNBits": 1}
    assert result.reports[0].reason == "a rule said no"


def test_a_condition_names_the_node_that_breaks_it():
    g = Graph()
    model = ir.from_proto(g.model(g.Relu(g.linear(g.input(2, 8), 8, 8))))
    assert [node.op_type for node in conditions.products_are_decided(model)] == ["MatMul"]
    model.graph[0].prepend(model.graph[2])
    assert [node.op_type for node in conditions.in_order(model)] == ["Relu"]


def test_each_stage_requires_only_what_an_earlier_one_ensures():
    stages = [*pipeline.LOWERING_STAGES, *pipeline.FINISHING_STAGES]
    # These hold of any model that has been made uniform, and once expansions have been undone.
    established = {*stages[0].requires, conditions.products_are_plain, conditions.nothing_is_temporary}
    for stage in stages:
        assert established.issuperset(stage.requires), stage.name
        established.update(stage.ensures)


def simplified(g, outputs, opset=17):
    model = ir.from_proto(g.model(outputs, opset))
    simplify(Editor(model, strict=True))
    return model.graph


def random_window(g, x):
    def pick(low, high):
        return g.rng.integers(low, high + 1, 2).tolist()

    kernel, kind = pick(1, 4), g.rng.choice(["MaxPool", "AveragePool", "Conv", "ConvTranspose", "Resize"])
    if kind == "Resize":
        return g.Resize(x, "", f32([1, 1, *g.rng.choice([0.3, 0.5, 0.7, 1.1, 1.3, 2], 2)]))
    attributes = {"strides": pick(1, 3), "dilations": pick(1, 2) if g.rng.random() < 0.3 else [1, 1]}
    if g.rng.random() < 0.3:
        attributes["auto_pad"] = g.rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]).item()
    else:
        attributes["pads"] = [int(g.rng.integers(size)) for size in kernel * 2]
    if "Pool" in kind:
        return g.node(kind, x, kernel_shape=kernel, ceil_mode=int(g.rng.integers(2)), **attributes)
    return g.node(kind, x, g.normal(2, 2, *kernel), **attributes)


def test_a_size_that_is_a_number_is_the_one_that_onnxruntime_computes():
    numbers = 0
    for seed in range(400):
        g = Graph(str(seed))
        y = random_window(g, g.given(g.normal(1, 2, *g.rng.integers(1, 12, 2))))
        model = g.model(y, 19)
        model.graph.output[0].type.tensor_type.ClearField("shape")
        try:
            real = as_written(model, g.feed)[0].shape
        except RUNTIME_ERRORS:
            continue
        dims = dims_of(simplified(g, y, 19).outputs[0]) or real
        assert all(a == b for a, b in zip(dims, real, strict=True) if isinstance(a, int)), model.graph.node[0]
        numbers += all(isinstance(size, int) for size in dims)
    assert numbers > 200


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_folded_integer_arithmetic_has_the_kernels_bits(dtype):
    info = np.iinfo(dtype)
    a, b = np.array([*itertools.product([info.min, -7, 0, 7, info.max], [info.min, -2, 1, 3, info.max])], dtype).T
    g = Graph()
    results = [g.node(kind, a, b) for kind in ("Add", "Sub", "Mul", "Div")]
    outputs = [g.Concat(g.given(a[:0]), value, axis=0) for value in results]
    try:
        truth = as_written(g.model(outputs), g.feed)
    except RUNTIME_ERRORS:
        pytest.skip("this onnxruntime has no arithmetic on this type")
    for value, expected in zip(simplified(g, outputs).outputs, truth, strict=True):
        np.testing.assert_array_equal(constant(value.producer().inputs[1]), expected)


def test_a_weight_before_a_softmax_is_not_taken_for_keys():
    g = Graph()
    codes = g.rng.integers(0, 256, (16, 1, 16), u8)
    scores = g.MatMulNBits(g.input(3, 32), codes, g.spread(16) / 20, K=32, N=16, bits=4, block_size=32, domain=MS)
    result = compare(g, g.MatMul(g.Softmax(scores), g.normal(16, 8)), strict=True)
    assert result.ours == {"BlockLinear": 1, "FloatLinear": 1}
    assert result.db > ROUNDING


def test_an_unknown_attribute_of_a_contrib_operator_is_refused():
    g = Graph()
    w = g.weight(8, 8, unsigned=True)
    model = ir.from_proto(g.model(g.DynamicQuantizeMatMul(g.input(2, 8), *w, from_the_future=1, domain=MS)))
    assert not pipeline.rewrite(model, strict=False)
    (report,) = describe(model)
    assert ("from_the_future" in report.reason, report.advice) == (True, Remedy.UPGRADE)


def float_conv(g):
    return g.Conv(g.input(1, 4, 5, 5), g.normal(4, 4, 1, 1))


def fed_weight(g):
    return g.MatMul(
        g.qdq(g.input(2, 8), *IN), g.dq(g.given(g.weight(8, 8, top=SEVEN_BITS).values), g.given(np.array(0.01, f32)))
    )


def einsum(g):
    return g.Einsum(g.input(2, 8), g.dq_weight(8, 8, axis=1), equation="ab,bb->ab")


def weight_only_depthwise(g):
    return g.Conv(g.input(1, 4, 5, 5), g.dq_weight(4, 1, 3, 3, axis=0), group=4)


def batched_activations(g):
    return g.MatMul(g.input(2, 3, 8), g.input(2, 8, 3))


def projected_constant(g):
    return g.Add(g.input(2, 8), g.MatMul(g.Softmax(g.normal(1, 8)), g.normal(8, 8)))


def double_precision(g):
    return g.Cast(g.MatMul(g.input(2, 8, dtype=np.float64), np.eye(8)), to=TensorProto.FLOAT)


@pytest.mark.parametrize(
    ("build", "remedy"),
    [
        (float_conv, Remedy.QUANTIZE),
        (fed_weight, Remedy.STORE_CONSTANTS),
        (einsum, Remedy.EXPORT_MATMUL),
        (weight_only_depthwise, Remedy.QUANTIZE_ACTIVATIONS),
        (batched_activations, Remedy.NO_WEIGHT),
        (projected_constant, Remedy.NONE_NEEDED),
        (double_precision, Remedy.EXPORT_FLOAT32),
    ],
)
def test_each_reason_has_its_own_remedy(build, remedy):
    g = Graph()
    result = compare(g, build(g))
    assert [report.advice for report in result.reports] == [remedy]
    assert result.db > SUM
