"""Stock onnxruntime. A graph or a feed is left out only if stock refuses it, or has no defined answer."""

import ctypes

import onnxruntime as ort
from onnx import inliner
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

from support.checks import options


class Refused(Exception):
    pass


def open_stock(model, optimize=False, library=None):
    source, chosen = model.SerializeToString(), options(optimize=optimize)
    if library:
        chosen.register_custom_ops_library(library)
    try:
        return ort.InferenceSession(source, chosen, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as error:
        raise Refused(str(error)) from error


def inferred_outputs(model):
    """As onnxruntime's inference has them before it optimizes anything. Local functions are inlined, as by Octavo."""
    model = inliner.inline_local_functions(model) if model.functions else model
    loaded = bindings.InferenceSession(options(), model.SerializeToString(), False, False)
    return [(value.name, value.type, value.shape) for value in loaded.outputs_meta]


def run_stock(session, feed, names=None):
    try:
        return session.run(names, feed)
    except Exception as error:
        raise Refused(str(error)) from error


def is_undefined(model, feed):
    """Whether the answer depends on memory that onnxruntime never wrote, as that of a product of depth 0 does."""
    perturb, answers = -6, set()  # With this option, glibc fills all the memory that it gives out or takes back.
    chosen = options(optimize=False)
    chosen.enable_cpu_mem_arena = chosen.enable_mem_pattern = chosen.enable_mem_reuse = False
    try:
        for filling in 0xFF, 0x3C:
            ctypes.CDLL(None).mallopt(perturb, filling)
            session = ort.InferenceSession(model.SerializeToString(), chosen, ["CPUExecutionProvider"])
            answers.add(b"".join(array.tobytes() for array in run_stock(session, feed)))
    finally:
        ctypes.CDLL(None).mallopt(perturb, 0)
    return len(answers) > 1
