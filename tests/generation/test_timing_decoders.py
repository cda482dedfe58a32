"""`explain` and `bench` on decoders."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper

import octavo
from octavo.cli import main
from octavo.files.invented_feeds import make_feed
from support import decoders
from support.checks import as_written
from support.decoders import DEPTH, KV_HEADS
from support.graphs import Graph
from support.versions import need_onnxruntime


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("octavo.analysis.benchmark._megabytes", lambda *_: 0.0)  # It starts a process for each engine.
    monkeypatch.setattr("octavo.analysis.timing._TURN_SECONDS", 0)
    decoders.genai_folder(tmp_path / "chat", decoders.decoder(Graph(), tied=False))

    def call(line, status=0):
        capfd.readouterr()
        assert main(line.split()) == status
        printed = capfd.readouterr()
        return json.loads(printed.out) if "--json" in line else printed.out + printed.err

    return call


@pytest.mark.parametrize(("past", "tokens"), [(0, 20), (30, 1)])
def test_invented_inputs_agree_with_the_cache(past, tokens):
    model = decoders.decoder(Graph(), tied=False)
    feed = make_feed(ir.from_proto(model), [("sequence_length", (tokens,)), ("past_sequence_length", (past,))])
    assert feed["attention_mask"].shape == (1, past + tokens)
    assert as_written(model, feed)[1].shape == (1, KV_HEADS, past + tokens, DEPTH)


def test_a_cache_that_holds_only_its_window_is_given_room(command, tmp_path):
    need_onnxruntime(32, "lacks such a cache")
    model = decoders.decoder(Graph(), tied=False, local_window_size=4, sliding_window_cache=1)
    decoders.genai_folder(tmp_path / "sliding", model)
    octavo.optimize("sliding", "fast")
    for folder in "sliding", "fast":
        later = command(f"explain {folder} --shape sequence_length=20 --json")["cached_step"]["shapes"]
        assert (later["attention_mask"], later["past_key_values.0.key"]) == ([1, 21], [1, KV_HEADS, 8, DEPTH])


@pytest.mark.parametrize(
    "line", ["explain chat", "explain fast", "bench chat --rounds 1", "bench chat fast --rounds 1"]
)
def test_both_steps_are_timed(command, line):
    octavo.optimize("chat", "fast")
    result = command(f"{line} --shape sequence_length=20 --json")
    first, later = result["shapes"], result["cached_step"]["shapes"]
    assert (first["input_ids"], first["past_key_values.1.key"]) == ([1, 20], [1, KV_HEADS, 0, DEPTH])
    assert (later["input_ids"], later["attention_mask"]) == ([1, 1], [1, 21])
    assert later["past_key_values.1.key"] == [1, KV_HEADS, 20, DEPTH]
    if "bench" in line:
        assert result["cached_step"]["engines"]["octavo"]["decibels"] > 25  # Activations have 8 bits.
    assert "The next token" in command(f"{line} --shape sequence_length=20")


def test_many_inputs_make_a_short_error(command):
    onnx.save(decoders.decoder(Graph(), layers=12, tied=False), "deep.onnx")
    error = command("bench deep.onnx --shape sequence_length=100", status=1)  # That is beyond its rotary table.
    assert "(and 23 more of that shape)" in error
    assert len(error) < 600


def test_a_merged_decoder_takes_each_branch(command):
    g = Graph()
    g.given(np.array([False]), "use_cache_branch")
    for name, kind, shape in (
        ("input_ids", TensorProto.INT64, ["batch_size", "decoder_sequence_length"]),
        ("past_key_values.0.decoder.key", TensorProto.FLOAT, ["batch_size", "past_decoder_sequence_length", 32]),
    ):
        g.inputs.append(helper.make_tensor_value_info(name, kind, shape))

    def branch(is_cached):
        keys = g.dynamic_linear(g.Gather(g.normal(100, 32), "input_ids"), 32, 32)
        next(node for node in g.nodes if node.op_type == "MatMulInteger").name = "cached" if is_cached else "first"
        keys = g.Concat("past_key_values.0.decoder.key", keys, axis=1) if is_cached else keys
        return [helper.make_tensor_value_info(keys, TensorProto.FLOAT, None)]

    g.If("use_cache_branch", then_branch=g.body(lambda: branch(True)), else_branch=g.body(lambda: branch(False)))
    g.nodes[-1].output[0] = "present.0.decoder.key"
    onnx.save(g.model("present.0.decoder.key"), "merged.onnx")
    result = command("explain merged.onnx --json")
    for name, step in ("first", result), ("cached", result["cached_step"]):
        assert [node["name"] for node in step["nodes"] if node["share"]] == [name]
