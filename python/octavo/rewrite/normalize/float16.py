"""In a quantized model, arithmetic on float16 is done in float32, so that every later rule applies to it.

A CPU computes that way in any case. Each node is changed in place and followed by a Cast, which goes again once all of
its readers take the float32 value. So inputs, outputs, tables, caches and unknown operators keep their types.
"""

import onnx_ir as ir

from octavo.graph.annotations import IS_FOLDABLE, IS_NEW
from octavo.graph.editor import Editor
from octavo.graph.queries import (
    FLOAT,
    FLOAT16,
    MICROSOFT,
    attribute,
    follows_from_constants,
    is_used,
    kind,
    operand,
    present,
    producer,
    source,
)
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.emit.float32 import VIEWS, before_narrowing, in_float32
from octavo.rewrite.match.weights import Weight, read_weight

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_CONTRIB = ("BiasGelu", "FastGelu", "MatMulNBits", "MultiHeadAttention", "QuickGelu", "RotaryEmbedding")
_ARITHMETIC = {
    *("Abs", "Add", "Clip", "Div", "Max", "Min", "Mul", "Neg", "Pow", "Reciprocal", "ReduceMean", "Sqrt", "Sub"),
    *("Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Softmax", "Swish", "Tanh"),
    *(f"{name}Normalization" for name in ("Group", "Instance", "Layer", "RMS", "SimplifiedLayer")),
    *(f"{MICROSOFT}.Skip{name}Normalization" for name in ("Layer", "SimplifiedLayer")),
    *(f"{MICROSOFT}.{name}" for name in _CONTRIB),
    *("Attention", "RotaryEmbedding"),
}
# These are as fast in either type, so they follow their inputs.
_MOVERS = {*VIEWS, "Concat", "Flatten", "Gather", "Identity", "IsNaN", "Shape", "Slice", "Split", "Where"}


def _is_narrowed(value: ir.Value) -> bool:
    """By this rule, or an expansion. A Cast of the model's own may be there for its rounding."""
    cast = value.producer()
    return cast is not None and IS_NEW[cast] and before_narrowing(value) is not None


def _broadcasts_bias(node: ir.Node) -> bool:
    """onnxruntime spells a float16 FastGelu out, with an Add. Its kernel for float32 wants a bias for each column."""
    bias = operand(node, 1) if node.op_type == "FastGelu" else None
    return bias is not None and (rank_of(bias) != 1 or dims_of(bias) == (1,))


def _suits_float32(node: ir.Node, halves: list[ir.Value]) -> bool:
    name = kind(node)
    if name in _MOVERS:
        flowing = [value for value in halves if not follows_from_constants(value)]
        # A constant first input may be a table, which would double.
        is_table = name == "Gather" and follows_from_constants(source(node))
        return any(map(_is_narrowed, flowing)) and (name == "Where" or all(map(_is_narrowed, flowing))) and not is_table
    if name in _PRODUCTS:
        weight = source(node, 1)
        if not isinstance(read_weight(weight), Weight) and (read_weight(weight) or follows_from_constants(weight)):
            return False  # Its weight would double.
    elif name not in _ARITHMETIC or _broadcasts_bias(node):
        return False
    # The rules for quantized activations read float16 as it is.
    return not any(producer(value, "DequantizeLinear") and not read_weight(value) for value in halves)


def widen_node(editor: Editor, node: ir.Node) -> bool:
    """Returns whether the node is gone. One that was widened is still there for other rules."""
    halves = [value for value in present(node.inputs) if value.dtype == FLOAT16]
    if not halves or IS_FOLDABLE[node]:
        return False
    if kind(node) == "Cast":
        if attribute(node, "to") != FLOAT or not _is_narrowed(halves[0]):
            return False
        editor.replace(node.outputs[0], in_float32(editor.before(node), halves[0]))
        return True
    if all(value.type for value in node.outputs if is_used(value)) and _suits_float32(node, halves):
        for index, value in enumerate(node.inputs):
            if value is not None and value.dtype == FLOAT16:
                editor.set_input(node, index, in_float32(editor.before(node), value))
        for value in node.outputs:
            if value.dtype == FLOAT16:
                _widen_output(editor, node, value)
    return False


def _widen_output(editor: Editor, node: ir.Node, value: ir.Value) -> None:
    value.type, uses = ir.TensorType(FLOAT), tuple(value.uses())
    if not is_used(value):
        return
    cast = editor.before(node).node("Cast", value, to=int(FLOAT16))
    node.append(cast)
    narrow, graph = cast.outputs[0], node.graph
    for reader, index in uses:
        reader.replace_input_with(index, narrow)
    if value.is_graph_output() and graph is not None:
        narrow.name, value.name = value.name, narrow.name
        narrow.shape, narrow.doc_string = value.shape, value.doc_string
        narrow.metadata_props.update(value.metadata_props)
        for index, output in enumerate(graph.outputs):
            if output is value:
                graph.outputs[index] = narrow
