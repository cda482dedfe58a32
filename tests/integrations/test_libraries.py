"""The recipes of the manual, with the real packages and published models. `.ci/integrations` runs these."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import octavo
from octavo.cli import main

pytestmark = pytest.mark.skipif(not os.environ.get("OCTAVO_INTEGRATIONS"), reason="run by .ci/integrations")

ROOT = Path(__file__).parents[2]
MINILM = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["The cat sat on the mat.", "Integers are quick to multiply."]


def recipe(heading, caplog, patched=True, page="integrations.md", **given):
    """Runs the first Python block under this heading, and returns its variables."""
    text = (ROOT / "docs" / page).read_text()
    code = re.search(rf"## {heading}\n.*?```python\n(.*?)```", text, re.DOTALL)[1]
    variables = {"texts": TEXTS, **given}
    caplog.clear()
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as monkeypatch:
        patch = octavo.patch
        monkeypatch.setattr(octavo, "patch", lambda **options: patched and stack.enter_context(patch(**options)))
        exec(code, variables)
    variables["log"] = [record.getMessage() for record in caplog.records if record.name == "octavo.patch"]
    return variables


def assert_same_meaning(vectors, truth, least=0.98):
    cosines = (vectors * truth).sum(axis=1) / np.linalg.norm(vectors, axis=1) / np.linalg.norm(truth, axis=1)
    assert cosines.min() > least


@pytest.mark.parametrize("library", ["sentence-transformers", "Optimum", "fastembed"])
def test_embedding_recipes(library, caplog):
    ours = recipe(library, caplog)
    (line,) = ours["log"]
    assert re.search(r"quantized and rewritten.* [1-9]\d* in Octavo's integers", line)
    if library == "fastembed":  # A custom model can be added only once.
        stock = ours["TextEmbedding"](MINILM)
        truth = np.array(list(stock.embed(TEXTS)))
    else:
        truth = recipe(library, caplog, patched=False)["vectors"]
    assert not np.array_equal(ours["vectors"], truth)
    assert_same_meaning(ours["vectors"], truth)


def test_a_plain_session_embeds_sentences(caplog):
    vectors = recipe("A published model, without a library", caplog)["vectors"]
    boat, soup = vectors[1:] @ vectors[0]
    assert boat > soup + 0.3


def test_bench_judges_a_model_on_the_hub(capsys):
    assert main(["bench", MINILM, "--rounds", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["model"], result["reference"]) == ("model_quantized.onnx", "float")
    assert result["engines"]["octavo"]["cosine"] > 0.98


def test_optimum_saves_the_original(tmp_path):
    from optimum.onnxruntime import ORTModelForFeatureExtraction

    with octavo.patch():
        model = ORTModelForFeatureExtraction.from_pretrained(MINILM, subfolder="onnx", file_name="model_quantized.onnx")
        model.save_pretrained(tmp_path)
    (saved,) = tmp_path.glob("*.onnx")
    assert "MatMulInteger" in {node.op_type for node in onnx.load(saved).graph.node}


def test_piper_recipe_and_compare(caplog, capsys, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    ours = recipe("Piper", caplog)
    assert len(ours["log"]) == 1
    assert len(ours["audio"]) > 10_000
    assert 0.01 < ours["audio"].std() < 1

    (original := tmp_path / "float.onnx").write_bytes(Path(ours["path"]).read_bytes())
    quantize_dynamic(original, tmp_path / "int8.onnx", op_types_to_quantize=["Conv"])
    capsys.readouterr()
    assert main(["compare", str(original), str(tmp_path / "int8.onnx"), "--shape", "1x16", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert "noise" in result["notes"][0]
    assert len(result["layers"]) > 100


def test_dask_example(tmp_path):
    from sentence_transformers import SentenceTransformer

    texts = [f"{TEXTS[i % 2]} That makes {i} of them." for i in range(70)]
    texts[3], texts[4] = texts[3].replace(" That", " \u2028That"), texts[4].replace(" That", " \fThat")
    (corpus := tmp_path / "corpus.txt").write_text("\r\n".join(texts) + "\r\n", encoding="utf-8-sig")
    subprocess.run([sys.executable, ROOT / "examples/embed_on_dask.py", corpus, tmp_path / "out.npy"], check=True)
    truth = SentenceTransformer(MINILM, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}).encode(texts)
    assert_same_meaning(np.load(tmp_path / "out.npy"), truth, least=0.97)


def test_the_transcription_recipe(caplog):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig
    from scipy.signal import resample_poly

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (file, file + ".json")))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # Or each run would hear another recording.
    (chunk,) = voice.synthesize("The weather was cold, and most of the people stayed inside.", without_noise)
    audio = resample_poly(chunk.audio_float_array, 16000, chunk.sample_rate)
    ours = recipe("Transcribe with Optimum", caplog, page="generation.md", audio=audio)
    assert {"weather", "cold", "people", "inside"} <= set(re.findall(r"\w+", ours["text"].lower()))
    assert sum("quantized and rewritten" in line for line in ours["log"]) >= 2
