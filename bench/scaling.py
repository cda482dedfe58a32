"""How time, memory and accuracy change with the size of the input or of the model."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import octavo
from bench.harness import engines, fresh_process, scoring, tables
from bench.harness.engines import Feed
from bench.models import workloads
from bench.models.exporting import built, name_of, photos
from octavo.analysis import layers
from octavo.analysis.accuracy import decibels


def lengths(scratch: Path) -> None:
    scoring.print_header()
    feeds = {workloads.encoder_dynamic: workloads.encoder_feed, workloads.minilm_dynamic: workloads.bert_feed}
    for recipe, make_feed in feeds.items():
        for batch, length in (1, 16), (1, 512), (32, 128):
            scores = scoring.measure(built(recipe)[0], make_feed(batch, length), threads=1)
            scoring.print_scores(f"{name_of(recipe)}, {batch} x {length} tokens", scores)


def _peaks(model: Path, feed: Feed, scratch: Path) -> list[tuple[float, float]]:
    """Seconds to open and peak megabytes, for stock and for the saved optimized model. Each is the best of three."""
    inputs, fast = scratch / "inputs.npz", scratch / "fast.onnx"
    np.savez(inputs, **feed)
    octavo.optimize(model, fast)
    return [
        min(fresh_process.measure(action, path, inputs) for _ in range(3))
        for action, path in (("stock", model), ("saved", fast))
    ]


def attention(scratch: Path) -> None:
    tables.header("attention, 8 heads of 64", "stock, MB", "Octavo, MB")
    for length in 512, 5120:
        case, model = layers.attention(8, length, 64), scratch / "model.onnx"
        model.write_bytes(case.model)
        tables.row(f"{length} tokens", *(f"{peak:.0f}" for _, peak in _peaks(model, case.feed, scratch)))


def matting_tenfold(out: Path) -> Feed:
    return workloads.matting_qdq(out, 512, 564)


def pixels(scratch: Path) -> None:
    both = [built(recipe) for recipe in (workloads.matting_qdq, matting_tenfold)]
    seconds = engines.median_seconds({str(f): partial(engines.ours(f / "model.onnx"), feed) for f, feed in both})
    tables.header("matting frame", "Octavo, ms", "Octavo, MB")
    for folder, feed in both:
        peak = _peaks(folder / "model.onnx", feed, scratch)[1][1]
        tables.row("x".join(map(str, feed["frame"].shape[2:])), f"{1e3 * seconds[str(folder)]:.1f}", f"{peak:.0f}")


def frames(scratch: Path) -> None:
    """A pan across a photo, with each engine's own states fed back."""
    (folder, first), scene, last = built(workloads.matting_qdq), next(photos(160, 280)), {}
    for name, run in {
        "float": engines.stock(folder / "float.onnx"),
        "stock": engines.stock(folder / "model.onnx"),
        "Octavo": engines.ours(folder / "model.onnx"),
    }.items():
        states = [np.zeros_like(state) for state in list(first.values())[1:]]
        for frame in range(50):
            last[name] = run(dict(zip(first, [scene[..., 2 * frame :][..., :180].copy(), *states], strict=True)))
            states = last[name][1:]
    tables.header("dB after 50 frames", "alpha", *list(first)[1:])
    for name in "stock", "Octavo":
        tables.row(name, *(f"{decibels(*pair):.1f}" for pair in zip(last["float"], last[name], strict=True)))


def _write_chain(path: Path, layers: int, width: int, external: bool) -> int:
    """Static layers of five nodes each. Returns the bytes on disk."""
    random, nodes = np.random.default_rng(0), []
    constants = {"s": np.float32(0.05), "z": np.uint8(128), "ws": np.float32(0.02 / width**0.5)}
    for i in range(layers):
        constants[f"w{i}"] = random.integers(-127, 128, (width, width), np.int8)
        nodes += [
            helper.make_node("QuantizeLinear", [f"x{i}", "s", "z"], [f"q{i}"]),
            helper.make_node("DequantizeLinear", [f"q{i}", "s", "z"], [f"a{i}"]),
            helper.make_node("DequantizeLinear", [f"w{i}", "ws"], [f"b{i}"]),
            helper.make_node("MatMul", [f"a{i}", f"b{i}"], [f"c{i}"]),
            helper.make_node("Relu", [f"c{i}"], [f"x{i + 1}"]),
        ]
    ends = [[helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["rows", width])] for i in (0, layers)]
    graph = helper.make_graph(nodes, "chain", *ends)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    onnx.save(model, path, save_as_external_data=external, location="weights")
    return sum(file.stat().st_size for file in path.parent.iterdir())


def rewriting(scratch: Path) -> None:
    tables.header("nodes", "model, MB", "weights", "seconds", "peak over the model's size")
    for count, width, external in (400, 16, False), (4000, 16, False), (100, 2048, False), (140, 4096, True):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            size = _write_chain(Path(folder, "model.onnx"), count, width, external) / 1e6
            seconds, peak = fresh_process.measure("optimize", Path(folder, "model.onnx"), Path(folder, "fast.onnx"))
        ratio = f"{peak / size:.2f}" if size > 100 else ""
        tables.row(5 * count, f"{size:.1f}", "external" if external else "inline", f"{seconds:.1f}", ratio)


_PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__: part for part in (lengths, attention, pixels, frames, rewriting)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=list(_PARTS))
    for name in parser.parse_args().part or _PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            _PARTS[name](Path(scratch))


if __name__ == "__main__":
    main()
