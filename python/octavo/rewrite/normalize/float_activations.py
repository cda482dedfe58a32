"""Finds the weight-only layers whose activations Octavo must not round: by request, or since they are exposed."""

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.editor import Editor
from octavo.graph.exposure import EARLY, early_convolutions, why_exposed
from octavo.graph.queries import MICROSOFT, attribute, constant, kind, operand, source, walk
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.rounding_marks import KEEPS_FLOATS
from octavo.rewrite.match.quantized import read_activation
from octavo.rewrite.match.weights import Weight, read_weight

_STRICT = Reason("strict keeps the activations of a weight-only model in float", Remedy.DROP_STRICT)
_BY_LEVEL = Reason("its accuracy_level asks for float activations", Remedy.ALLOW_ROUNDING)
_BY_SESSION = Reason("the session's options ask for float activations", Remedy.ALLOW_ROUNDING)
_LAYERS = {"Conv", "Gemm", "MatMul"}
_RECURRENT = {"GRU", "LSTM"}
_FLOAT_LEVELS, _INT8_LEVEL = {1, 2, 3}, 4


def note_requests(model: ir.Model, by_session: bool) -> None:
    """Before any node is expanded. A MatMulNBits that names its own level is not bound by the session's."""
    for node in walk(model.graph):
        is_nbits = kind(node) == f"{MICROSOFT}.MatMulNBits"
        level = attribute(node, "accuracy_level", 0) if is_nbits else 0
        if level in _FLOAT_LEVELS:
            KEEPS_FLOATS[node] = _BY_LEVEL
        elif by_session and level != _INT8_LEVEL and (is_nbits or kind(node) in _LAYERS | _RECURRENT):
            KEEPS_FLOATS[node] = _BY_SESSION


def _weight_of(node: ir.Node) -> Array | None:
    weight = None if (value := operand(node, 1)) is None else read_weight(value)
    array = weight.floats() if isinstance(weight, Weight) else constant(value)
    if array is not None and array.ndim > 2 and kind(node) == "MatMul":  # A stack, as matrices side by side.
        array = np.moveaxis(array, -2, 0).reshape(array.shape[-2], -1) if array.size else None
    if array is None or not array.size or (array.ndim != 2) != node.op_type.startswith("Conv"):
        return None
    return array.T if attribute(node, "transB") else array


def _is_weight_only(node: ir.Node) -> bool:
    return read_activation(source(node)) is None and isinstance(read_weight(source(node, 1)), Weight)


def keep_exposed_floats(editor: Editor) -> None:
    layers = [node for node in walk(editor.model.graph) if kind(node) in _LAYERS]
    early = early_convolutions(walk(editor.model.graph))
    for node in layers:
        if editor.strict:
            KEEPS_FLOATS[node] = _STRICT
        elif not KEEPS_FLOATS[node] and _is_weight_only(node):
            why = EARLY if node in early else why_exposed(node, editor.model.graph, _weight_of)
            KEEPS_FLOATS[node] = Reason(why, Remedy.KEEP_FLOATS) if why else None
