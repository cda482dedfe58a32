"""The forms in which a task's model is run. Each is made once, and its answers are kept beside it."""

import os
import pickle
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

import octavo
from bench.harness.engines import Engine, Feed, saved
from bench.tasks.task import Task
from octavo.analysis.engines import quiet_options

_NOISE = 0.01  # -40 dB


def _constants(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    nodes = [node for node in model.graph.node if node.op_type == "Constant"]
    return {x.name: x for x in model.graph.initializer} | {node.output[0]: node.attribute[0].t for node in nodes}


def _with_noise(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return array + rng.standard_normal(array.shape, np.float32) * np.float32(_NOISE * array.std())


def _noisy_tables(task: Task, path: Path) -> None:
    """Tokens cannot be noisy, so their embeddings are."""
    model, rng = onnx.load(task.folder / "float.onnx"), np.random.default_rng(0)
    constants = _constants(model)
    for node in model.graph.node:
        if node.op_type == "Gather" and node.input[0] in constants and "input_ids" in node.input[1]:
            table = constants[node.input[0]]
            table.CopyFrom(numpy_helper.from_array(_with_noise(numpy_helper.to_array(table), rng), table.name))
    onnx.save(model, path)


def _noisy_feeds(feeds: Iterator[Feed]) -> Iterator[Feed]:
    """A table's columns and a spectrum's powers each have a level of their own, so their noise is relative."""
    rng = np.random.default_rng(0)
    for feed in feeds:
        for name, x in feed.items():
            if name in {"columns", "power"}:
                feed[name] = x * (1 + _NOISE * rng.standard_normal(x.shape, np.float32))
            elif x.dtype == np.float32:
                feed[name] = _with_noise(x, rng)
        yield feed


def _weights_in_int8(task: Task, path: Path) -> None:
    """A weight-only file as a publisher might make it: a scale for each output channel, and nothing else changed."""
    model = onnx.load(task.folder / "float.onnx")
    if next(entry.version for entry in model.opset_import if not entry.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    constants, nodes = _constants(model), []
    for node in model.graph.node:
        if node.op_type in {"Conv", "Gemm", "MatMul"} and node.input[1] in constants:
            weight = numpy_helper.to_array(constants[node.input[1]])
            axis = int(node.op_type != "Conv" and not any(x.name == "transB" and x.i for x in node.attribute))
            scale = np.abs(weight).max(tuple(set(range(weight.ndim)) - {axis}), keepdims=True).clip(1e-20) / 127
            codes, scales, node.input[1] = (f"{node.output[0]}_{part}" for part in ("codes", "scales", "weight"))
            model.graph.initializer.append(numpy_helper.from_array(np.rint(weight / scale).astype(np.int8), codes))
            model.graph.initializer.append(numpy_helper.from_array(scale.reshape(-1), scales))
            nodes.append(onnx.helper.make_node("DequantizeLinear", [codes, scales], [node.input[1]], axis=axis))
        nodes.append(node)
    read = {name for node in nodes for name in node.input}
    weights = [tensor for tensor in model.graph.initializer if tensor.name in read]
    graph = onnx.helper.make_graph(nodes, "weight-only", model.graph.input, model.graph.output, weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version), path)


def _optimize_weight_only(task: Task, path: Path) -> None:
    octavo.optimize(made(task, "weights-stock"), path)


def _quantize(task: Task, path: Path, calibrated: bool = False, bits: int = 8) -> None:
    samples = task.feeds("samples") if calibrated else None
    octavo.quantize(task.folder / "float.onnx", path, samples=samples, bits=bits, threads=1)


def _earlier_release(*arguments: object) -> str:
    return subprocess.check_output([os.environ["OCTAVO_BASELINE"], *map(str, arguments)], text=True).strip()


def _quantize_as_before(task: Task, path: Path, bits: int = 8) -> None:
    _earlier_release("quantize", task.folder / "float.onnx", path, "--bits", bits)


def _open_as_before(path: Path) -> Engine:
    options = quiet_options(1)
    options.register_custom_ops_library(_earlier_release("info", "--library"))
    return partial(ort.InferenceSession(path, options).run, None)


def _open_as_written(path: Path) -> Engine:
    """By default, onnxruntime would round the activations of some weight-only products itself."""
    options = quiet_options(1)
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    return partial(ort.InferenceSession(path, options).run, None)


@dataclass(frozen=True)
class Form:
    make: Callable[[Task, Path], None] | None
    open: Callable[[Path], Engine] = saved


FORMS = {
    "float": Form(None, _open_as_written),
    "noisy": Form(_noisy_tables, _open_as_written),
    "default": Form(_quantize),
    "samples": Form(partial(_quantize, calibrated=True)),
    "weights-stock": Form(_weights_in_int8, _open_as_written),
    "weights-octavo": Form(_optimize_weight_only),
    "4-bit": Form(partial(_quantize, bits=4)),
    "4-bit-samples": Form(partial(_quantize, calibrated=True, bits=4)),
    "baseline": Form(_quantize_as_before, _open_as_before),
    "baseline-4-bit": Form(partial(_quantize_as_before, bits=4), _open_as_before),
}


def made(task: Task, form: str) -> Path:
    path, make = task.folder / f"{form}.onnx", FORMS[form].make
    if make and not path.exists():
        make(task, path)
    return path


def forget(task: Task, form: str) -> None:
    (task.folder / f"{form}.answers").unlink(missing_ok=True)
    if FORMS[form].make:
        (task.folder / f"{form}.onnx").unlink(missing_ok=True)


def answers_of(task: Task, form: str) -> list[Any]:
    kept = task.folder / f"{form}.answers"
    if not kept.exists():
        run = FORMS[form].open(made(task, form))
        feeds = (dict(np.load(path)) for path in task.feeds("inputs"))
        answers = [task.read(feed, run(feed)) for feed in (_noisy_feeds(feeds) if form == "noisy" else feeds)]
        kept.write_bytes(pickle.dumps(answers))
    return pickle.loads(kept.read_bytes())
