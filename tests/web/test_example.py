"""The example's pages."""

import re

import onnx

from support.graphs import Graph
from web.models import layer

MARKUP = "<img src=x>"


def test_the_search_finds_by_meaning_and_shows_the_speed(start, minilm):
    shown = start("chromium-isolated-page").call("search", question="my feet get wet")
    assert (shown["error"], shown["faults"]) == ("", [])
    assert shown["hits"][0].startswith("Refunds")
    assert shown["laterHits"][0].startswith("Our boots")
    assert [row[0] for row in shown["rows"]] == ["onnxruntime-web", "Octavo"]
    assert re.search(r"\d\.\d times as fast", shown["status"])


def test_it_shows_three_times_and_names_as_text(page, tmp_path):
    files = {}
    for name, build in ("float", Graph.linear), ("stock", Graph.dynamic_linear):
        g = Graph()
        x = g.given(g.normal(2, 8), MARKUP)
        g.inputs[0].type.tensor_type.shape.dim[0].dim_param = MARKUP
        files[name] = str(tmp_path / f"{MARKUP}{name}.onnx")
        onnx.save(g.model(g.Sin(build(g, x, 8, 4))), files[name])
    plan = page.prepare(files["stock"])
    shown = page.call("timeOwnModel", files=files | {"octavo": str(page.folder / plan)})
    assert (shown["error"], shown["faults"], shown["images"], shown["sizes"]) == ("", [], 0, [MARKUP])
    assert [row[:2] for row in shown["rows"]] == [
        ["onnxruntime-web, float", f"{MARKUP}float.onnx"],
        ["onnxruntime-web, quantized", f"{MARKUP}stock.onnx"],
        ["Octavo", plan],
    ]
    assert all(0 <= float(row[2].removesuffix(" ms")) < 1000 for row in shown["rows"])
    assert "Threads: 1 (the page is not cross-origin isolated)" in shown["status"]


def test_it_says_what_to_do_with_an_onnx_file(page):
    path = page.folder / page.put(layer()[0].SerializeToString())
    assert "octavo optimize --target web" in page.call("timeOwnModel", files={"octavo": str(path)})["error"]
