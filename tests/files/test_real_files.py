import numpy as np
import onnx
import pytest
from numpy import float32 as f32
from onnx import TensorProto, helper

import octavo
from support.checks import (
    HEAVY,
    ROUNDING,
    SUM,
    as_written,
    compare,
    compare_model,
    decibels,
    optimized,
    options,
    plain_session,
)
from support.graphs import IN, OUT, SEVEN_BITS, Graph


def info(name, dtype=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, dtype, shape)


@pytest.fixture
def layer():
    g = Graph()
    return g.model(g.dynamic_linear(g.input(9, 40), 40, 64)), g.feed


@pytest.fixture
def external(tmp_path, layer):
    path = tmp_path / "mon modèle" / "é t é.onnx"
    path.parent.mkdir()
    model = onnx.ModelProto()
    model.CopyFrom(layer[0])
    onnx.save(model, path, save_as_external_data=True, location="poids é.bin", size_threshold=100)
    return path


def test_external_data_and_odd_paths(tmp_path, layer, external):
    before = {path: path.read_bytes() for path in external.parent.iterdir()}
    (truth,) = as_written(*layer)
    assert decibels(truth, octavo.InferenceSession(external, strict=True).run(None, layer[1])[0]) > SUM
    for _ in range(2):  # The second replaces the first.
        octavo.optimize(external, tmp_path / "où.onnx", strict=True)
    assert before == {path: path.read_bytes() for path in external.parent.iterdir()}
    (external.parent / "poids é.bin").unlink()
    assert decibels(truth, plain_session(str(tmp_path / "où.onnx")).run(None, layer[1])[0]) > SUM


def test_optimize_never_harms_its_input(external):
    for target in external, external.with_name("poids é.bin"):
        with pytest.raises(ValueError, match="is one of the inputs"):
            octavo.optimize(external, target)


def test_a_failed_write_leaves_the_old_file(tmp_path, layer, monkeypatch):
    def fill_the_disk(model, path, data_name):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    (tmp_path / "out.onnx").write_bytes(b"old")
    monkeypatch.setattr("octavo.files.serializing.write", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        octavo.optimize(layer[0], tmp_path / "out.onnx")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out.onnx", b"old")]


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data[:1]:
            entry.value = location
    path.write_bytes(model.SerializeToString())


def link_outside(path):
    data = path.with_name("poids é.bin")
    data.symlink_to(data.rename(path.parents[1] / "elsewhere.bin"))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "cut short"),
        (lambda path: path.write_bytes(b""), "not an ONNX model"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n"), "Git LFS"),
        (lambda path: path.with_name("poids é.bin").unlink(), "poids é.bin', which is missing"),
        (lambda path: path.with_name("poids é.bin").write_bytes(b"x"), "poids é.bin', which is cut short"),
        (lambda path: relocate(path, "../other.bin"), "outside its folder"),
        (lambda path: relocate(path, str(path.with_name("poids é.bin"))), "outside its folder"),
        (link_outside, "outside its folder"),
    ],
)
def test_bad_files_get_one_line(tmp_path, external, damage, cause):
    damage(external)
    for attempt in (
        lambda: octavo.optimize(external, tmp_path / "out.onnx"),
        lambda: octavo.InferenceSession(external, options()),
    ):
        with pytest.raises(octavo.ModelError, match=cause) as caught:
            attempt()
        assert external.name in str(caught.value)
        assert "\n" not in str(caught.value)
    assert not (tmp_path / "out.onnx").exists()


def test_a_model_in_the_hubs_cache_is_a_set_of_links(tmp_path, layer, external):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for path in external.parent.iterdir():
        (snapshot / path.name).symlink_to(path)
    octavo.optimize(snapshot / external.name, tmp_path / "out.onnx", strict=True)
    assert decibels(as_written(*layer)[0], plain_session(str(tmp_path / "out.onnx")).run(None, layer[1])[0]) > SUM


def test_a_tensor_that_lies_about_its_size(layer):
    layer[0].graph.initializer[0].dims[0] = 2**40
    with pytest.raises(octavo.ModelError, match="holds 2560 bytes"):
        optimized(layer[0])


def test_a_cycle(layer):
    layer[0].graph.node[0].input[0] = layer[0].graph.output[0].name
    with pytest.raises(octavo.ModelError, match="cycle"):
        optimized(layer[0])


def test_functions_that_would_inline_to_billions_of_nodes():
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]

    def call(level, x, y):
        return helper.make_node(f"F{level}", [x], [y], domain="local") if level else helper.make_node("Neg", [x], [y])

    functions = [
        helper.make_function("local", f"F{i + 1}", ["a"], ["c"], [call(i, "a", "b"), call(i, "b", "c")], opsets)
        for i in range(32)
    ]
    graph = helper.make_graph([call(32, "x", "y")], "bomb", [info("x")], [info("y")])
    with pytest.raises(octavo.ModelError, match="more than 2,000,000 nodes"):
        optimized(helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10))


def test_loop_and_scan_share_an_outer_weight():
    g = Graph()
    x, weight = g.given(g.normal(5, 40)), [g.name(part) for part in g.weight(40, 40, axis=1, top=SEVEN_BITS)]

    def step(state, shape=None):
        return info(g.Tanh(g.MatMul(g.qdq(state, *IN), g.dq(*weight, axis=1))), shape=shape)

    flags = info("i", TensorProto.INT64, []), info("go", TensorProto.BOOL, [])
    loop = g.body(lambda: [info(g.Identity("go"), TensorProto.BOOL, []), step("state")], *flags, info("state"))
    scan = g.body(lambda: [step("row", [40])], info("row", shape=[40]))
    result = compare(g, [g.Loop(np.int64(3), "", x, body=loop), g.Scan(x, body=scan, num_scan_inputs=1)])
    assert result.db > SUM
    assert result.ours == {"Linear": 2}
    assert sum(len(tensor.dims) == 4 for tensor in result.model.graph.initializer) == 1


def test_local_functions():
    g = Graph()
    x = g.input(9, 40)
    nodes = [helper.make_node("DequantizeLinear", ["w", "s"], ["f"]), helper.make_node("MatMul", ["x", "f"], ["y"])]
    g.functions.append(
        helper.make_function("local", "Layer", ["x", "w", "s"], ["y"], nodes, [helper.make_opsetid("", 17)])
    )
    for _ in range(2):
        x = g.Layer(g.qdq(x, *IN), *g.weight(40, 40)[:2], domain="local")
    result = compare(g, x)
    assert result.db > SUM
    assert result.ours == {"Linear": 2}


def test_unknown_domains_and_metadata_are_kept():
    g = Graph()
    model = g.model(g.dynamic_linear(g.Mystery(g.input(9, 40), domain="com.example", knob=3), 40, 8))
    model.doc_string, model.producer_name = "notes", "someone"
    helper.set_model_props(model, {"labels": "a,b"})
    rewritten, _ = optimized(model)
    assert [node.op_type for node in rewritten.graph.node] == ["Mystery", "Linear"]
    assert rewritten.graph.node[0].attribute == model.graph.node[0].attribute
    for field in "doc_string", "producer_name", "metadata_props":
        assert getattr(rewritten, field) == getattr(model, field)
    assert (rewritten.graph.input, rewritten.graph.output) == (model.graph.input, model.graph.output)


def test_old_models_list_their_constants_as_inputs():
    g = Graph()
    model = g.model(g.MatMul(g.qdq(g.input(9, 40), *IN), g.dq(*g.weight(40, 8))), opset=10, ir_version=3)
    model.graph.input.extend(info(tensor.name, tensor.data_type, tensor.dims) for tensor in model.graph.initializer)
    result = compare_model(model, g.feed)
    assert result.db > SUM
    assert result.ours == {"Linear": 1}


def test_float16_graphs():
    g = Graph()
    grid, w = (np.float16(0.027), IN.zero), g.weight(8, 8, 3, 3, axis=0)
    y = g.Conv(
        g.qdq(g.input(2, 8, 9, 9, dtype=np.float16), *grid),
        g.dq(w.values, w.scale.astype(np.float16), axis=0),
        g.bias(8).astype(np.float16),
    )
    result = compare(g, g.Relu(y), opset=19)
    assert result.db > SUM  # float16 itself keeps about 66 dB.
    assert not result.theirs.keys() & HEAVY


def test_an_optimized_model_again(layer):
    once, _ = optimized(layer[0])
    twice, _ = optimized(once)
    np.testing.assert_array_equal(
        plain_session(twice).run(None, layer[1]), octavo.InferenceSession(once).run(None, layer[1])
    )


def test_outputs_that_are_inputs_or_each_other():
    g = Graph()
    x = g.input(9, 40)
    y = g.linear(x, 40, 8)
    codes = g.q(y, *OUT)
    result = compare(g, [g.Identity(x), y, g.Identity(y), codes, g.q(g.dq(codes, *OUT), *OUT)])
    assert result.db > 40  # A stray code in 72.
    assert result.ours["FloatLinear"] == 1


@pytest.mark.parametrize("scale", [0, -0.03, np.inf, np.nan])
@pytest.mark.parametrize("where", ["input", "weight", "output"])
@pytest.mark.parametrize("op_type", ["Conv", "MatMul"])
def test_bad_scales_are_computed_as_written(op_type, where, scale):
    g = Graph()
    scales = {"input": IN.scale, "weight": f32(0.002), "output": OUT.scale} | {where: f32(scale)}
    x = g.dq(g.given(g.rng.integers(0, 256, (2, 8, 8), np.uint8)), scales["input"], IN.zero)
    y = g.node(
        op_type, x, g.dq(g.weight(*(8, 8, 3) if op_type == "Conv" else (8, 8)).values, scales["weight"], np.int8(0))
    )
    result = compare(g, g.q(y, scales["output"], OUT.zero))
    assert result.most_steps <= 1
    assert result.reports[0].arithmetic == "int8" or "scale" in result.reports[0].reason


@pytest.mark.parametrize("op_type", ["Conv", "MatMul"])
def test_sums_that_could_overflow_are_computed_as_written(op_type):
    g = Graph()
    x, w = ((1, 70000, 1), (2, 70000, 1)) if op_type == "Conv" else ((1, 70000), (70000, 2))
    y = g.node(
        op_type,
        g.dq(g.given(np.full(x, 255, np.uint8)), f32(1), np.uint8(0)),
        g.dq(np.full(w, 127, np.int8), f32(1), np.int8(0)),
    )
    result = compare(g, g.qdq(y, f32(1e7), np.uint8(0)))
    assert result.db > ROUNDING
    assert "overflow" in result.reports[0].reason
