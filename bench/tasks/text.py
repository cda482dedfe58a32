"""Language models, translation, embeddings, a classifier and a reranker."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.engines import Feed
from bench.tasks import measures
from bench.tasks.measures import Agreement, Differences, Perplexity
from bench.tasks.prose import paragraphs, sentences
from bench.tasks.task import Feeds, Task


def _export(kind: str, repository: str, feed: Feed, out: Path, **settings: Any) -> None:
    import torch
    import transformers

    from bench.models.exporting import FirstOutput, export

    model = getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32, **settings)
    export(FirstOutput(model, *feed), feed, out, {name: {0: "batch", 1: f"{name}_length"} for name in feed})


def _tokenizer(repository: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(repository)


def _unpadded(tokens: list[int]) -> Feed:
    return {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}


def language(repository: str, out: Path) -> Feeds:
    tokenizer = _tokenizer(repository)
    first, rest = (tokenizer("\n\n".join(part)).input_ids for part in (paragraphs()[:24], paragraphs()[24:70]))
    samples = [_unpadded(first[start : start + 256]) for start in range(0, 1024, 256)]
    inputs = [_unpadded(rest[start:end]) for start, end in ((0, 64), (64, 320), (320, 576), (576, 1280))]
    _export("AutoModelForCausalLM", repository, _unpadded(first[:8]), out, use_cache=False)
    return Feeds(samples, inputs)


def _next_tokens(name: str, feed: Feed, outputs: list[np.ndarray]) -> np.ndarray:
    return measures.surprise(outputs[0][0, :-1], feed[name][0, 1:])


def translation(repository: str, out: Path) -> Feeds:
    """The decoder is fed the float model's own translation."""
    from transformers import AutoModelForSeq2SeqLM

    tokenizer, model = _tokenizer(repository), AutoModelForSeq2SeqLM.from_pretrained(repository)
    texts = [f"translate English to German: {text}" for text in (*sentences()[:24], " ".join(sentences()[24:27]))]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    feeds = []
    for text, target in zip(texts, model.generate(**batch, max_new_tokens=64).numpy(), strict=True):
        source = np.array([tokenizer(text).input_ids])
        feeds.append({"input_ids": source, "decoder_input_ids": np.trim_zeros(target, "b")[None]})
    _export("AutoModelForSeq2SeqLM", repository, feeds[0], out, use_cache=False)
    return Feeds(feeds[:6], feeds[6:])


def _batches(kind: str, repository: str, groups: list[tuple[list[str], ...]], out: Path) -> Feeds:
    """The first two groups calibrate."""
    tokenizer = _tokenizer(repository)
    types = {"return_token_type_ids": len(groups[0]) > 1}  # They tell a query from its passage.
    feeds = [dict(tokenizer(*group, padding=True, return_tensors="np", **types)) for group in groups]
    _export(kind, repository, feeds[0], out)
    return Feeds(feeds[:2], feeds[2:])


def embeddings(repository: str, out: Path) -> Feeds:
    groups = [(sentences()[start : start + 10],) for start in range(0, 160, 10)]
    return _batches("AutoModel", repository, [*groups, ([" ".join(paragraphs()[-6:])],)], out)


def _mean_of_tokens(feed: Feed, outputs: list[np.ndarray]) -> np.ndarray:
    sums = (outputs[0] * feed["attention_mask"][..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def _neighbours(truth: list[Any], answers: list[Any]) -> Differences:
    similarities = (x @ x.T - 2 * np.eye(len(x)) for x in map(np.concatenate, (truth, answers)))
    return measures.best_of(*similarities, count=5)


def sentiment(repository: str, out: Path) -> Feeds:
    """Mixed reviews, whose verdicts are close, and technical sentences, which have none."""
    rng = np.random.default_rng(0)
    things = ["plot", "acting", "music", "ending", "script", "camera work", "first hour", "dialogue"]
    verdicts = ["dull", "fine", "moving", "odd", "slow", "clever", "too loud", "honest", "predictable", "not bad"]
    joints = [", but", ", and", ", although", "; still,"]

    def review() -> str:
        first, second = (f"the {rng.choice(things)} is {rng.choice(verdicts)}" for _ in range(2))
        return f"{first}{rng.choice(joints)} {second}."

    groups = [([review() for _ in range(16)],) for _ in range(7)]
    groups += [(sentences()[start : start + 10],) for start in (0, 10)]
    return _batches("AutoModelForSequenceClassification", repository, groups, out)


def reranking(repository: str, out: Path) -> Feeds:
    """Each query is a few words from one of its ten passages."""
    passages = [sentences()[start : start + 10] for start in range(0, 132, 6)]
    groups = [([" ".join(group[0].split()[2:7])] * len(group), group) for group in passages]
    return _batches("AutoModelForSequenceClassification", repository, groups, out)


def _best_passages(truth: list[Any], answers: list[Any]) -> Differences:
    return measures.best_of(np.stack(truth), np.stack(answers), count=3)


def top_class(feed: Feed, outputs: list[np.ndarray]) -> np.ndarray:
    return outputs[0].argmax(-1).reshape(-1)


def language_task(name: str, model: str, repository: str) -> Task:
    return Task(name, model, partial(language, repository), partial(_next_tokens, "input_ids"), Perplexity())


TASKS = [
    language_task("language", "GPT-2", "openai-community/gpt2"),
    language_task("chat", "SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    Task(
        "translation",
        "T5-small",
        partial(translation, "google-t5/t5-small"),
        partial(_next_tokens, "decoder_input_ids"),
        Perplexity(),
    ),
    Task(
        "embeddings",
        "MiniLM",
        partial(embeddings, "sentence-transformers/all-MiniLM-L6-v2"),
        _mean_of_tokens,
        Agreement("neighbours", _neighbours),
    ),
    Task(
        "sentiment",
        "DistilBERT",
        partial(sentiment, "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        top_class,
        Agreement("labels", measures.labels),
    ),
    Task(
        "reranking",
        "MiniLM cross-encoder",
        partial(reranking, "cross-encoder/ms-marco-MiniLM-L6-v2"),
        lambda feed, outputs: outputs[0][:, 0],
        Agreement("best passages", _best_passages),
    ),
]
