"""Holds Octavo to stock onnxruntime on one case."""

import re
import tempfile
import warnings
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import octavo
from differential.builder import PROMISED, TRACED, bodies
from differential.stock import Refused, inferred_outputs, is_undefined, open_stock, run_stock
from differential.tolerance import Tolerance
from support.checks import HEAVY, options

_HEAVY = HEAVY | {"Attention", "MultiHeadAttention", "GroupQueryAttention", "Einsum"}
_HEAVY |= {"LSTM", "GRU", "DynamicQuantizeLSTM"}


class Failure(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind, self.detail = kind, detail


@dataclass
class Result:
    heavy: int = 0
    lowered: int = 0
    promised: int = 0
    feeds: int = 0  # Those that onnxruntime runs.
    undefined: int = 0  # Those of them that it answers from memory that it never wrote.
    follows_stock: bool = False  # Whether onnxruntime's optimizer changes an answer, both with Octavo and without.
    is_vaguer: bool = False


@contextmanager
def failing_as(kind):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            yield
    except Exception as error:
        cause = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Failure(kind, f"{type(cause).__name__}: {cause}") from error


def heavy_nodes(model):
    """Those for onnxruntime. A function's count once for each call."""
    functions = {function.name: function for function in model.functions}

    def walk(owner):
        for node in owner.node:
            if node.op_type in _HEAVY and node.domain != "ai.octavo":
                yield node
            for inner in bodies(node) + ([functions[node.op_type]] if node.op_type in functions else []):
                yield from walk(inner)

    return list(walk(model.graph))


def open_session(model, strict, optimize=True):
    """The session, and how many heavy nodes it leaves to onnxruntime. None stands for all."""
    with failing_as("does not open"):
        source = model.SerializeToString()
        session = octavo.InferenceSession(source, options(optimize=optimize), strict=strict, enable_fallback=0)
    if session.outcome.startswith("left alone: it has nothing"):
        return session, None
    if not session.outcome.startswith("rewritten"):
        raise Failure("falls back", session.outcome)
    return session, int(re.search(r"(\d+) left to onnxruntime", session.outcome)[1])


def open_saved(model, strict):
    with failing_as("does not open"), tempfile.TemporaryDirectory() as folder:
        octavo.optimize(model, Path(folder, "model.onnx"), strict=strict)
        saved = onnx.load(Path(folder, "model.onnx"))
        return open_stock(saved, optimize=True, library=octavo.library_path()), len(heavy_nodes(saved))


def signatures(values):
    return [(value.name, value.type, value.shape) for value in values]


def tells_as_much(ours, stock, true_shapes):
    """A session may report a size that stock does not, if it is true. An unknown rank is reported as no axes."""
    if ours == stock or (not ours and any(len(shape) != len(stock) for shape in true_shapes)):
        return True
    if any(len(ours) != len(shape) for shape in true_shapes):
        return len(ours) == len(stock)  # Then stock's is false too.
    stock = stock if len(stock) == len(ours) else [None] * len(ours)
    for size, theirs, sizes in zip(ours, stock, map(set, zip(*true_shapes, strict=True)), strict=True):
        is_news = theirs is not None and (isinstance(theirs, str) or sizes == {theirs})
        if size != theirs and (sizes != {size} if isinstance(size, int) else is_news):
            return False
    return True


def vaguer_output(ours, stock, runs):
    for index, (own, theirs) in enumerate(zip(ours, stock, strict=True)):
        if not tells_as_much(own[2], theirs[2], [truths[index].shape for _, truths, _ in runs]):
            return f"{own}, where stock reports {theirs}"
    return None


def check_reports(model, session, stock, runs):
    """Returns whether stock reports a size that it only finds by inlining or optimizing, and Octavo does not."""
    for get, parts in ("get_inputs", 3), ("get_overridable_initializers", 3), ("get_outputs", 2):
        ours, theirs = ([entry[:parts] for entry in signatures(getattr(each, get)())] for each in (session, stock))
        if ours != theirs:
            raise Failure("reports another shape", f"{ours}, where stock reports {theirs}")
    ours = signatures(session.get_outputs())
    # What either session infers from traced sizes need not be true.
    if model.doc_string == TRACED or not vaguer_output(ours, signatures(stock.get_outputs()), runs):
        return False
    if difference := vaguer_output(ours, inferred_outputs(model), runs):
        raise Failure("reports another shape", difference)
    return True


def fault_in(answers, feed, truths, tolerance):
    for output, truth, answer in zip(tolerance.model.graph.output, truths, answers, strict=True):
        if (answer.dtype, answer.shape) != (truth.dtype, truth.shape):
            found, wanted = (f"{array.dtype}{list(array.shape)}" for array in (answer, truth))
            return Failure("wrong shape or type", f"{output.name} is {found}, not {wanted}")
    excess = tolerance.excess(feed, truths, answers)
    return Failure("wrong values", excess) if excess else None


def run(session, feed):
    with failing_as("does not run"):
        return session.run(None, feed)


def check_answers(session, feed, truths, optimized, tolerance):
    """Returns whether they are wrong, but only as stock's are.

    onnxruntime's optimizer has faults of its own, and its integer operators saturate. That is an excuse only if it
    spoils stock's answer too, and Octavo's is right without it.
    """
    if (fault := fault_in(answers := run(session, feed), feed, truths, tolerance)) is None:
        return False
    unoptimized, _ = open_session(tolerance.model, tolerance.strict, optimize=False)
    is_ours = fault_in(run(unoptimized, feed), feed, truths, tolerance)
    is_as_in_stock = all(map(np.array_equal, answers, optimized)) or fault_in(optimized, feed, truths, tolerance)
    if is_ours or not is_as_in_stock:
        sizes = [list(array.shape) for array in feed.values()]
        remark = "" if is_ours else ", only once onnxruntime optimizes it"
        raise Failure(fault.kind, f"{fault.detail} (strict={tolerance.strict}, inputs {sizes}{remark})")
    return True


def excused(model, strict):
    """A layer makes its promise without seeing what the one before left it, or what the next one reads."""
    with tempfile.TemporaryDirectory() as folder:
        reports = octavo.optimize(model, Path(folder, "model.onnx"), strict=strict)
    unforeseen = "activation is .* not 8-bit|scale for each block|may have fewer than two axes"
    unread = max(0, len(heavy_nodes(model)) - len(reports)) if all(row.runs_in != "octavo" for row in reports) else 0
    return unread + sum(bool(re.search(unforeseen, row.reason)) for row in reports)


def count_lowered(model, strict, left, result):
    heavy = heavy_nodes(model)
    result.heavy, result.promised = len(heavy), sum(PROMISED in node.doc_string for node in heavy)
    result.lowered = 0 if left is None else len(heavy) - left
    if result.lowered < result.promised and result.lowered + excused(model, strict) < result.promised:
        raise Failure("not lowered", f"{result.promised} of {result.heavy} must be, but only {result.lowered} are")


def check(case, strict=True, saves=False, before_octavo=lambda: None):
    """Raises Failure, or Refused if stock onnxruntime cannot open the model or run any of its feeds.

    With `saves`, the model goes through `optimize` and a plain session, and otherwise through Octavo's session.
    """
    model, result, runs = case.model, Result(), []
    written, stock = open_stock(model), open_stock(model, optimize=True)
    for feed in case.feeds:
        with suppress(Refused):
            runs.append((feed, run_stock(written, feed), run_stock(stock, feed)))
    if not runs:
        raise Refused("it runs none of the feeds")
    result.feeds = len(runs)
    before_octavo()
    (session, left), tolerance = (open_saved if saves else open_session)(model, strict), Tolerance(model, strict)
    for feed, truths, optimized in runs:
        try:
            result.follows_stock |= check_answers(session, feed, truths, optimized, tolerance)
        except Failure:
            if not is_undefined(model, feed):
                raise
            result.undefined += 1
    if not result.follows_stock:  # The optimizer's fault may be in an output's shape.
        result.is_vaguer = check_reports(model, session, stock, runs)
    count_lowered(model, strict, left, result)
    return result
