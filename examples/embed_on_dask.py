"""Embeds each line of a text file on a Dask cluster, with one Octavo session for each worker.

Needs `pip install "dask[distributed]" huggingface_hub tokenizers`, here and on the workers.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime as ort
from distributed import Client, Worker, WorkerPlugin, get_worker
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import octavo

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH, MOST_TOKENS = 32, 256


class Embedder(WorkerPlugin):
    """Dask sends it to every worker, also to those that join later. It holds bytes, so they need no shared disk."""

    name = "embedder"

    def __init__(self, model: bytes, tokenizer_json: str) -> None:
        self.model, self.tokenizer_json = model, tokenizer_json

    def setup(self, worker: Worker) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1  # Dask's own threads share the session.
        self.session = octavo.InferenceSession(self.model, options, skip_padding=True)
        self.tokenizer = Tokenizer.from_str(self.tokenizer_json)
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(MOST_TOKENS)

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        encoded = self.tokenizer.encode_batch(texts)
        ids = np.array([text.ids for text in encoded], np.int64)
        mask = np.array([text.attention_mask for text in encoded], np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = (self.session.run(None, feed)[0] * mask[..., None]).sum(axis=1)
        return np.asarray(pooled / np.linalg.norm(pooled, axis=1, keepdims=True), np.float32)


def embed_batch(texts: list[str]) -> NDArray[np.float32]:
    return get_worker().plugins[Embedder.name].embed(texts)


def read_lines(path: Path) -> list[str]:
    """Not with str.splitlines, which also cuts at a form feed or at U+2028."""
    with path.open(encoding="utf-8-sig") as file:
        return [line.removesuffix("\n") for line in file]


def connect(scheduler: str | None, workers: int) -> Client:
    if scheduler:
        return Client(scheduler)
    # The scheduler serves HTTP even without a dashboard, on every interface unless told.
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=local)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="one text a line")
    parser.add_argument("output", type=Path, help="the .npy file to write")
    parser.add_argument("--scheduler", help="a running cluster's address; without it, a local one is started")
    parser.add_argument("--workers", type=int, default=2, help="of the local cluster")
    arguments = parser.parse_args()

    texts = read_lines(arguments.corpus)
    if not texts:
        parser.error(f"{arguments.corpus} is empty")
    model = Path(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx")).read_bytes()
    tokenizer = Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text(encoding="utf-8")
    with connect(arguments.scheduler, arguments.workers) as client:
        client.register_plugin(Embedder(model, tokenizer))
        batches = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
        vectors = np.concatenate(client.gather(client.map(embed_batch, batches)))
    np.save(arguments.output, vectors)
    print(f"Wrote {len(vectors)} vectors to {arguments.output}")


if __name__ == "__main__":
    main()
