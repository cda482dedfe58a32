"""Downloads MiniLM into the example's folder, and makes its plan. It needs Octavo with its `hub` extra."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

import octavo

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODEL = "onnx/model_quantized.onnx"


def prepare(folder: Path) -> None:
    (folder / MODEL).parent.mkdir(parents=True, exist_ok=True)
    for name in "config.json", "tokenizer.json", "tokenizer_config.json", MODEL:
        shutil.copyfile(hf_hub_download(REPOSITORY, name), folder / name)
    octavo.optimize(folder / MODEL, (folder / MODEL).with_suffix(".octavo"), target="web")


if __name__ == "__main__":
    prepare(Path(__file__).parent / "models" / REPOSITORY)
