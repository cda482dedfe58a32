"""How a task's answers are scored against the float model's. Each list of answers has one for every input."""

import difflib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

# How many things an answer holds, and a key for each that differs.
Differences = tuple[int, set[Hashable]]


@dataclass(frozen=True)
class Score:
    text: str
    holds: bool


class Measure(Protocol):
    unit: str

    def score(self, truth: list[Any], noisy: Callable[[], list[Any]], answers: list[Any]) -> Score:
        """`noisy` gives the float model's answers under input noise of -40 dB."""


@dataclass(frozen=True)
class Agreement:
    """The share of things that agree, leaving out those that the noise changes too."""

    unit: str
    differences: Callable[[list[Any], list[Any]], Differences]

    def score(self, truth: list[Any], noisy: Callable[[], list[Any]], answers: list[Any]) -> Score:
        (count, changed), (_, fragile) = self.differences(truth, answers), self.differences(truth, noisy())
        share = 1 - len(changed - fragile) / (count - len(fragile))
        return Score(f"{share:.1%}", share >= 0.97)


class Perplexity:
    """Answers are the negative log-likelihoods of tokens."""

    unit = "perplexity"

    def score(self, truth: list[Any], noisy: Callable[[], list[Any]], answers: list[Any]) -> Score:
        rise = math.exp(np.concatenate(answers).mean() - np.concatenate(truth).mean()) - 1
        return Score(f"{rise:+.1%}", abs(rise) <= 0.02)


def labels(truth: list[Any], answers: list[Any]) -> Differences:
    same = np.concatenate(truth) == np.concatenate(answers)
    return same.size, set(np.flatnonzero(~same).tolist())


def edits(truth: Sequence[Hashable], answer: Sequence[Hashable]) -> set[int]:
    """The places of `truth` that were replaced or dropped, or before which something was put."""
    spans = difflib.SequenceMatcher(None, truth, answer, autojunk=False).get_opcodes()
    return {at for tag, start, end, _, _ in spans if tag != "equal" for at in range(start, max(end, start + 1))}


def characters(truth: list[Any], answers: list[Any]) -> Differences:
    pairs = enumerate(zip(truth, answers, strict=True))
    return sum(map(len, truth)), {(line, at) for line, pair in pairs for at in edits(*pair)}


def best_of(truth: np.ndarray, answer: np.ndarray, count: int) -> Differences:
    """Which of each row's highest scores are still among them."""
    wanted, got = (np.argsort(-scores, axis=1)[:, :count].tolist() for scores in (truth, answer))
    return len(wanted) * count, {(row, x) for row, best in enumerate(wanted) for x in best if x not in got[row]}


def without_repeats(frames: np.ndarray) -> list[int]:
    """Greedy CTC decoding, where class 0 is the blank."""
    best = frames.argmax(-1)
    return best[(best != 0) & (np.diff(best, prepend=0) != 0)].tolist()


def surprise(logits: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """The negative log-likelihood of each token, under its row of logits."""
    shifted = logits - logits.max(-1, keepdims=True)
    return np.log(np.exp(shifted).sum(-1, dtype=np.float64)) - shifted[np.arange(len(tokens)), tokens]
