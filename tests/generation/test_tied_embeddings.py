"""A table that is both the embedding and the last layer's weight is stored once."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.checks import ROUNDING, compare, compare_model, plain_session
from support.graphs import MS, Graph
from support.versions import need_onnxruntime

ROWS, WIDTH = 1001, 96


def ids(g, dtype=np.int64):
    return g.given(np.array([[0, 17, ROWS - 1], [-1, 500, -ROWS]], dtype), "ids")


def assert_stored_once(result, table_bytes):
    assert result.ours["GatherColumns"] == 1
    assert sum(len(tensor.raw_data) >= table_bytes for tensor in result.model.graph.initializer) == 1


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, False), (8, True)])
def test_in_blocks(bits, has_zeros):
    need_onnxruntime(23, "gathers no blocks of bytes")
    g = Graph()
    codes = g.name(g.rng.integers(0, 256, (ROWS, 3, 4 * bits), np.uint8))
    grid = [g.name(g.rng.uniform(0.01, 0.1, (ROWS, 3)).astype(np.float32))]
    grid += [g.name(g.rng.integers(0, 256, (ROWS, -(-3 * bits // 8)), np.uint8))] * has_zeros
    sizes = {"bits": bits, "block_size": 32, "domain": MS}
    x = g.GatherBlockQuantized(g.Reshape(codes, np.array([ROWS, -1])), ids(g), *grid, **sizes)
    result = compare(g, [x, g.MatMulNBits(g.Tanh(x), codes, *grid, K=WIDTH, N=ROWS, **sizes)], strict=True)
    assert_stored_once(result, ROWS * WIDTH * bits // 8)
    np.testing.assert_array_equal(result.answer[0], result.truth[0])
    assert result.db > ROUNDING


@pytest.mark.parametrize("form", ["floats", "gemm", "dequantized", "dequantized after"])
def test_other_tables(form):
    g = Graph()
    if is_float := form in {"floats", "gemm"}:
        table = g.name(g.normal(ROWS, WIDTH))
    else:
        codes, *grid = map(g.name, g.weight(ROWS, WIDTH, unsigned=True))
        table = g.dq(codes, *grid)
    x = g.dq(g.Gather(codes, ids(g)), *grid) if form == "dequantized after" else g.Gather(table, ids(g, np.int32))
    y = g.Gemm(g.Flatten(x, axis=2), table, transB=1) if form == "gemm" else g.MatMul(g.Tanh(x), g.Transpose(table))
    result = compare(g, [x, y], strict=True)
    assert_stored_once(result, ROWS * WIDTH * (4 if is_float else 1))
    np.testing.assert_array_equal(result.answer[0], result.truth[0])
    assert result.db > ROUNDING
    with pytest.raises(Exception, match=f"index {ROWS} is beyond the table"):
        plain_session(result.model).run(None, {"ids": np.full_like(g.feed["ids"], ROWS)})


def test_a_table_that_only_looks_like_the_weight():
    g = Graph()
    table = g.normal(ROWS, WIDTH)
    weight = table.T.copy()
    weight[-1, -1] += 1
    result = compare(g, g.MatMul(g.Gather(table, ids(g)), weight))
    assert result.ours == {"FloatLinear": 1}
    assert result.db > ROUNDING


@pytest.mark.parametrize("cached", [False, True])
def test_both_branches_of_a_merged_decoder_share_it(cached):
    g = Graph()
    (codes, *grid), indices = map(g.name, g.weight(ROWS, WIDTH, unsigned=True)), ids(g)

    def branch():
        x = g.dynamic_linear(g.dq(g.Gather(codes, indices), *grid), WIDTH, WIDTH)
        logits = g.MatMul(x, g.Transpose(g.dq(codes, *grid), perm=[1, 0]))
        return [helper.make_tensor_value_info(logits, TensorProto.FLOAT, None)]

    y = g.If(g.given(np.array([cached])), then_branch=g.body(branch), else_branch=g.body(branch))
    result = compare_model(g.model(y), g.feed)
    assert (result.ours["GatherColumns"], result.ours["BlockLinear"], result.theirs) == (2, 2, {"If": 1})
    assert sum(len(tensor.raw_data) >= ROWS * WIDTH for tensor in result.model.graph.initializer) == 1
    assert result.db > 35  # Activations are rounded to 8 bits twice.
