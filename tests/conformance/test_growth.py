"""Rewriting takes work and memory in step with the model. Lines of Python and bytes are counted; nothing is timed."""

import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from numpy import float32 as f32
from onnx import TensorProto, helper

import octavo
from conformance.agreement import assert_agrees, dequantized_input, ints, model_of
from support.checks import options
from support.graphs import IN, Graph
from support.versions import need_onnxruntime


def lines_run(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def peak_bytes(work):
    """Of Python's objects and NumPy's arrays."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def define(g, name, inputs, nodes):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    g.functions.append(helper.make_function("local", name, inputs, ["result"], nodes, opsets))


def calls_of_a_function(g, count):
    define(
        g,
        "F",
        ["a"],
        [helper.make_node("Neg", ["a"], ["t"], "first"), helper.make_node("Tanh", ["t"], ["result"], "second")],
    )
    y = g.linear(g.input(2, 16), 16, 16)
    for _ in range(4 * count):
        y = g.F(y, domain="local")
    return y


def convolutions(g, count):
    y = g.input(1, 4, 3, 3)
    for _ in range(count):
        y = g.Relu(g.conv(g.qdq(y, *IN), IN, 4, 4, 1, 1))
    return y


def readers_of_one_value(g, count):
    x = g.input(2, 16)
    return g.Sum(*(g.dynamic_linear(x, 16, 16) for _ in range(count)))


def a_run_of_activations(g, count):
    y = g.qdq(g.input(2, 16), *IN)
    for _ in range(60 + 3 * count):  # More than one table takes in.
        y = g.Tanh(y)
    return g.qdq(y, *IN)


@pytest.mark.parametrize("build", [calls_of_a_function, convolutions, readers_of_one_value, a_run_of_activations])
def test_each_further_layer_costs_the_same(tmp_path, build):
    def work(count):
        g = Graph()
        model = g.model(build(g, count))
        return lines_run(lambda: octavo.optimize(model, tmp_path / "model.onnx"))

    _, small, middle, large = map(work, (1, 4, 12, 20))  # The first run fills caches.
    # Quadratic work would make the second difference larger than the first, by up to two thirds.
    assert large - middle < 1.03 * (middle - small)


def test_a_weight_that_many_layers_share_is_held_once(tmp_path):
    g = Graph()
    y, weight = g.input(1, 1024), g.dq_weight(1024, 1024, axis=1)
    for _ in range(40):
        y = g.Tanh(g.MatMul(g.qdq(y, *IN), weight))
    model = g.model(y)
    # Packing needs a few copies for a while.
    assert peak_bytes(lambda: octavo.optimize(model, tmp_path / "model.onnx")) < 20 * 2**20
    assert (tmp_path / "model.onnx").stat().st_size < 2 * model.ByteSize()


def test_a_depthwise_transposed_convolution_keeps_its_size(tmp_path):
    g = Graph()
    x, weight = dequantized_input(g, 1, 20, 4, 4), g.dq(*g.weight(20, 1, 64, 64))
    model = g.model(g.qdq(g.ConvTranspose(x, weight, strides=[32, 32], group=20), *IN))
    octavo.optimize(model, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 10 * model.ByteSize()


DOUBLINGS = {
    "Concat": lambda g, table: g.Concat(table, table, axis=0),
    "Tile": lambda g, table: g.Tile(table, ints(2)),
    "Add": lambda g, table: g.Reshape(g.Add(g.Unsqueeze(table, ints(1)), f32([0, 1])), ints(-1)),
    "Gather": lambda g, table: g.Reshape(g.Gather(g.Unsqueeze(table, ints(0)), ints(0, 0)), ints(-1)),
}


@pytest.mark.parametrize("double", DOUBLINGS.values(), ids=DOUBLINGS)
def test_folding_is_bounded(tmp_path, double):
    g = Graph()
    x, table = g.input(2, 16), g.ConstantOfShape(ints(4096))
    for _ in range(10):  # To 16 MB.
        table = double(g, table)
    model = g.model(g.Add(g.linear(x, 16, 16), g.Gather(table, g.Shape(x, end=1))))
    assert peak_bytes(lambda: octavo.optimize(model, tmp_path / "model.onnx")) < 8 * 2**20
    assert (tmp_path / "model.onnx").stat().st_size < 2**20


def test_branches_nested_through_functions():
    """Inlined, they would be deeper than Protobuf can read."""
    need_onnxruntime(32, "may take exponential time over nested branches")

    def branch(node):
        return helper.make_graph(
            [node], "branch", [], [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None)]
        )

    g, inner = Graph(), helper.make_node("Neg", ["a"], ["t"])
    for depth in range(40):
        branches = {"then_branch": branch(inner), "else_branch": branch(helper.make_node("Abs", ["a"], ["e"]))}
        define(g, f"F{depth}", ["a", "c"], [helper.make_node("If", ["c"], ["result"], **branches)])
        inner = helper.make_node(f"F{depth}", ["a", "c"], ["t"], domain="local")
    x = g.given(g.normal(3, 16))
    model = g.model(g.F39(x, g.given(np.array(True)), domain="local"))
    (y,) = octavo.InferenceSession(model, options()).run(None, g.feed)
    np.testing.assert_array_equal(y, -g.feed[x])


def test_a_long_run_of_products_beside_a_dynamic_layer():
    """It is longer than Python's stack is deep."""
    g = Graph()
    factor = x = g.given(g.normal(3, 16))
    for _ in range(1200):
        factor = g.Mul(factor, f32(1.0001))
    # Each Mul rounds, so that merging their factors could move the result by 1200 half units in the last place.
    assert_agrees(model_of(g, g.Mul(g.dynamic_linear(x, 16, 16, bias=False), factor)), g.feed, tolerance=1e-4)


def test_too_many_calls_are_refused_before_they_are_inlined(tmp_path):
    g = Graph()
    define(g, "F0", ["a"], [helper.make_node("Neg", ["a"], ["result"])])
    for depth in range(1, 22):
        calls = [helper.make_node(f"F{depth - 1}", [x], [y], domain="local") for x, y in (("a", "t"), ("t", "result"))]
        define(g, f"F{depth}", ["a"], calls)
    g.F21(g.input(2, 4), domain="local")
    graph = helper.make_graph(g.nodes, "large", g.inputs, [onnx.ValueInfoProto(name=g.nodes[0].output[0])])
    model = helper.make_model(graph, opset_imports=g.functions[0].opset_import, functions=g.functions, ir_version=10)
    assert lines_run(lambda: assert_too_large(model, tmp_path)) < 200_000


def test_too_many_nodes_are_refused_before_they_are_read(tmp_path):
    model = helper.make_model(helper.make_graph([], "large", [], []), ir_version=10)
    one_node = onnx.GraphProto(node=[onnx.NodeProto(op_type="Neg")]).SerializeToString()
    model.graph.MergeFromString(one_node * 2_000_001)
    assert lines_run(lambda: assert_too_large(model, tmp_path)) < 200_000


def assert_too_large(model, folder):
    with pytest.raises(octavo.ModelError, match=r"too large.*2,000,000") as refusal:
        octavo.optimize(model, folder / "model.onnx")
    assert "valid" not in str(refusal.value)
