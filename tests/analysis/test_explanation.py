import onnx
import pytest
from onnx import helper

import octavo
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
