"""The package's interface, in Node, pages and workers."""

from pathlib import Path

import numpy as np
import pytest

from support.graphs import Graph
from web.hosts import Host
from web.models import assert_agree, convolutions, layer, mixed, mixed_feeds, native

FORMATS = Path(__file__).parent / "formats"


def test_one_session_takes_many_shapes(host, rng):
    feeds = mixed_feeds(rng, (2, 3), (1, 200), (4, 1), (2, 3))
    result = host.run(host.prepare(mixed()), *feeds)
    assert_agree(result["answers"], native(mixed(), *feeds))
    assert (result["inputNames"], result["crossings"]) == (["x"], 1)
    assert result["inputMetadata"] == [
        {"name": "x", "isTensor": True, "type": "float32", "shape": ["batch", "tokens", 64]}
    ]


def test_threads_need_isolation_and_change_no_bit(host):
    model, feed = convolutions()
    plan = host.prepare(model)
    alone, together = (host.run(plan, *[feed] * 8, intraOpNumThreads=threads) for threads in (1, 3))
    assert (alone["threads"], together["threads"]) == (1, 1 if host.kind in {"page", "worker"} else 3)
    assert_agree(alone["answers"][:1], native(model, feed))
    np.testing.assert_array_equal(together["answers"], alone["answers"])


def test_sessions_and_runs_overlap(host, rng):
    cases = [(mixed(Graph(name)), mixed_feeds(rng, (2, 40), (1, 2), (6, 9))) for name in "abc"]
    given = [{"plan": host.prepare(model), "feeds": feeds} for model, feeds in cases]
    results = host.call("overlap", cases=given, options={"intraOpNumThreads": 2})
    for (model, feeds), answers in zip(cases, results, strict=True):
        assert_agree([answer.values() for answer in answers], native(model, *feeds))


@pytest.mark.parametrize(("rounds", "runs"), [(4, 250), (100, 3)])
def test_memory_stays_flat(tmp_path, start, rng, rounds, runs):
    """In a host of its own, where no earlier test has left room for a leak to hide in."""
    node = Host("node", tmp_path)
    feeds = mixed_feeds(rng, (2, 16), (1, 5), (2, 1))  # The second fails at the last action.
    options = {"intraOpNumThreads": 1}
    result = node.call(
        "watchMemory", plan=node.prepare(mixed()), feeds=feeds, rounds=rounds, runs=runs, options=options
    )
    node.close()
    assert result["failures"] == rounds * len(range(1, runs, 3))
    assert len(set(result["sizes"])) == 1


def test_onnxruntime_is_fetched_only_when_a_plan_needs_it(tmp_path, start):
    page = Host("page", tmp_path)
    model, feed = layer()
    page.run(page.prepare(model), feed)
    before = page.call("requests")
    page.run(page.prepare(mixed()))
    after = page.call("requests")
    page.close()
    assert not any("onnxruntime" in url for url in before)
    assert any("onnxruntime" in url for url in after)


def test_a_plan_opens_from_bytes(node):
    model, feed = layer()
    answers = node.call("runFromBytes", plan=node.prepare(model), feed=feed)
    assert_agree([answer.values() for answer in answers], native(model, feed, feed))


def test_answers_belong_to_the_caller_and_can_be_chosen(node):
    g = Graph()
    x = g.given(g.normal(2, 8), "x")
    outputs = [g.dynamic_linear(x, 8, 4), g.Identity(x)]
    plan = node.prepare(g.model(outputs))
    assert node.call("keepsArraysApart", plan=plan, feeds=[g.feed, {"x": g.normal(2, 8)}])
    (answer,) = node.call("run", plan=plan, feeds=[g.feed], fetches=outputs[1:])["answers"]
    np.testing.assert_equal(answer, {outputs[1]: g.feed["x"]})


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.octavo")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_plans_of_earlier_releases_open(node, path):
    saved = dict(np.load(path.with_suffix(".npz")))
    truth = [saved.pop(name) for name in list(saved) if name.startswith("arr_")]
    assert_agree(node.run(node.put(path.read_bytes()), saved)["answers"], [truth])
