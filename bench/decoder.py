"""SmolLM2-135M in onnxruntime-genai: tokens a second, beside llama.cpp if llama-bench is on the PATH; or perplexity."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnxruntime_genai as og
from scipy.special import log_softmax

import octavo
from bench.harness import tables
from bench.models.language import smollm2_genai, smollm2_genai_in_float, smollm2_gguf

_LENGTHS, _STEPS = (128, 1024), 24
_COLUMNS = [f"{phase} {length}" for phase in ("prompt of", "decoding at") for length in _LENGTHS]
_CONTEXT, _DECODED = 2048, 128

Rates = dict[str, float]


def _open(folder: Path, threads: int) -> og.Model:
    config = og.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    return og.Model(config)


def _generator(model: og.Model, length: int) -> og.Generator:
    params = og.GeneratorParams(model)
    params.set_search_options(do_sample=False, min_length=length, max_length=length)
    return og.Generator(model, params)


def _genai_rates(model: og.Model) -> Rates:
    rates = {}
    for length in _LENGTHS:
        generator, start = _generator(model, max(_LENGTHS) + 2 * _STEPS), time.perf_counter()
        generator.append_tokens(np.random.default_rng(0).integers(100, 20000, length, np.int32))
        generator.generate_next_token()
        middle = time.perf_counter()
        for _ in range(_STEPS):
            generator.generate_next_token()
        rates[f"prompt of {length}"] = length / (middle - start)
        rates[f"decoding at {length}"] = _STEPS / (time.perf_counter() - middle)
    return rates


def _llama_rates(model: Path, threads: int) -> Rates:
    command, lengths, rates = ["llama-bench", "-m", str(model)], ",".join(map(str, _LENGTHS)), {}
    for test in f"-p {lengths} -n 0", f"-p 0 -n {_STEPS} -d {lengths}":
        options = f"-t {threads} -r 1 -fa 1 -o json --no-warmup {test}".split()
        for row in json.loads(subprocess.check_output(command + options, stderr=subprocess.DEVNULL)):
            column = f"prompt of {row['n_prompt']}" if row["n_prompt"] else f"decoding at {row['n_depth']}"
            rates[column] = row["avg_ts"]
    return rates


def _saved_by(command: str, source: Path, out: Path) -> Path:
    """Put together by hand, since an earlier release may not take a folder."""
    shutil.copytree(source, out, ignore=shutil.ignore_patterns("model.onnx*"))
    subprocess.run([command, "optimize", source / "model.onnx", out / "model.onnx"], check=True, capture_output=True)
    shutil.copy(subprocess.check_output([command, "info", "--library"], text=True).strip(), out / "baseline.so")
    config = json.loads((out / "genai_config.json").read_text())
    config["model"]["decoder"]["session_options"]["custom_ops_library"] = "baseline.so"
    (out / "genai_config.json").write_text(json.dumps(config))
    return out


def speed(work: Path, threads: int, rounds: int, baseline: str | None) -> None:
    folders = {"stock": smollm2_genai(), "Octavo": work / "octavo"}
    octavo.optimize(folders["stock"], folders["Octavo"])
    if baseline:
        folders["baseline"] = _saved_by(baseline, folders["stock"], work / "baseline")
    engines: dict[str, Callable[[], Rates]] = {}
    for name, folder in folders.items():
        model = _open(folder, threads)
        _generator(model, 64).append_tokens(np.arange(32, dtype=np.int32))  # The weights are read from disk.
        engines[f"genai, {name}"] = partial(_genai_rates, model)
    if shutil.which("llama-bench"):
        engines["llama.cpp, Q4_0"] = partial(_llama_rates, smollm2_gguf(), threads)
    turns = [{name: measure() for name, measure in engines.items()} for _ in range(rounds)]
    tables.header("tokens a second", *_COLUMNS)
    for name in engines:
        tables.row(name, *(f"{statistics.median(turn[name][column] for turn in turns):.0f}" for column in _COLUMNS))


def quality(work: Path, threads: int) -> None:
    """The last tokens are fed one by one, so that both phases are judged."""
    stock = smollm2_genai(all_logits=True)
    octavo.optimize(stock, work / "octavo")
    folders = {"the same weights, in float": smollm2_genai_in_float(), "genai, stock": stock}
    tables.header(f"{_CONTEXT} tokens", "perplexity", f"of the last {_DECODED}", "same top token as the first")
    reference = None
    for name, folder in (folders | {"genai, Octavo": work / "octavo"}).items():
        model = _open(folder, threads)
        # English prose that every Python has.
        ids = og.Tokenizer(model).encode(" ".join(topics["types"].split()))[: _CONTEXT + 1]
        generator, losses, choices = _generator(model, _CONTEXT + 1), [], []
        for places in np.split(np.arange(_CONTEXT), range(_CONTEXT - _DECODED, _CONTEXT)):
            generator.append_tokens(ids[places])
            logits = generator.get_output("logits")[0]
            losses += list(-log_softmax(logits, axis=-1)[np.arange(len(places)), ids[places + 1]])
            choices += list(logits.argmax(-1))
        reference = reference or choices
        perplexities = (f"{np.exp(np.mean(part)):.2f}" for part in (losses, losses[-_DECODED:]))
        tables.row(name, *perplexities, f"{np.mean(np.equal(choices, reference)):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quality", action="store_true", help="perplexity rather than speed")
    parser.add_argument("--baseline", default=os.environ.get("OCTAVO_BASELINE"), help="another release's command")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if arguments.quality:
            quality(Path(work), arguments.threads)
        else:
            speed(Path(work), arguments.threads, arguments.rounds, arguments.baseline)


if __name__ == "__main__":
    main()
