import json
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import helper

import octavo
from octavo.analysis import summary
from octavo.analysis.explanation import explain_model
from octavo.analysis.profiling import _microseconds
from octavo.cli import main
from octavo.files import model_files
from octavo.files.invented_feeds import make_feed
from support.graphs import Graph
from support.small_models import FEED, dynamic, matrices, mlp, rows, save, static


def test_reads_from_stock_which_nodes_are_float(tmp_path):
    model = dynamic(mlp(tmp_path / "m.onnx"), nodes_to_exclude=["second"])
    nodes = octavo.explain(model, inputs=FEED)
    assert [node.stock_arithmetic for node in nodes] == ["int8", "float", "int8"]
    assert [node.arithmetic for node in nodes] == ["int8", "float", "int8"]
    assert [bool(node.reason and node.advice) for node in nodes] == [False, True, False]
    assert 0 < sum(node.stock_share for node in nodes) <= 1 + 1e-9
    assert 0 < sum(node.share for node in nodes) <= 1 + 1e-9


def test_sees_the_fusion_that_stock_makes_of_qdq(tmp_path):
    nodes = octavo.explain(static(mlp(tmp_path / "m.onnx"), "QDQ"), measure=True)
    assert [node.stock_operator for node in nodes] == ["QLinearMatMul"] * 3


@pytest.mark.parametrize("named", [True, False])
def test_merged_projections_are_one_row(tmp_path, named):
    nodes = [helper.make_node("MatMul", ["x", f"w{i}"], [f"y{i}"], f"p{i}") for i in range(3)]
    source = save(tmp_path / "m.onnx", nodes, [rows("x")], [rows(f"y{i}") for i in range(3)], matrices(3))
    model = onnx.load(dynamic(source))
    for node in () if named else model.graph.node:
        node.name = ""
    (row,) = octavo.explain(model, measure=True)
    assert len(row.covers) == 3
    assert row.stock_arithmetic == "int8"


def test_nothing_is_run_by_default_nor_in_stock_once_optimized(tmp_path):
    model = dynamic(mlp(tmp_path / "m.onnx"))
    assert octavo.explain(model) == octavo.optimize(model, tmp_path / "fast.onnx")
    nodes = octavo.explain(tmp_path / "fast.onnx", measure=True)
    assert [(node.arithmetic, node.stock_share) for node in nodes] == [("int8", None)] * 3


def stack_of_layers(widths):
    g = Graph()
    x = g.input(40, widths[0])
    for number, (depth, columns) in enumerate(pairwise(widths)):
        x = g.Softmax(g.dynamic_linear(x, depth, columns))
        next(node for node in reversed(g.nodes) if node.op_type == "MatMulInteger").name = f"/block.{number}/fc1"
    return g.model(g.CumSum(x, np.array(0)))


def test_light_nodes_complete_the_time():
    nodes = octavo.explain(stack_of_layers([64] * 3), light=True)
    assert sum(node.share for node in nodes) == pytest.approx(1)
    assert [(node.operator, node.runs_in) for node in nodes if not node.arithmetic][-1] == ("CumSum", "onnxruntime")


def test_the_table_groups_repeated_layers_and_adds_up(tmp_path, capsys):
    onnx.save(stack_of_layers([32, 64, 64, 64, 64, *range(8, 24)]), path := tmp_path / "m.onnx")
    assert main(["explain", str(path)]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.rstrip().endswith("%")]
    assert " more rows" in rows[-1]
    explanation = explain_model(model_files.load(path), "m", False, make_feed(model_files.load(path)))
    assert explanation.repeated == [[f"/block.{number}/fc1" for number in (1, 2, 3)]]
    grouped, every = (summary.rows(explanation, grouped) for grouped in (True, False))
    assert "/block.*/fc1 x3" in {row.name for row in grouped}
    for table in grouped, every, summary.shortened(grouped, 3):
        assert sum(row.share or 0 for row in table) == pytest.approx(1)
        assert sum(row.stock_share or 0 for row in table) == pytest.approx(1)


def test_branches_with_the_same_names_count_once():
    g = Graph()
    x = g.input(40, 64)

    def branch():
        y = g.dynamic_linear(x, 64, 64)
        g.nodes[1].name = "projection"
        return [helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None)]

    y = g.If(g.given(np.array(True)), then_branch=g.body(branch), else_branch=g.body(branch))
    nodes = octavo.explain(g.model(y), inputs=g.feed, light=True)
    assert sum(node.share for node in nodes) == pytest.approx(1)
    assert sorted(node.stock_share > 0 for node in nodes if node.arithmetic) == [False, True]


def test_a_container_gets_what_its_body_leaves():
    def event(name, start, duration):
        return {"name": f"{name}_kernel_time", "ts": start, "dur": duration, "args": {"op_name": name.upper()}}

    first_run = {"name": "model_run", "ts": 0, "dur": 100}
    events = [
        first_run,
        event("a", 10, 50),
        event("a", 112, 20),
        event("a", 134, 20),
        event("loop", 100, 90),
        event("b", 192, 5),
    ]
    assert _microseconds(json.dumps(events), {"loop"}) == {("a", "A"): 40, ("loop", "LOOP"): 46, ("b", "B"): 5}


def test_a_model_that_only_octavo_runs():
    """onnxruntime refuses the zero points that its own quantizer writes for a stack of weights."""
    g = Graph()
    codes, scale, zero = g.DynamicQuantizeLinear(g.input(1, 9, 32), outputs=3)
    sums = g.MatMulInteger(codes, g.rng.integers(-99, 99, (3, 32, 8), np.int8), zero, np.zeros(8, np.int8))
    model = g.model(g.Mul(g.Cast(sums, to=onnx.TensorProto.FLOAT), g.Mul(scale, g.spread(8))))
    (node,) = octavo.explain(model, inputs=g.feed)
    assert (node.operator, node.share, node.stock_share) == ("StackedLinear", 1, None)
