"""Convolutions that compute in float.

In a network that mostly computes in integers they become FloatConv, so that its images keep one layout. Elsewhere
onnxruntime's are as fast, if their weight is a constant.
"""

import math

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.annotations import STANDS_FOR, Annotation
from octavo.graph.editor import Editor
from octavo.graph.queries import FLOAT, constant, is_constant, kind, operand, source, walk
from octavo.graph.reasons import REASON, Reason
from octavo.graph.rounding_marks import KEEPS_FLOATS
from octavo.graph.shapes.dims import fixed_dims
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import hide_dequantizer_from
from octavo.rewrite.lower.layout import channels_first, input_image, result_image
from octavo.rewrite.match.convolutions import read_geometry
from octavo.rewrite.match.quantized import float_constant, read_activation
from octavo.rewrite.match.weights import Weight, read_weight

_FEWEST_SIDE_BY_SIDE = 8  # Channels of a depthwise layer, or columns of a group, which share a vector of 16.

_IS_AMONG_INTEGERS = Annotation[ir.Node, bool]("is among integers", False)
# What the layers that share a weight make of it.
_MATRIX = Annotation[ir.Value, Array | None]("matrix", None, holds_weights=True)
_FOLDED = Annotation[ir.Value, ir.Value | None]("folded", None)


def find_integer_networks(editor: Editor) -> None:
    """Those in which at least half of the convolutions' weights are quantized, and may be multiplied as integers."""
    convolutions = [node for node in walk(editor.model.graph) if kind(node) == "Conv"]
    integers = floats = 0
    for node in convolutions:
        size = math.prod(fixed_dims(source(node, 1)) or [0])
        may_round = read_activation(source(node)) is not None or not KEEPS_FLOATS[node]
        if may_round and isinstance(read_weight(source(node, 1)), Weight):
            integers += size
        else:
            floats += size
    for node in convolutions:
        _IS_AMONG_INTEGERS[node] = integers >= max(floats, 1)


def _floats(value: ir.Value) -> Array | None:
    weight = read_weight(value)
    return weight.floats() if isinstance(weight, Weight) else float_constant(value, most_elements=2**28)


def _is_meant_for_floats(node: ir.Node) -> bool:
    """Otherwise onnxruntime may have an integer operator for it, or the node stands for one."""
    reason, is_quantized = REASON[node], read_activation(source(node)) is not None
    has_both_quantized = is_quantized and not is_constant(source(node, 1)) and not (reason and reason.is_hazard)
    return node.outputs[0].dtype == FLOAT and not STANDS_FOR[node] and not has_both_quantized


def lower_float_conv(editor: Editor, node: ir.Node) -> bool:
    weight, bias = source(node, 1), operand(node, 2)
    shape = fixed_dims(weight) or ()
    if not _IS_AMONG_INTEGERS[node] or not _is_meant_for_floats(node) or len(shape) not in {3, 4}:
        return False
    conv, bias_array, rank = read_geometry(node, shape), float_constant(bias), len(shape)
    if isinstance(conv, Reason) or (bias is not None and (bias_array is None or bias_array.shape != shape[:1])):
        return False
    side_by_side = conv.columns if conv.op_type == "DepthwiseConv" else conv.columns // conv.groups
    if conv.groups > 1 and side_by_side < _FEWEST_SIDE_BY_SIDE:
        return False
    if _MATRIX[weight] is None and (array := _floats(weight)) is not None:
        _MATRIX[weight] = array.transpose(*range(2, rank), 1, 0).reshape(-1, conv.columns)
    if (matrix := _MATRIX[weight]) is None or not np.isfinite(matrix).all():  # Padding would meet it otherwise.
        return False

    build = editor.before(node)
    moved, result = input_image(build, rank), result_image(node, rank, conv.columns)
    lowered = build.ours("FloatConv", {"x": moved}, [result], columns=conv.columns, groups=conv.groups)
    lowered.name, REASON[lowered] = node.name or lowered.name, REASON[node]
    with_drafts(lowered, Draft(matrix, bias_array, convolution=conv))
    editor.replace(node.outputs[0], channels_first(build, lowered.outputs[0], rank))
    return True


def fold_weight(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime would dequantize a weight in each run, and has its fast convolutions only for constant ones."""
    weight = source(node, 1)
    if is_constant(weight) or not _is_meant_for_floats(node) or read_weight(weight) is None:
        return False
    folded = _FOLDED[weight]
    array = _floats(weight) if folded is None or not folded.is_initializer() else constant(folded)
    if array is None:
        return False
    hide_dequantizer_from(editor, node)  # Between quantizers that it can see, onnxruntime would round a float weight.
    _FOLDED[weight] = folded = folded if folded is not None and folded.is_initializer() else editor.constant(array)
    editor.set_input(node, 1, folded)
    if (bias := operand(node, 2)) is not None and not is_constant(bias) and (array := float_constant(bias)) is not None:
        editor.set_input(node, 2, array)
    editor.has_gained = True
    return True
