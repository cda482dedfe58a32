"""The archive, installed in a new project and bundled. The pages have a strict content security policy."""

import json
import shutil
import subprocess
import tarfile
from urllib.parse import quote

import numpy as np
import onnx
import pytest

import octavo
from support.graphs import Graph
from web.hosts import PACKAGE
from web.models import assert_agree, layer, mixed, native

BUNDLERS = ["vite", "webpack"]
TEXTS = ["The cat sleeps.", "Interest rates rose again in the spring."]
EMBED = {"task": "feature-extraction", "texts": TEXTS, "options": {"pooling": "mean", "normalize": True}}
CLASSIFY = {"task": "text-classification", "model": "tiny/classifier", "texts": TEXTS, "options": {"top_k": 3}}


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def archive(start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    return folder / run("npm", "pack", "--silent", "--pack-destination", folder, cwd=PACKAGE).strip()


def new_project(folder, archive, app):
    (folder / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--offline", "--no-audit", "--no-fund", archive, cwd=folder)
    shutil.copy(PACKAGE / "test" / "apps" / app, folder / "main.js")
    return folder


@pytest.fixture(scope="module")
def plain(archive, tmp_path_factory):
    folder = new_project(tmp_path_factory.mktemp("plain"), archive, "plain.js")
    for name, model in ("layer", layer()[0]), ("mixed", mixed()):
        octavo.optimize(model, folder / f"{name}.octavo", target="web")
    for bundler in BUNDLERS:
        run("node", PACKAGE / "test" / "bundle.js", bundler, cwd=folder)
    return folder


def save_classifier(folder, minilm):
    """A BERT to Transformers.js, with MiniLM's tokenizer. It judges a text by its third token."""
    (folder / "onnx").mkdir(parents=True)
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(minilm / name, folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "bert", "id2label": dict(enumerate("abcde"))}))
    g = Graph()
    ids = g.given(np.zeros((2, 5), np.int64), "input_ids", batch=True)
    g.inputs[0].type.tensor_type.shape.dim[1].dim_param = "tokens"
    logits = g.dynamic_linear(g.Gather(g.normal(30522, 8), g.Gather(ids, np.array(2), axis=1)), 8, 5)
    g.nodes.append(onnx.helper.make_node("Identity", [logits], ["logits"]))
    model = g.model("logits")
    onnx.save(model, folder / "onnx" / "model_quantized.onnx")
    octavo.optimize(model, folder / "onnx" / "model_quantized.octavo", target="web", strict=True)


@pytest.fixture(scope="module")
def pipelines(archive, minilm, tmp_path_factory):
    folder = new_project(tmp_path_factory.mktemp("pipelines"), archive, "pipelines.js")
    # As npm lays them out for a project that installs only Transformers.js.
    transformers = PACKAGE / "node_modules" / "@huggingface"
    (folder / "node_modules" / "@huggingface").symlink_to(transformers)
    (folder / "node_modules" / "onnxruntime-web").symlink_to(transformers / "transformers/node_modules/onnxruntime-web")
    for bundler in BUNDLERS:
        run("node", PACKAGE / "test" / "bundle.js", bundler, "--no-minify", cwd=folder)
    save_classifier(folder / "hub" / "tiny" / "classifier", minilm)
    shutil.copytree(minilm, folder / "hub" / "real" / "minilm")
    return folder


def visit(page, project, path):
    """Returns the page's result, its warnings, and what it asked the server for."""
    for name, target in (project.name, project), ("hub", project / "hub"):
        if target.exists() and not (page.folder / name).exists():
            (page.folder / name).symlink_to(target)
    before = len(page.call("requests"))
    shown = page.call("visit", page=f"{project.name}/{path}")
    assert shown["faults"] == []
    return json.loads(shown["title"]), shown["warnings"], page.call("requests")[before:]


def use_pipeline(page, project, bundler, **settings):
    return visit(page, project, f"{bundler}/index.html#{quote(json.dumps(settings))}")


def test_the_archive_is_complete_and_needs_nothing_else(archive, plain):
    with tarfile.open(archive) as opened:
        names = {name.removeprefix("package/") for name in opened.getnames()}
    assert {name for name in names if name.endswith(".wasm")} == {
        f"dist/octavo-{kernels}.wasm" for kernels in ("simd128", "relaxed", "signed")
    }
    assert {"README.md", "LICENSE", "dist/index.d.ts", "dist/worker.js", "dist/transformers/index.js"} <= names
    assert [path.name for path in (plain / "node_modules").glob("[!.]*")] == ["octavo-web"]
    script = """import { InferenceSession } from "octavo-web";
    console.log((await InferenceSession.create("layer.octavo")).inputNames.join())"""
    assert run("node", "--input-type=module", "--eval", script, cwd=plain) == "x\n"


@pytest.mark.parametrize("bundler", BUNDLERS)
def test_a_bundled_page_runs_with_threads(start, browser, plain, bundler):
    result, _, _ = visit(start(f"{browser}-isolated-page"), plain, f"{bundler}/index.html")
    assert (result["threads"], result["violations"]) == (2, [])
    assert_agree([[np.float32([result["answer"]])]], native(layer()[0], {"x": np.ones((1, 8), np.float32)}))
    assert "npm install onnxruntime-web" in result["refusal"]


def test_feature_extraction_needs_no_onnxruntime(page, browser, pipelines):
    bundler = {"chromium": "vite", "firefox": "webpack"}[browser]
    ours, warnings, requests = use_pipeline(page, pipelines, bundler, model="real/minilm", **EMBED)
    binaries = [url for url in requests if url.endswith(".wasm")]
    assert (warnings, len(binaries), [url for url in requests + ours["cached"] if url.endswith(".onnx")]) == ([], 1, [])
    assert (page.folder / binaries[0].removeprefix("/files/")).stat().st_size < 1_000_000

    again, _, requests = use_pipeline(page, pipelines, bundler, model="real/minilm", **EMBED)
    assert (again["result"], [url for url in requests if url.endswith(".octavo")]) == (ours["result"], [])

    stock, (warning,), _ = use_pipeline(page, pipelines, bundler, model="real/minilm", plans="absent", **EMBED)
    assert "no plan at" in warning
    assert "absent/real/minilm/onnx/model_quantized.octavo (the server answered 404)" in warning
    # Both round activations to 8 bits, each in its own way. Unrelated texts have cosines below 0.3.
    assert np.sum(np.multiply(ours["result"], stock["result"]), axis=1).min() > 0.98


def test_classification_sends_its_own_graphs_to_onnxruntime(page, browser, pipelines):
    bundler = {"chromium": "webpack", "firefox": "vite"}[browser]
    # The model comes first, and stays in the cache. That must not hide the plan.
    stock, _, _ = use_pipeline(page, pipelines, bundler, plans="absent", **CLASSIFY)
    ours, warnings, requests = use_pipeline(page, pipelines, bundler, **CLASSIFY)
    assert (warnings, any(url.endswith(".octavo") for url in requests)) == ([], True)
    assert np.shape(ours["result"]) == (2, 3)
    for got, expected in zip(np.ravel(ours["result"]), np.ravel(stock["result"]), strict=True):
        assert got == expected | {"score": pytest.approx(expected["score"], rel=1e-5)}  # Float rounding alone.


def test_transformers_in_node_finds_the_plan_beside_the_model(pipelines):
    script = f"""import "octavo-web/transformers";
    import {{ env, pipeline }} from "@huggingface/transformers";
    Object.assign(env, {{ localModelPath: "hub", allowRemoteModels: false }});
    console.warn = (text) => console.log(text);
    const classify = await pipeline("text-classification", "tiny/classifier", {{ device: "auto", dtype: "q8" }});
    console.log(classify.model.sessions.model.crossings, (await classify({TEXTS})).length);"""
    assert run("node", "--input-type=module", "--eval", script, cwd=pipelines) == "0 2\n"


def test_the_wrong_order_of_imports_is_refused(pipelines):
    script = """await import("@huggingface/transformers");
    await import("octavo-web/transformers").catch((error) => console.log(error.message));"""
    assert "before '@huggingface/transformers'" in run("node", "--input-type=module", "--eval", script, cwd=pipelines)
