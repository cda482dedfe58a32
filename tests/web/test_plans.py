"""How a graph is cut between the walker and onnxruntime-web. Strict plans are held to onnxruntime's own answers."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import octavo
from octavo.cli import main
from support import every_operator, recurrent
from support.checks import as_written, optimized
from support.graphs import IN, OUT, Graph
from web.models import assert_agree, layer, mixed, native

STATE = 40.0  # dB. Without FMA, a code of a recurrent layer's state may tip, and these states have few values.


def crossings(node, model, *feeds):
    result = node.run(node.prepare(model, strict=True), *feeds)
    assert_agree(result["answers"], [as_written(model, feed) for feed in feeds])
    return result["crossings"]


def ints(*values):
    return np.array(values, np.int64)


VIEWS = {
    "reshape": lambda g, y: g.Reshape(y, ints(0, -1, 2)),
    "reshape to a fed shape": lambda g, y: g.Reshape(y, g.given(ints(3, -1)), allowzero=1),
    "flatten": lambda g, y: g.Flatten(y, axis=-1),
    "flatten all": lambda g, y: g.Flatten(y, axis=0),
    "squeeze": lambda g, y: g.Squeeze(y, ints(-2)),
    "squeeze all": lambda g, y: g.Squeeze(y),
    "unsqueeze": lambda g, y: g.Unsqueeze(y, ints(-1, 1)),
    "transpose of nothing": lambda g, y: g.Transpose(y, perm=[0, 2, 1]),
    "shape": lambda g, y: g.Cast(g.Shape(y, start=-3, end=-1), to=TensorProto.INT32),
    "shape arithmetic": lambda g, y: g.Reshape(
        y, g.Concat(ints(2), g.Mul(g.Gather(g.Shape(y), ints(0)), ints(3)), axis=0)
    ),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_and_sizes_do_not_cross(node, view):
    g = Graph(view)
    y = g.dynamic_linear(g.given(g.normal(4, 1, 8), "x", batch=True), 8, 6)
    model = g.model([VIEWS[view](g, y), y])
    assert crossings(node, model, g.feed, g.feed | {"x": g.normal(1, 1, 8)}) == 0


def test_light_nodes_run_on_whichever_side_saves_a_crossing(node, tmp_path):
    g = Graph()
    before = g.Transpose(g.dynamic_linear(g.given(g.normal(8, 8)), 8, 8))
    between = g.Transpose(g.Sin(g.Sub(g.given(g.normal(8)), before)))
    model = g.model(g.Transpose(g.dynamic_linear(g.Cos(between), 8, 6)))
    assert crossings(node, model, g.feed) == 1
    reports = octavo.optimize(model, tmp_path / "plan", target="web")
    assert reports.crossings == [["Transpose", "Sub", "Sin", "Transpose", "Cos"]]


def test_what_follows_from_constants_serves_both_sides(node):
    g = Graph()
    table = g.Transpose(g.dq_weight(8, 4, axis=1))
    y = g.Max(g.dynamic_linear(g.Sub(table, g.given(g.normal(4, 8))), 8, 8), table)
    y = g.Div(table, g.Add(g.dynamic_linear(y, 8, 8), np.float32(9)))
    assert crossings(node, g.model([y, table]), g.feed, g.feed) == 1


def test_the_command_lists_the_crossings(tmp_path, capsys):
    for model in layer()[0], mixed():
        onnx.save(model, tmp_path / "model.onnx")
        assert main(["optimize", "--target", "web", str(tmp_path / "model.onnx"), str(tmp_path / "plan")]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert printed[1] == "No crossings: the plan runs without onnxruntime-web."
    assert printed[3] == "1 crossing: the plan needs onnxruntime-web, for these nodes."
    assert "Sin" in printed[4]


def test_old_opsets_give_axes_as_attributes(node):
    g = Graph()
    y = g.Squeeze(g.Unsqueeze(g.dynamic_linear(g.input(4, 8), 8, 6), axes=[0, 2]), axes=[0])
    assert crossings(node, g.model(y, opset=11), g.feed) == 0


def test_an_empty_batch(node):
    model, _ = layer()
    feed = {"x": np.zeros((0, 8), np.float32)}
    assert node.run(node.prepare(model), feed)["answers"][0][0].shape == (0, 5)


def test_nodes_beside_the_main_path_share_one_graph(node):
    g = Graph()
    y, side = g.input(4, 8), g.input(4, 8)
    for _ in range(4):
        side = g.Cos(side)
        y = g.Add(g.dynamic_linear(y, 8, 8), side)
    assert crossings(node, g.model(y), g.feed) == 1


def test_values_and_shared_weights_reach_later_graphs(node):
    g = Graph()
    shared, first = g.dq_weight(4, 8, axis=1), g.Cos(g.given(g.normal(4, 8)))
    y = first
    for _ in range(2):
        y = g.Max(g.Sin(g.dynamic_linear(y, 8, 8)), shared, first)
    assert crossings(node, g.model([y, first, shared]), g.feed) == 3


def test_the_first_and_last_quantizers_do_not_cross(node):
    g = Graph()
    y = g.qdq(g.MatMul(g.qdq(g.input(4, 8), *IN), g.dq_weight(8, 6, axis=1, unsigned=True)), *OUT)
    assert crossings(node, g.model(y), g.feed) == 0


def test_a_model_with_nothing_of_ours(node):
    g = Graph()
    assert crossings(node, g.model(g.Sin(g.Cast(g.given(ints(1, 2, 3)), to=TensorProto.FLOAT))), g.feed) == 1


def test_an_initializer_that_is_an_input_is_a_default(node):
    g = Graph()
    offset = g.name(g.normal(6))
    g.inputs.append(helper.make_tensor_value_info(offset, TensorProto.FLOAT, [6]))
    model = g.model(g.Max(g.dynamic_linear(g.input(4, 8), 8, 6), offset))
    crossings(node, model, g.feed, g.feed | {offset: g.normal(6)}, g.feed)


def branching():
    g = Graph()
    outer = g.dynamic_linear(g.input(4, 8), 8, 8)

    def branch():
        return [helper.make_tensor_value_info(g.dynamic_linear(g.Identity(outer), 8, 8), TensorProto.FLOAT, None)]

    y = g.If(g.given(np.array(True), "which"), then_branch=g.body(branch), else_branch=g.body(branch))
    return g.model(g.dynamic_linear(y, 8, 3)), g.feed


def test_bodies_run_in_onnxruntime(node, tmp_path):
    model, feed = branching()
    assert crossings(node, model, feed, feed | {"which": np.array(False)}) == 1
    reports = octavo.optimize(model, tmp_path / "plan", target="web")
    assert sorted(report.runs_in == "octavo" for report in reports) == [False, False, True, True]


def test_an_optimized_model_can_be_prepared_unless_its_bodies_are(node):
    model, feed = layer()
    assert_agree(node.run(node.prepare(optimized(model)[0]), feed)["answers"], native(model, feed))
    with pytest.raises(octavo.ModelError, match="give the original model"):
        node.prepare(optimized(branching()[0])[0])


def test_a_sequence_cannot_cross(tmp_path):
    g = Graph()
    with pytest.raises(octavo.ModelError, match=r"cannot be prepared for the web: .* cannot hold its type"):
        octavo.optimize(g.model(g.SequenceConstruct(g.input(2, 2))), tmp_path / "plan", target="web")
    assert not list(tmp_path.iterdir())


def test_the_command_reads_external_data(node, tmp_path):
    model, feed = layer()
    truth = native(model, feed)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert main(["optimize", "--target", "web", str(tmp_path / "model.onnx"), str(node.folder / "command")]) == 0
    assert_agree(node.run("command", feed)["answers"], truth)


def test_recurrent_layers_stacks_and_volumes(node):
    g = Graph()
    model = g.model(every_operator.sequences_and_volumes(g))
    assert_agree(node.run(node.prepare(model), g.feed)["answers"], native(model, g.feed), db=STATE)


def test_a_stream_of_single_frames(node):
    g = Graph()
    x, h = g.free(g.normal(1, 1, 24), 0), g.given(g.normal(1, 1, 20) / 2)
    features = g.dynamic_linear(x, 24, 24)
    y, last = recurrent.layer(g, features, 24, 20, "GRU", after=("", h), direction="forward", linear_before_reset=1)
    model, feeds = g.model([g.Squeeze(y, ints(1)), last]), [g.feed, g.feed | {x: g.normal(7, 1, 24)}]
    result = node.run(node.prepare(model), *feeds)
    assert result["crossings"] == 0
    assert_agree(result["answers"], native(model, *feeds), db=STATE)
