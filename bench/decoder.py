"""Tokens a second for prompts and for decoding, and what integer activations cost a language model."""

import argparse
from functools import partial
from pydoc_data.topics import topics

import numpy as np
from scipy.special import log_softmax

from bench.harness import engines, tables
from bench.harness.engines import Engine, Feed
from bench.models.exporting import built, tokens
from bench.models.language import SMOLLM2, gpt2_decoder, gpt2_vocabulary, smollm2_4bit

_PROMPT, _STEPS = 128, 16
# English prose that every Python has.
_PASSAGES = ("objects", "execmodel", "exceptions", "import", "calls", "assignment", "comparisons", "try")


def _feed(example: Feed, ids: np.ndarray, cache: list[np.ndarray] | None = None) -> Feed:
    names = list(example)[1:]
    return {"ids": ids} | dict(zip(names, cache or [example[name][:, :, :0] for name in names], strict=True))


def _decode(decoder: Engine, head: Engine | None, example: Feed, cache: list[np.ndarray]) -> None:
    token = np.array([[13]])
    for _ in range(_STEPS):
        result, *cache = decoder(_feed(example, token, cache))
        token = (head({"hidden": result})[0] if head else result).argmax(-1)


def _print_rates(name: str, count: int, seconds: dict[str, float]) -> None:
    rates = (f"{count / seconds[engine]:.1f}" for engine in ("stock", "octavo"))
    tables.row(name, *rates, f"{seconds['stock'] / seconds['octavo']:.2f}")


def speed(threads: int) -> None:
    (folder, example), (body, body_example), (head, _) = map(built, (smollm2_4bit, gpt2_decoder, gpt2_vocabulary))
    opens = {"stock": partial(engines.stock, threads=threads), "octavo": partial(engines.ours, threads=threads)}
    tables.header("tokens a second", "onnxruntime", "Octavo", "lead")

    running = {name: open_model(folder / "model.onnx") for name, open_model in opens.items()}
    prompt = _feed(example, tokens(SMOLLM2, _PROMPT))
    seconds = engines.median_seconds({name: partial(run, prompt) for name, run in running.items()})
    _print_rates(f"SmolLM2-135M, 4-bit: a prompt of {_PROMPT}", _PROMPT, seconds)
    steps = {name: partial(_decode, run, None, example, run(prompt)[1:]) for name, run in running.items()}
    _print_rates("SmolLM2-135M, 4-bit: decoding after it", _STEPS, engines.median_seconds(steps))

    prompt, steps = _feed(body_example, tokens("distilbert/distilgpt2", 32)), {}
    for name, open_model in opens.items():
        run = open_model(body / "model.onnx")
        steps[name] = partial(_decode, run, open_model(head / "model.onnx"), body_example, run(prompt)[1:])
    _print_rates("DistilGPT2, dynamic int8, vocabulary apart: decoding", _STEPS, engines.median_seconds(steps))


def quality() -> None:
    folder, example = built(smollm2_4bit)
    passages = [tokens(SMOLLM2, 512, " ".join(topics[topic].split())) for topic in _PASSAGES]
    rows = [
        ("the 4-bit weights, computed in float", engines.stock, "exact.onnx"),
        ("onnxruntime, accuracy_level 4", engines.stock, "model.onnx"),
        ("Octavo", engines.ours, "model.onnx"),
        ("the float model", engines.stock, "float.onnx"),
    ]
    tables.header(f"{sum(ids.size - 1 for ids in passages)} tokens", "perplexity", "same top token as the first")
    reference = None
    for label, open_model, file in rows:
        run, losses, choices = open_model(folder / file, 0), [], []
        for ids in passages:
            logits = run(_feed(example, ids))[0][0, :-1]
            losses.append(-log_softmax(logits, axis=-1)[np.arange(len(logits)), ids[0, 1:]])
            choices.append(logits.argmax(-1))
        top = np.concatenate(choices)
        reference = top if reference is None else reference
        tables.row(label, f"{np.exp(np.concatenate(losses).mean()):.2f}", f"{np.mean(top == reference):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--quality", action="store_true", help="perplexity rather than speed")
    arguments = parser.parse_args()
    if arguments.quality:
        quality()
    else:
        speed(arguments.threads)


if __name__ == "__main__":
    main()
