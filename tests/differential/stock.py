"""Stock onnxruntime. What it refuses is the only reason to leave a graph or a feed out."""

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
