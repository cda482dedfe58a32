"""The recipes of docs/web.md run as they are printed. test_package.py has those for Transformers.js."""

import json
import re
import struct
import zlib

import numpy as np
import pytest

import octavo
from support.graphs import Graph
from web.hosts import PACKAGE
from web.models import assert_agree, layer, native


def green_pixel():
    """As a PNG."""
    chunks = b"IHDR" + struct.pack(">2I5B", 1, 1, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0\0\xff\0"), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def scripts_under(heading):
    manual = (PACKAGE.parent / "docs" / "web.md").read_text(encoding="utf-8")
    section = re.split(r"\n#+ ", manual.partition(f"### {heading}\n")[2])[0]
    blocks = re.findall(r"```js\n(.*?)```", section, re.DOTALL)
    return [block.replace('"octavo-web"', '"/web/dist/index.js"') for block in blocks]


@pytest.fixture
def site(page, request):
    (folder := page.folder / request.function.__name__).mkdir()
    return folder


def printed_by(script, page, site):
    catch = "console.log = (x) => (document.title = JSON.stringify(ArrayBuffer.isView(x) ? [...x] : x));"
    (site / "index.html").write_text(f'<script>{catch}</script><script type="module">{script}</script>')
    shown = page.call("visit", page=f"{site.name}/index.html")
    assert shown["faults"] == []
    return json.loads(shown["title"])


def test_an_image(page, site):
    g = Graph()
    x = g.Flatten(g.Slice(g.given(g.normal(1, 3, 224, 224)), np.array([9, 9]), np.array([10, 10]), np.array([2, 3])))
    model = g.model([x, g.dynamic_linear(x, 3, 2)])  # Its first output is one pixel.
    octavo.optimize(model, site / "classifier.octavo", target="web")
    (site / "photo.png").write_bytes(green_pixel())
    (script,) = scripts_under("An image")
    assert printed_by(script, page, site) == 1


def test_a_worker(page, site):
    model, _ = layer()
    octavo.optimize(model, site / "model.octavo", target="web")
    worker, script = scripts_under("A worker")
    (site / "worker.js").write_text(worker)
    answer = np.float32([printed_by(script, page, site)])
    assert_agree([[answer]], native(model, {"x": np.zeros((1, 8), np.float32)}))
