"""Runs a model as written, in onnxruntime with its optimizations off, and beside it under Octavo."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import octavo

STEP = 25.0  # dB, after a requantization. Being one step off in every element scores more; a wrong formula, far less.
SUM = 55.0  # dB, for an integer sum scaled to float. It allows a stray rounding of the input, but not another scale.
ROUNDING = 110.0  # dB, between two float32 computations: about 25 units in the last place.

HEAVY = {
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "MatMulInteger",
    "ConvInteger",
    "QLinearConv",
    "QLinearMatMul",
    "QGemm",
}
HEAVY |= {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits", "FusedMatMul", "QAttention"}


def options(threads=1, optimize=True):
    made = ort.SessionOptions()
    made.intra_op_num_threads, made.log_severity_level = threads, 4
    if not optimize:
        made.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return made


def as_written(model, feed):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source, options(optimize=False), providers=["CPUExecutionProvider"]).run(None, feed)


def plain_session(model, threads=1):
    """Knows nothing of Octavo but its library."""
    made = options(threads)
    made.register_custom_ops_library(octavo.library_path())
    return ort.InferenceSession(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model,
        made,
        providers=["CPUExecutionProvider"],
    )


def optimized(model, strict=False):
    with tempfile.TemporaryDirectory() as folder:
        reports = octavo.optimize(model, Path(folder, "model.onnx"), strict=strict)
        return onnx.load(Path(folder, "model.onnx")), reports


def decibels(truth, answer):
    """Signal to noise. Values that are not finite must agree exactly."""
    assert answer.shape == truth.shape
    finite = np.isfinite(truth)
    np.testing.assert_array_equal(answer[~finite], truth[~finite])
    assert np.isfinite(answer[finite]).all()
    signal = truth[finite].astype(float)
    noise = np.square(answer[finite] - signal).sum()
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.square(signal).sum() / noise) if noise else np.inf


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for body in attribute.g, *attribute.graphs:
                yield from nodes_of(body)


@dataclass
class Comparison:
    model: onnx.ModelProto
    reports: list
    truth: list
    answer: list

    @property
    def db(self):
        """Of the worst output."""
        assert [x.dtype for x in self.answer] == [x.dtype for x in self.truth]
        return min(decibels(a, b) for a, b in zip(self.truth, self.answer, strict=True))

    @property
    def most_steps(self):
        """The largest difference between 8-bit outputs."""
        assert [(x.dtype, x.shape) for x in self.answer] == [(x.dtype, x.shape) for x in self.truth]
        return max(np.abs(a.astype(int) - b).max(initial=0) for a, b in zip(self.truth, self.answer, strict=True))

    @property
    def ours(self):
        return Counter(node.op_type for node in nodes_of(self.model.graph) if node.domain == "ai.octavo")

    @property
    def theirs(self):
        return Counter(node.op_type for node in nodes_of(self.model.graph) if node.domain != "ai.octavo")

    def attribute(self, name):
        """Its value on each of our nodes that has it."""
        found = [
            a
            for node in nodes_of(self.model.graph)
            if node.domain == "ai.octavo"
            for a in node.attribute
            if a.name == name
        ]
        return [a.s.decode() if a.s else onnx.helper.get_attribute_value(a) for a in found]


def compare_model(model, feed, strict=False):
    rewritten, reports = optimized(model, strict)
    return Comparison(rewritten, reports, as_written(model, feed), plain_session(rewritten).run(None, feed))


def compare(g, outputs, opset=17, strict=False):
    return compare_model(g.model(outputs, opset), g.feed, strict)
