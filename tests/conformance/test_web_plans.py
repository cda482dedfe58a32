"""What a plan tells onnxruntime-web about the parts of the graph that are left to it. No browser is needed."""

import json

import numpy as np
import onnx
from onnx import TensorProto

import octavo
from conformance.agreement import dequantized_input
from support.checks import as_written
from support.graphs import IN, MS, Graph


def parts_of_plan(model, folder):
    """docs/format.md has the layout."""
    octavo.optimize(model, folder / "model.octavo", target="web")
    data = (folder / "model.octavo").read_bytes()
    text, weights = np.frombuffer(data, "<u4", 2, 16).tolist()
    start = 64 + sum(-(-size // 64) * 64 for size in (text, weights))
    parts = [entry for entry in json.loads(data[64 : 64 + text])["steps"] if entry["kind"] == "graph"]
    return [onnx.load_from_string(data[start + part["offset"] :][: part["bytes"]]).graph for part in parts]


def test_sizes_after_a_pool_with_ceil_mode_are_true(tmp_path):
    g = Graph()
    y = g.MaxPool(dequantized_input(g, 1, 8, 5, 5), kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    model = g.model(g.Sin(g.qdq(y, *IN)))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    (truth,) = as_written(model, g.feed)
    (given,) = parts_of_plan(model, tmp_path)[-1].input
    assert {dim.dim_value for dim in given.type.tensor_type.shape.dim} <= {0, *truth.shape}


def test_a_value_that_onnx_cannot_type_may_cross_from_one_part_to_another(tmp_path):
    g = Graph()
    untyped = g.Inverse(g.given(g.normal(32, 32)), domain=MS)
    y = g.MatMul(g.Cast(untyped, to=TensorProto.FLOAT), g.dq_weight(32, 32, axis=1))
    parts = parts_of_plan(g.model(g.CDist(untyped, y, metric="sqeuclidean", domain=MS)), tmp_path)
    assert "CDist" in [node.op_type for node in parts[-1].node]
    assert all(value.type.tensor_type.elem_type for part in parts for value in part.input)
