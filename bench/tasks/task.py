"""What a task is, and the folder in which its model and inputs are kept."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.engines import Feed
from bench.tasks.measures import Measure

FOLDER = Path(os.environ.get("OCTAVO_TASK_FOLDER", "~/.cache/octavo-tasks")).expanduser()


@dataclass(frozen=True)
class Feeds:
    samples: list[Feed]  # For calibration. They are clean and short, as a user's first samples are.
    inputs: list[Feed]  # For the score. None of them is a sample, and many are unlike them.


@dataclass(frozen=True)
class Task:
    name: str
    model: str
    build: Callable[[Path], Feeds]  # Writes float.onnx into the folder.
    read: Callable[[Feed, list[np.ndarray]], Any]  # The answer in one run's outputs.
    measure: Measure

    @property
    def folder(self) -> Path:
        return FOLDER / self.name

    def feeds(self, kind: str) -> list[Path]:
        return sorted((self.folder / kind).glob("*.npz"))

    def ensure_built(self) -> None:
        done = self.folder / "built"
        if done.exists():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        for kind, feeds in vars(self.build(self.folder)).items():
            (self.folder / kind).mkdir(exist_ok=True)
            for number, feed in enumerate(feeds):
                np.savez(self.folder / kind / f"{number:03}.npz", **feed)
        done.touch()
