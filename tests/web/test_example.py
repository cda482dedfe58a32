"""The example page, in headless Chromium."""

import onnx
import pytest

from support.graphs import Graph
from web.models import layer

MARKUP = "<img src=x>"


@pytest.mark.parametrize("kind", ["page", "isolated-page"])
def test_it_shows_three_times_and_names_as_text(start, tmp_path, kind):
    page, files = start(kind), {}
    for name, build in ("float", Graph.linear), ("stock", Graph.dynamic_linear):
        g = Graph()
        x = g.given(g.normal(2, 8), MARKUP)
        g.inputs[0].type.tensor_type.shape.dim[0].dim_param = MARKUP
        files[name] = str(tmp_path / f"{MARKUP}{name}.onnx")
        onnx.save(g.model(g.Sin(build(g, x, 8, 4))), files[name])
    plan = page.prepare(files["stock"])
    shown = page.call("useExample", files=files | {"octavo": str(page.folder / plan)})
    assert (shown["error"], shown["faults"], shown["images"], shown["sizes"]) == ("", [], 0, [MARKUP])
    assert [row[:2] for row in shown["rows"]] == [
        ["onnxruntime-web, float", f"{MARKUP}float.onnx"],
        ["onnxruntime-web, quantized", f"{MARKUP}stock.onnx"],
        ["Octavo", plan],
    ]
    assert all(0 <= float(row[2].removesuffix(" ms")) < 1000 for row in shown["rows"])
    assert ("Threads: 1 (the page is not cross-origin isolated)" in shown["status"]) == (kind == "page")


def test_it_says_what_to_do_with_an_onnx_file(page):
    path = page.folder / page.put(layer()[0].SerializeToString())
    assert "octavo optimize --target web" in page.call("useExample", files={"octavo": str(path)})["error"]
