"""The package's interface, in Node, pages and workers."""

from pathlib import Path

import numpy as np
import pytest

from support.graphs import Graph
from web.hosts import PACKAGE, Driver, Host
from web.models import assert_agree, convolutions, layer, mixed, mixed_feeds, native

FORMATS = Path(__file__).parent / "formats"
THREADED = "node", "chromium-isolated-page", "chromium-isolated-worker", "firefox-isolated-page"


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
    assert (alone["threads"], together["threads"]) == (1, 3 if host.kind in THREADED else 1)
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
    node = Host(Driver("node"), "node", tmp_path)
    feeds = mixed_feeds(rng, (2, 16), (1, 5), (2, 1))  # The second fails at the last action.
    options = {"intraOpNumThreads": 1}
    result = node.call(
        "watchMemory", plan=node.prepare(mixed()), feeds=feeds, rounds=rounds, runs=runs, options=options
    )
    node.driver.close()
    assert result["failures"] == rounds * len(range(1, runs, 3))
    assert len(set(result["sizes"])) == 1


def test_a_new_page_downloads_only_what_it_needs_and_side_by_side(new_page):
    page = new_page("page")
    assert page.call("openSlowly", plan=page.prepare(layer()[0]), endings=["simd128.wasm"]) == 0
    files = [PACKAGE / url.removeprefix("/web/") for url in page.call("requests") if "/web/" in url]
    assert not any("node_modules" in path.parts for path in files if PACKAGE in path.parents)
    assert sum(path.stat().st_size for path in files) < 1_000_000
    assert page.call("openSlowly", plan=page.prepare(mixed()), endings=["threaded.wasm"]) == 1


def test_every_kind_of_source(host):
    model, feed = layer()
    plan = host.prepare(model)
    size = (host.folder / plan).stat().st_size
    results = host.call("runFromSources", plan=plan, feed=feed)
    assert_agree([result["answer"].values() for result in results], native(model, *[feed] * 6))
    assert all(result["progress"][-1] == [size, size] for result in results)
    assert results[-1]["progress"] == [[loaded, size] for loaded in (*range(100, size, 50), size)]


def test_loading_can_be_aborted(host):
    assert host.call("abort", plan=host.prepare(layer()[0])) == ["AbortError", "the user left"]


def test_workers_end_with_the_last_session_that_needs_them(host):
    model, feed = convolutions()
    result = host.call("countWorkers", plan=host.prepare(model), feed=feed)
    assert result["counts"] == ([1, 3, 1, 0, 2, 0] if host.kind in THREADED else [0] * 6)
    assert_agree([answer.values() for answer in result["answers"]], native(model, *[feed] * 3))


def test_onnxruntime_gets_the_thread_count_and_its_proxy_takes_nothing_away(new_page):
    page, g = new_page("isolated-page"), Graph()
    x = g.input(4, 8)
    first = g.dynamic_linear(g.Sin(x), 8, 8)
    model = g.model([g.Max(g.dynamic_linear(g.Cos(first), 8, 8), first, x), first])
    settings = {"options": {"intraOpNumThreads": 3}, "wasm": {"proxy": True}}
    result = page.call("runWithSettings", plan=page.prepare(model), feed=g.feed, **settings)
    assert result["threads"] == 3
    assert_agree([result["answer"].values()], native(model, g.feed))


def test_answers_belong_to_the_caller_and_can_be_chosen(node):
    g = Graph()
    x = g.given(g.normal(2, 8), "x")
    outputs = [g.dynamic_linear(x, 8, 4), g.Identity(x)]
    plan = node.prepare(g.model(outputs))
    assert node.call("keepsArraysApart", plan=plan, feeds=[g.feed, {"x": g.normal(2, 8)}])
    for fetches in outputs[1:], {outputs[1]: None}:
        (answer,) = node.call("run", plan=plan, feeds=[g.feed], fetches=fetches)["answers"]
        np.testing.assert_equal(answer, {outputs[1]: g.feed["x"]})


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.octavo")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_plans_of_earlier_releases_open(host, path):
    saved = dict(np.load(path.with_suffix(".npz")))
    truth = [saved.pop(name) for name in list(saved) if name.startswith("arr_")]
    assert_agree(host.run(host.put(path.read_bytes()), saved)["answers"], [truth])
