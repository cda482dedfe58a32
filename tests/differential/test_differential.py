"""Runs the command on its first seeds, and checks that the comparison can fail."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import octavo
from differential import check as checking
from differential.builder import PROMISED
from differential.check import Failure, check
from differential.generate import Case
from differential.shrink import show, shrink
from support.graphs import IN, OUT, Graph
from support.versions import need_onnxruntime

GRAPHS = 100  # For each seed of the test.


@pytest.mark.seeds(2)
def test_random_graphs(seed):
    """In a process of its own, since some of them crash onnxruntime."""
    need_onnxruntime(32, "has faults in its optimizer that the random graphs run into")
    command = [sys.executable, "-m", "differential", str(seed * GRAPHS), str(GRAPHS)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    passed, lowered = (int(re.search(rf"(\d+) {words}", done.stdout)[1]) for words in ("passed", r"of \d+ heavy"))
    assert passed > 0.8 * GRAPHS
    assert lowered > GRAPHS


@pytest.fixture
def case():
    g = Graph()
    y = g.Sin(g.dynamic_linear(g.Abs(g.input(4, 32)), 32, 32))
    y = g.MatMul(g.qdq(y, *IN), g.dq_weight(32, 24, axis=1, unsigned=True))
    g.nodes[-1].doc_string = PROMISED
    return Case(g.model(g.Cos(g.qdq(g.Add(y, g.bias(24)), *OUT))), [g.feed])


def spoil(monkeypatch, change):
    """Octavo then gets a changed model, as if a rule had made that change."""

    def changed(model):
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        change(copy.graph)
        return copy

    real = checking.open_session
    monkeypatch.setattr(checking, "open_session", lambda model, *rest, **more: real(changed(model), *rest, **more))


def nudge_bias(graph):
    """One column, by three steps of its grid."""
    for tensor in graph.initializer:
        if any(node.op_type == "Add" and tensor.name in node.input for node in graph.node) and tensor.dims == [24]:
            bias = numpy_helper.to_array(tensor) + np.eye(24, dtype=np.float32)[0] * 3 * OUT.scale
            tensor.CopyFrom(numpy_helper.from_array(bias, tensor.name))


def flatten_output(graph):
    graph.node[-1].op_type = "Flatten"
    graph.node[-1].attribute.append(onnx.helper.make_attribute("axis", 0))


def rename_batch(graph):
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "other"


@pytest.mark.parametrize(("strict", "saves"), [(True, False), (False, True)])
def test_a_sound_case_passes(case, strict, saves):
    result = check(case, strict, saves)
    assert (result.heavy, result.lowered, result.promised, result.feeds) == (2, 2, 1, 1)


@pytest.mark.parametrize(
    ("change", "kind"),
    [(nudge_bias, "wrong values"), (flatten_output, "wrong shape or type"), (rename_batch, "reports another shape")],
)
def test_a_fault_is_noticed(monkeypatch, case, change, kind):
    spoil(monkeypatch, change)
    with pytest.raises(Failure, match=kind):
        check(case)


def test_a_node_that_is_not_lowered_is_noticed():
    g = Graph()
    y = g.Conv(g.input(1, 2, 3, 3, 3), g.normal(2, 2, 1, 1, 1))
    g.nodes[-1].doc_string = PROMISED
    with pytest.raises(Failure, match="not lowered"):
        check(Case(g.model(y), [g.feed]))


def test_falling_back_is_noticed(monkeypatch, case):
    def fall_back(*arguments, **keywords):
        warnings.warn("a rule raised", octavo.RewriteWarning, stacklevel=1)

    monkeypatch.setattr(octavo, "InferenceSession", fall_back)
    with warnings.catch_warnings(action="ignore"), pytest.raises(Failure, match="a rule raised"):
        check(case)


def test_shrinking_keeps_only_what_fails(case):
    small = shrink(case, lambda smaller: any(node.op_type == "Sin" for node in smaller.model.graph.node))
    assert [node.op_type for node in small.model.graph.node] == ["Sin"]
    assert "Sin(" in show(small)
