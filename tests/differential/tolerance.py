"""How far Octavo's answer may be from that of the graph as written.

No fixed figure would do. Float sums in another order can tip a value that lies halfway between two codes, and later
layers enlarge that step, or hide it. So we measure: onnxruntime runs a copy of the graph with random errors of the
sizes that docs/numerics.md allows, at the places where it allows them, and Octavo may stray about as far as that copy.
"""

from functools import cached_property

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from differential.builder import ROUNDED, owners
from support.checks import options

# Relative errors. A float32 sum of a few hundred terms is off by up to 2e-6 of their size, in either runtime.
FLOAT_ERROR = 5e-6
HALF_ERROR = 2e-3  # Two units in float16's last place. Either runtime may keep float32 between two nodes.
ATTENTION_ERROR = 2**-11  # Without `strict`, its inputs are rounded to as few as 12 bits.
SOFTMAX_ERROR = 1 / 255  # onnxruntime may fuse a quantized one, and then rounds the reciprocal of its scale.
HALF_STEP = 1 / 255  # Of the largest magnitude, on an 8-bit grid that spans both signs.

DRAWS = 64
MARGIN = 2  # Octavo's error is one more draw. In an output of few elements, it may pass all the others.

_DYNAMIC = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_SUMS = {"MatMul", "Gemm", "FusedMatMul", "MatMulNBits", "Conv", "ConvTranspose", "LSTM", "GRU", "Softmax", "Attention"}
_SUMS |= {"MultiHeadAttention", "GroupQueryAttention", "ReduceMean", "AveragePool", "GlobalAveragePool"}
_BEFORE_ROUNDING = {"QuantizeLinear", "SplitToSequence"}  # The second stands for those in a SequenceMap's body.
# Which input is the scale of the result, for the operators that round it themselves.
_RESULT_SCALE = {"QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7, "QLinearAdd": 6, "QLinearMul": 6, "QLinearConcat": 0}


def has_float16(model):
    casts = (a.i for owner in owners(model) for node in owner.node for a in node.attribute if a.name == "to")
    return TensorProto.FLOAT16 in (*casts, *(value.type.tensor_type.elem_type for value in model.graph.input))


def precision_of(model, strict):
    if has_float16(model):
        return HALF_ERROR
    kinds = {node.op_type for owner in owners(model) for node in owner.node}
    may_attend = any(kind == "Softmax" or kind.endswith("Attention") for kind in kinds)
    return ATTENTION_ERROR if may_attend and not strict else FLOAT_ERROR


class _Disturber:
    def __init__(self, model, strict):
        self.strict, self.is_half, self.count, self.nodes = strict, has_float16(model), 0, []
        self.softmaxes, self.dequantized, self.precision = set(), set(), precision_of(model, strict)
        self.opset = next(entry.version for entry in model.opset_import if not entry.domain)

    def add(self, kind, *inputs, **attributes):
        self.count += 1
        self.nodes.append(helper.make_node(kind, inputs, [f"noise{self.count}"], **attributes))
        return f"noise{self.count}"

    def noise(self, like, middle, size):
        if self.opset < 22:
            return self.add("RandomUniformLike", like, low=middle - size, high=middle + size, seed=float(self.count))
        # From there on onnxruntime has no such kernel. A Dropout that is training gives 0 or twice its input.
        size *= 3**-0.5
        # Its first draw in each run is the same, which would be all that a scale gets.
        shape = self.add("Concat", self.constant(np.array([2])), self.add("Shape", like), axis=0)
        sizes = self.add("Expand", self.constant(np.float32(size)), shape)
        drawn = self.add("Dropout", sizes, self.constant(np.float32(0.5)), self.constant(np.True_), seed=self.count)
        drawn = self.add("Gather", drawn, self.constant(np.array(1)))
        return self.add("Add", drawn, self.constant(np.float32(middle - size)))

    def constant(self, value):
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def disturbed(self, x, is_rounded, error):
        y = self.add("Cast", x, to=TensorProto.FLOAT)
        y = self.add("Mul", y, self.noise(y, 1.0, error))
        if is_rounded:
            largest = self.add("ReduceMax", self.add("Abs", y), keepdims=0)
            y = self.add("Add", y, self.add("Mul", largest, self.noise(y, 0.0, HALF_STEP)))
        return self.add("CastLike", y, x) if self.is_half else y

    def visit(self, node):
        kind = node.op_type
        is_rounded = not self.strict and (kind in _DYNAMIC or ROUNDED in node.doc_string)
        # onnxruntime rounds here, and Octavo does so in its own way or not at all.
        is_rounded |= any(a.name == "accuracy_level" and a.i == 4 for a in node.attribute)
        if kind.startswith("QLinear") or kind == "QGemm":
            place = _RESULT_SCALE.get(kind, 3)
        elif kind in _SUMS | _DYNAMIC | _BEFORE_ROUNDING or kind.endswith("Normalization"):
            place = 0
        else:
            place = None
        if place is not None and place < len(node.input):
            error = SOFTMAX_ERROR if kind == "QuantizeLinear" and node.input[0] in self.softmaxes else self.precision
            node.input[place] = self.disturbed(node.input[place], is_rounded, error)
        if kind in ("LSTM", "GRU") and is_rounded:  # Errors in its state's weights stand for those in the state.
            node.input[2] = self.disturbed(node.input[2], is_rounded, self.precision)
        if kind == "InstanceNormalization":  # It ignores a shift, but onnxruntime's rounding grows with the mean.
            largest = self.add("ReduceMax", self.add("Abs", node.input[0]), keepdims=0)
            node.input[0] = self.add("Add", node.input[0], self.disturbed(largest, False, 0.9))
        # Two dequantized terms may nearly cancel, and their errors do not.
        if kind == "QLinearAdd" or (kind in ("Add", "Sub") and len(self.dequantized.intersection(node.input)) == 2):
            place = int(kind == "QLinearAdd")
            node.input[place] = self.disturbed(node.input[place], False, self.precision)
        if kind == "DequantizeLinear":
            self.dequantized.add(node.output[0])
        if kind == "Softmax":
            self.softmaxes.add(node.output[0])
        self.nodes.append(node)


def disturbed(model, strict):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    disturber = _Disturber(copy, strict)
    for owner in reversed(owners(copy, but="SequenceMap")):  # Its body is never rewritten.
        disturber.nodes = []
        for node in owner.node:
            disturber.visit(node)
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in disturber.nodes]
        del owner.node[:]
        owner.node.extend(nodes)
    return copy


def _errors(truth, answer, is_dynamic):
    """The largest error and the root of the mean square. Infinite, unless what is not finite agrees."""
    truth, answer = truth.astype(float), answer.astype(float)
    finite = np.isfinite(truth)
    if is_dynamic:  # A grid that is fitted to an infinite range may turn that into NaN.
        truth, answer = (np.where(np.isfinite(x), x, np.nan) for x in (truth, answer))
    if not np.array_equal(truth[~finite], answer[~finite], equal_nan=True) or not np.isfinite(answer[finite]).all():
        return np.full(2, np.inf)
    errors = np.abs(answer[finite] - truth[finite])
    return np.array([errors.max(initial=0), np.sqrt(np.square(errors).sum() / max(errors.size, 1))])


class Tolerance:
    def __init__(self, model, strict):
        self.model, self.strict = model, strict
        self.precision = precision_of(model, strict)
        self.is_dynamic = any(node.op_type in _DYNAMIC for owner in owners(model) for node in owner.node)

    @cached_property
    def session(self):
        """Not through `open_stock`: an error here is the test's own, and no reason to leave a graph out."""
        source = disturbed(self.model, self.strict).SerializeToString()
        chosen = options(optimize=False)
        chosen.enable_mem_reuse = False  # It goes by inferred sizes, which may be false.
        return ort.InferenceSession(source, chosen, ["CPUExecutionProvider"], enable_fallback=0)

    def least(self, truth):
        """What the last few nodes may add. An activation's error is relative to 1 if its result is smaller."""
        is_float = truth.dtype.kind == "f"
        return self.precision * np.abs(truth[np.isfinite(truth)]).max(initial=0.1).astype(float) if is_float else 0

    def excess(self, feed, truths, answers):
        """Says which output is too far off, if any is. It draws no more often than it takes to accept them."""
        errors = np.array([_errors(*pair, self.is_dynamic) for pair in zip(truths, answers, strict=True)])
        least = np.array([[self.least(truth)] * 2 for truth in truths])
        spread = np.zeros_like(errors)
        for _ in range(DRAWS):
            if (errors <= least + MARGIN * spread).all():
                return None
            drawn = self.session.run(None, feed)
            spread = np.maximum(spread, [_errors(*pair, self.is_dynamic) for pair in zip(truths, drawn, strict=True)])
        for output, error, limit in zip(self.model.graph.output, errors, least + MARGIN * spread, strict=True):
            if (error > limit).any():
                return f"{output.name} is off by {error[0]:.3g} at most and {error[1]:.3g} on average, " + (
                    f"where {limit[0]:.3g} and {limit[1]:.3g} are allowed"
                )
        return None
