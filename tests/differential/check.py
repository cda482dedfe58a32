"""Holds Octavo to stock onnxruntime on one case."""

import tempfile
import warnings
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import onnx

import octavo
from differential.builder import PROMISED, bodies
from differential.stock import Refused, open_stock, run_stock
from differential.tolerance import Tolerance
from support.checks import HEAVY, options

_HEAVY = HEAVY | {"Attention", "MultiHeadAttention", "GroupQueryAttention", "LSTM", "GRU", "DynamicQuantizeLSTM"}


class Failure(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


@dataclass
class Result:
    heavy: int = 0
    lowered: int = 0
    promised: int = 0
    feeds: int = 0  # Those that onnxruntime runs.
    follows_stock: bool = False  # Whether onnxruntime's optimizer changes an answer, both with Octavo and without.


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
    with failing_as("does not open"):
        source = model.SerializeToString()
        return octavo.InferenceSession(source, options(optimize=optimize), strict=strict, enable_fallback=0)


def open_saved(model, strict):
    """The session, and the model that `optimize` saves."""
    with failing_as("does not open"), tempfile.TemporaryDirectory() as folder:
        octavo.optimize(model, Path(folder, "model.onnx"), strict=strict)
        saved = onnx.load(Path(folder, "model.onnx"))
        return open_stock(saved, optimize=True, library=octavo.library_path()), saved


def signatures(values):
    return [(value.name, value.type, value.shape) for value in values]


def tells_as_much(ours, stock, true_shapes):
    """A session may know a size that stock does not, if it is true. An unknown rank is reported as no axes."""
    if not stock:
        if any(ours and len(ours) != len(shape) for shape in true_shapes):
            return False
        stock = [None] * len(ours)
    return len(ours) == len(stock) and all(
        size == theirs or (not isinstance(theirs, int) and is_true(size, axis, theirs, true_shapes))
        for axis, (size, theirs) in enumerate(zip(ours, stock, strict=True))
    )


def is_true(size, axis, theirs, true_shapes):
    return all(shape[axis] == size for shape in true_shapes) if isinstance(size, int) else theirs is None


def check_interface(session, stock, runs):
    for get in "get_inputs", "get_overridable_initializers":
        if (ours := signatures(getattr(session, get)())) != (theirs := signatures(getattr(stock, get)())):
            raise Failure("reports another shape", f"{ours}, where stock reports {theirs}")
    outputs = zip(signatures(session.get_outputs()), signatures(stock.get_outputs()), strict=True)
    for index, (ours, theirs) in enumerate(outputs):
        true_shapes = [truths[index].shape for _, truths, _ in runs]
        if ours[:2] != theirs[:2] or not tells_as_much(ours[2], theirs[2], true_shapes):
            raise Failure("reports another shape", f"{ours}, where stock reports {theirs}")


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


def count_lowered(model, saved, result):
    heavy, left = heavy_nodes(model), heavy_nodes(saved)
    result.heavy, result.lowered = len(heavy), len(heavy) - len(left)
    result.promised = sum(PROMISED in node.doc_string for node in heavy)
    if result.lowered < result.promised:
        kinds = ", ".join(node.op_type for node in left)
        raise Failure("not lowered", f"{result.promised} of {result.heavy} must be, but these are left: {kinds}")


def check(case, saves_strict=False, before_octavo=lambda: None):
    """Raises Failure, or Refused if stock onnxruntime cannot open the model or run any of its feeds.

    One of `strict` and the default goes through `optimize`, and the other through a session.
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
    for strict in True, False:
        session, saved = open_saved(model, strict) if strict == saves_strict else (open_session(model, strict), None)
        tolerance = Tolerance(model, strict)
        for feed, truths, optimized in runs:
            if fault := fault_in(run(session, feed), feed, truths, tolerance):
                # onnxruntime's optimizer has faults of its own, and its integer operators saturate. That is an excuse
                # only if it spoils stock's answer too, and Octavo's is right without it.
                if not fault_in(optimized, feed, truths, tolerance) or fault_in(
                    run(open_session(model, strict, optimize=False), feed), feed, truths, tolerance
                ):
                    sizes = [list(array.shape) for array in feed.values()]
                    raise Failure(fault.kind, f"{fault.args[0].partition(': ')[2]} ({strict=}, inputs {sizes})")
                result.follows_stock = True
        check_interface(session, stock, runs)
        if saved:
            count_lowered(model, saved, result)
    return result
