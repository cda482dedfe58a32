"""Bad input rejects with a message that says what to do."""

import gzip
import re
import shutil
import struct

import numpy as np
import pytest

from support.checks import optimized
from support.graphs import Graph
from web.hosts import PACKAGE, RejectedError
from web.models import layer, mixed, mixed_feeds

DAMAGE = {
    "empty": (lambda plan: b"", "is damaged: it has only 0 bytes"),
    "cut in the header": (lambda plan: plan[:20], "is damaged: it has only 20 bytes"),
    "cut": (lambda plan: plan[:-1], r"is damaged: it has \d+ bytes, and should have \d+\. Download it again"),
    "description": (lambda plan: plan.replace(b'"Linear"', b'"Lookup"'), "is damaged: its checksum is wrong"),
    "weight": (lambda plan: plan[:-70] + bytes([plan[-70] ^ 1]) + plan[-69:], "is damaged: its checksum is wrong"),
    "newer": (lambda plan: plan[:8] + struct.pack("<I", 99) + plan[12:], r"version 99, .* Upgrade octavo-web"),
    "onnx": (
        lambda plan: layer()[0].SerializeToString(),
        "not prepared for the web. Run 'octavo optimize --target web",
    ),
    "page": (lambda plan: b"<!doctype html><title>Not found</title>", "is a web page, not a plan"),
    "gzip": (gzip.compress, "is compressed with gzip.*Content-Encoding"),
    "json": (lambda plan: b'\xef\xbb\xbf{\r\n  "error": "No key"}', 'is JSON, not a plan.* "error": "No key"'),
    "pointer": (lambda plan: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
}

MISTAKES = {
    "noFeeds": "must be an object with a Tensor for each of 'x'",
    "bareTensor": "must be an object with a Tensor for each of 'x'",
    "missing": "The feeds lack 'x'",
    "unknown": "no input 'y'. Feed 'x'",
    "bareArray": "'x' must be a Tensor, as in new Tensor('float32', data, dims)",
    "type": "'x' must be float32, not int64",
    "rank": "'x' must have dims [batch, 8], not [8]",
    "size": "'x' must have dims [batch, 8], not [2, 4]",
    "shortData": "Dims [2, 8] need 16 elements, not 8",
    "array": "must be in a Float32Array, not Float64Array",
    "dims": "none negative",
    "fetch": "no output 'z'. Choose from",
    "fetchByKey": "no output 'z'. Choose from",
    "fetchAsText": "must be an array of names",
    "source": "must be a URL, a path, an ArrayBuffer, a Uint8Array, a Blob or a Response",
    "threads": "intraOpNumThreads must be a whole number",
    "kernels": "kernels must be 'auto', 'simd128', 'relaxed' or 'signed'",
    "released": "has been released",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_what_is_not_a_whole_plan(node, damage):
    change, message = DAMAGE[damage]
    with pytest.raises(RejectedError, match=message):
        node.run(node.put(change((node.folder / node.prepare(layer()[0])).read_bytes())))


def test_a_missing_file(host):
    with pytest.raises(RejectedError, match=r"Cannot read \S*absent.octavo .*(404|ENOENT)"):
        host.run("absent.octavo")


def test_a_servers_error_is_quoted(page):
    with pytest.raises(RejectedError, match=re.escape('the server answered 403 with {"error": "Gated"}')):
        page.call("openResponse", body='{"error": "Gated"}', status=403)


def test_a_page_in_place_of_the_binary(page):
    site = page.folder / "fallback"
    shutil.copytree(PACKAGE / "dist", site)
    for binary in site.glob("*.wasm"):
        binary.write_text("<!doctype html><title>Home</title>")
    script = f"""import {{ InferenceSession }} from "./index.js";
    document.title = await InferenceSession.create("../{page.prepare(layer()[0])}").catch(String);"""
    (site / "page.html").write_text(f'<script type="module">{script}</script>')
    assert re.search(
        r"octavo-\w+\.wasm is a web page, not Octavo's", page.call("visit", page="fallback/page.html")["title"]
    )


@pytest.mark.parametrize(("name", "checks"), [("tokens", True), ("tokens", False), ("?", True)])
def test_one_size_name_with_two_values(node, name, checks):
    g = Graph()
    x, mask = g.given(g.normal(3, 8), "x"), g.given(np.ones((1, 1), np.float32), "mask")
    for value in g.inputs:
        value.type.tensor_type.shape.dim[0].dim_param = name
    plan = node.prepare(g.model(g.Mul(g.dynamic_linear(x, 8, 4), mask)))
    if name == "?" or not checks:
        assert node.run(plan, g.feed, checkSizeNames=checks)["answers"][0][0].shape == (3, 4)
        return
    with pytest.raises(RejectedError, match="'tokens' is 3 on axis 0 of 'x', but 1 on axis 0 of 'mask'"):
        node.run(plan, g.feed)


def test_an_operator_of_a_later_release(node):
    model = optimized(layer()[0])[0]
    model.graph.node[-1].op_type = "Later"
    with pytest.raises(RejectedError, match=r"Octavo Later .* upgrade octavo-web"):
        node.run(node.prepare(model))


def test_mistakes_leave_the_session_usable(page):
    messages = page.call("makeMistakes", plan=page.prepare(layer()[0]))
    assert messages.pop("none") is messages.pop("runOptions") is None
    assert messages.keys() == MISTAKES.keys()
    for name, message in messages.items():
        assert MISTAKES[name] in message


def test_a_size_that_a_view_refuses(node, rng):
    with pytest.raises(RejectedError, match=re.escape("cannot reshape [5, 71] to [2, -1]")):
        node.run(node.prepare(mixed()), *mixed_feeds(rng, (1, 5)))


def test_a_size_that_an_operator_refuses(node):
    g = Graph()
    plan = node.prepare(g.model(g.dynamic_linear(g.free(g.normal(2, 9), 0, 1), 8, 4)))
    with pytest.raises(RejectedError, match=r"Octavo Linear .*(8|9)"):
        node.run(plan, g.feed)


def test_a_result_too_large_for_the_memory(node):
    g = Graph()
    plan = node.prepare(g.model(g.dynamic_linear(g.given(g.normal(70_000, 1), batch=True), 1, 16_000)))
    with pytest.raises(RejectedError, match=r"out of memory .* feed less"):
        node.run(plan, g.feed)


def test_no_simd(page):
    with pytest.raises(RejectedError, match=r"needs WebAssembly SIMD.* Use Chrome"):
        page.call("openWithoutSimd", plan=page.prepare(layer()[0]))
