"""The chat recipe of docs/generation.md, with genai itself and a published model. `.ci/integrations` runs this."""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(not os.environ.get("OCTAVO_INTEGRATIONS"), reason="run by .ci/integrations")

PAGE = Path(__file__).parents[2] / "docs/generation.md"
# Both engines round activations to 8 bits, each in its own way. Other tokens, or another order, give 0.9 or less.
SAME_LOGITS = 0.995


def block(language):
    """The first on the page."""
    return re.search(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made, path = tmp_path_factory.mktemp("chat"), f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = block("sh")
    subprocess.run(["sh", "-e", "-c", script], cwd=made, env=os.environ | {"PATH": path}, check=True)
    return made


@pytest.fixture(scope="module")
def models(folder):
    import onnxruntime_genai as og

    return [og.Model(str(folder / name)) for name in ("smollm", "smollm-fast")]


def generator(model, **options):
    import onnxruntime_genai as og

    params = og.GeneratorParams(model)
    params.set_search_options(max_length=96, **options)
    return og.Generator(model, params)


def encode(model, *texts):
    import onnxruntime_genai as og

    return [og.Tokenizer(model).encode(text) for text in texts]


def assert_same_logits(truth, answer):
    for a, b in zip(truth.reshape(-1, truth.shape[-1]), answer.reshape(-1, truth.shape[-1]), strict=True):
        assert np.corrcoef(a, b)[0, 1] > SAME_LOGITS


def test_the_chat_recipe(folder):
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(block("python"), {})
    assert "Paris" in printed.getvalue()
    stock, ours = ((folder / name / "model.onnx.data").stat().st_size for name in ("smollm", "smollm-fast"))
    assert ours < 1.01 * stock


def test_later_turns_and_rewinding(models):
    first, second = encode(models[0], "The ferry left the harbor at seven.", " It was cold, and most people stayed in")
    logits = []
    for model in models:
        running = generator(model)
        for tokens in first, first[:1], second:
            running.append_tokens(tokens)
        logits.append(running.get_logits().copy())
        running.generate_next_token()
        running.rewind_to(len(first) + 1)
        running.append_tokens(second)
        np.testing.assert_array_equal(running.get_logits(), logits[-1])
    assert_same_logits(*logits)


def test_a_padded_batch(models):
    long, short = encode(models[0], "One, two, three, four, five, six, seven, eight,", "a b c d e f")
    batch, logits = np.stack([long, np.pad(short, (0, len(long) - len(short)), constant_values=2)]), []
    for model in models:
        running = generator(model, batch_size=2)
        running.append_tokens(batch)
        for _ in range(3):
            running.generate_next_token()
        logits.append(running.get_logits().copy())
    assert_same_logits(*logits)


def test_beam_search(models):
    texts = []
    for model in models:
        running = generator(model, num_beams=3, past_present_share_buffer=False)
        running.append_tokens(*encode(model, "One, two, three, four,"))
        for _ in range(6):
            running.generate_next_token()
        texts.append(running.get_next_tokens()[0])
    assert texts[0] == texts[1]
