"""Keeps onnxruntime from fusing what it would get wrong. It cannot see through a quantizer of ours."""

import numpy as np
import onnx_ir as ir

from octavo.graph.annotations import IS_NEW, Annotation
from octavo.graph.editor import Editor, like
from octavo.graph.queries import (
    FLOAT,
    FLOAT16,
    MICROSOFT,
    attribute,
    follows_from_constants,
    is_constant,
    kind,
    operand,
    present,
    producer,
    source,
    walk,
)
from octavo.graph.reasons import REASON, Reason
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.drafts import is_new
from octavo.rewrite.emit.quantizers import hide_dequantizer, quantizer_inputs
from octavo.rewrite.match.quantized import Grid, grid_of
from octavo.rewrite.match.weights import Weight, read_weight
from octavo.rewrite.normalize.move_quantizers import RESHAPING
from octavo.rewrite.normalize.signs import SIGNED_IN_STOCK

_MOVERS = {"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
# onnxruntime removes these where it finds that they do nothing, and turns others of them into movers.
_MAY_VANISH = {
    *("Add", "Cast", "CastLike", "Clip", "Concat", "Div", "Dropout", "Expand", "Flatten", "Gather", "Identity", "Mul"),
    *("Pad", "Relu", "Split", "Sub", "Where"),
}
_FUSED_WITH_QUANTIZERS = (
    "Add",
    "AveragePool",
    "Concat",
    "GlobalAveragePool",
    "LeakyRelu",
    "Mul",
    "Sigmoid",
    "Softmax",
    "Where",
)
_LONGEST_SEARCH = 64

_HAD_OTHER_READERS = Annotation[ir.Node, bool]("had other readers", False)


def _separate(editor: Editor, node: ir.Node, index: int = 0) -> None:
    """Puts a node before this one that does nothing to floats, which onnxruntime does not know."""
    editor.set_input(node, index, editor.before(node).op("Sum", source(node, index)))


def _before_movers(value: ir.Value) -> ir.Value:
    while mover := producer(value, *_MOVERS, "Flatten"):
        value = source(mover)
    return value


def _reaches_ours(value: ir.Value) -> bool:
    """Whether onnxruntime might find only movers, and at least one, between one of our nodes and this value."""
    has_moved = False
    for _ in range(_LONGEST_SEARCH):
        node = value.producer()
        if node is None or is_new(node):
            return node is not None and has_moved
        if kind(node) == "If":  # One whose condition turns out to be constant is replaced by a branch.
            return True
        flowing = [x for x in present(node.inputs) if not follows_from_constants(x)]
        if kind(node) not in _MOVERS and (kind(node) not in _MAY_VANISH or len(flowing) != 1):
            return False
        has_moved |= kind(node) in {*_MOVERS, "Flatten", "Gather", "Split"}
        value = source(node) if kind(node) in _MOVERS else flowing[0]
    return True


def guard_output_types(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime copies a QuantizeLinear back through nodes that only move elements. Where that reaches one of ours,
    it gives our output a new name and no type, and the session fails to open."""
    if kind(node) != "QuantizeLinear" or not _reaches_ours(x := source(node)):
        return False
    build, result = editor.before(node), node.outputs[0]
    if isinstance(grid := grid_of(node), Grid) and x.dtype == FLOAT:
        editor.substitute(node, build.ours("Quantize", quantizer_inputs(x, grid, result.dtype), [like(result)]))
    elif x.dtype in {FLOAT, FLOAT16}:
        _separate(editor, node)
    return True


def _reaches_a_body(value: ir.Value) -> bool:
    """Whether onnxruntime might find only movers between this value and one that a body reads from outside."""
    pending = [value]
    for _ in range(_LONGEST_SEARCH):
        if not pending:
            return False
        current = pending.pop()
        for node, index in current.uses():
            if node.graph is not value.graph and current is not value:
                return True
            if node.graph is value.graph and _may_pass_on(node, index):
                pending += node.outputs
    return True


def _may_pass_on(node: ir.Node, index: int) -> bool:
    if kind(node) in _MOVERS:
        return index == 0
    return kind(node) in _MAY_VANISH and sum(not follows_from_constants(x) for x in present(node.inputs)) == 1


def guard_bodies(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime copies a DequantizeLinear forward through movers too, and crashes if a body reads their result."""
    if kind(node) != "DequantizeLinear" or follows_from_constants(source(node)):
        return False
    return _reaches_a_body(node.outputs[0]) and hide_dequantizer(editor, node.outputs[0])


def guard_bad_scales(editor: Editor, node: ir.Node) -> bool:
    """For the nodes that stay onnxruntime's beside a scale that is zero, negative or not finite."""
    if kind(node) == "DequantizeLinear":
        grid = grid_of(node)
        return (
            isinstance(grid, Reason)
            and grid.is_hazard
            and not is_constant(source(node))
            and hide_dequantizer(editor, node.outputs[0])
        )
    if kind(node) != "QuantizeLinear" or not isinstance(grid := grid_of(node), Reason) or not grid.is_hazard:
        return False
    maker = source(node).producer()
    return (
        maker is not None
        and not maker.domain
        and any(hide_dequantizer(editor, x) for x in maker.inputs if x is not None)
    )


def _is_spoiled_by_fusion(weight: ir.Value) -> bool:
    """onnxruntime would round a float weight. Without VNNI, it saturates on a signed one of more than 7 bits."""
    found = read_weight(weight)
    if not isinstance(found, Weight) or producer(weight, "Mul"):  # It folds a Mul to floats.
        return producer(weight, "DequantizeLinear") is None
    return found.codes.dtype == np.int8 and (found.codes.min(initial=0) < -64 or found.codes.max(initial=0) > 64)


def _has_constant_scale(value: ir.Value | None) -> bool:
    dequantizer = producer(value, "DequantizeLinear")
    return dequantizer is None or follows_from_constants(source(dequantizer, 1))


def note_shared_results(model: ir.Model) -> None:
    """Before any reader is removed. onnxruntime fuses a node with its quantizer only if that is its one reader."""
    for node in walk(model.graph):
        _HAD_OTHER_READERS[node] = len(node.successors()) > 1


def guard_leftovers(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime fuses a heavy node with the quantizers around it. That must not be our doing, if it may do harm.

    A product that stays has an unusual form, of which the fusions check too little.
    """
    is_conv = kind(node) in {"Conv", "ConvTranspose"}
    if not (is_conv or kind(node) in {"Gemm", "MatMul"}) or not producer(source(node), "DequantizeLinear"):
        return False
    if not is_conv and (reason := REASON[node]) and reason.is_hazard:
        return hide_dequantizer(editor, source(node)) or hide_dequantizer(editor, source(node, 1))
    if producer(operand(node, 2), "DequantizeLinear") and not all(map(_has_constant_scale, node.inputs)):
        return hide_dequantizer(editor, source(node))  # Fused, the bias would be taken to have the scale of the sums.
    readers = list(node.outputs[0].consumers())
    readers += [y for x in readers if kind(x) in {"Clip", "Relu"} for y in x.outputs[0].consumers()]
    neighbours = [producer(x, "DequantizeLinear") for x in node.inputs[: 1 if is_conv else 2]]
    neighbours += [reader for reader in readers if kind(reader) == "QuantizeLinear"]
    quantizers = [x for x in neighbours if x is not None]
    is_our_doing = _HAD_OTHER_READERS[node] or any(IS_NEW[x] or SIGNED_IN_STOCK[x] for x in quantizers)
    may_do_harm = not is_conv or _is_spoiled_by_fusion(source(node, 1))
    return is_our_doing and may_do_harm and hide_dequantizer(editor, source(node))


def guard_hidden_activations(editor: Editor, node: ir.Node) -> bool:
    """Behind a Dequantize of ours, onnxruntime would take a product for a weight-only one, and round its input."""
    if kind(node) not in {"Gemm", "MatMul"} or not is_new(source(node).producer(), "Dequantize"):
        return False
    return hide_dequantizer(editor, _before_movers(source(node, 1)))


def guard_unusual_scales(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime fuses these with their quantizers, even if the result cannot take scales in float16 or in blocks."""
    if kind(node) not in _FUSED_WITH_QUANTIZERS:
        return False
    for index, x in enumerate(node.inputs):
        dequantizer = None if x is None else producer(_before_movers(x), "DequantizeLinear")
        if dequantizer and (dequantizer.outputs[0].dtype == FLOAT16 or _has_blocks(dequantizer)):
            _separate(editor, node, index)
            return True
    return False


def guard_reductions(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime makes these work on unsigned codes, even in an opset or with an attribute where they cannot."""
    is_too_old = kind(node) in {"ReduceMax", "ReduceMin"} and editor.opset < 12
    is_too_new = kind(node) == "AveragePool" and "dilations" in node.attributes
    return (is_too_old or is_too_new) and hide_dequantizer(editor, source(node))


def _has_four_bits(codes: ir.Value) -> bool:
    return codes.dtype in {ir.DataType.INT4, ir.DataType.UINT4} and not follows_from_constants(codes)


def _has_blocks(node: ir.Node) -> bool:
    return bool(attribute(node, "block_size", 0)) and not follows_from_constants(source(node))


def guard_unusual_codes(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime moves a Transpose of ours onto the codes before it: even in an opset that cannot transpose 4 bits,
    and without transposing the scales of blocks."""
    dequantizer = producer(source(node), "DequantizeLinear") if kind(node) == "Transpose" and IS_NEW[node] else None
    if dequantizer is None or not (_has_four_bits(source(dequantizer)) or _has_blocks(dequantizer)):
        return False
    _separate(editor, node)
    return True


def guard_clamps(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime drops a Relu before a quantizer of 4 bits, even where that has codes for negative values."""
    clamp = producer(source(node), "Clip", "Relu") if kind(node) == "QuantizeLinear" else None
    if clamp is None or not _has_four_bits(node.outputs[0]):
        return False
    _separate(editor, node)
    return True


def guard_traced_outputs(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime merges a run of reshapes into one to the declared shape, which may be that of only one sample."""
    result = node.outputs[0] if kind(node) in RESHAPING else None
    if result is None or not result.is_graph_output() or result.dtype not in {FLOAT, FLOAT16}:
        return False
    sizes = zip(result.shape or (), dims_of(result) or (), strict=False)
    is_traced = any(isinstance(declared, int) and declared != known for declared, known in sizes)
    if not is_traced or not producer(source(node), *RESHAPING):
        return False
    _separate(editor, node)
    return True


def _minds_the_layout(node: ir.Node) -> bool:
    """Whether onnxruntime goes wrong when it pushes a Transpose through this node."""
    name = kind(node)
    return (
        (name == "Resize" and "axes" in node.attributes)
        # With channels last, it rounds interpolated integers another way.
        or (name == "Resize" and attribute(node, "mode", "nearest") != "nearest" and source(node).dtype != FLOAT)
        or (name == "QuantizeLinear" and (_has_four_bits(node.outputs[0]) or _has_blocks(node)))
        or (name == "Resize" and attribute(node, "mode") == "cubic")
        or (name == "Pad" and operand(node, 3) is not None)
        or (name == f"{MICROSOFT}.QLinearSoftmax" and attribute(node, "opset", 1) < 13)
    )


def guard_transposes(editor: Editor) -> None:
    """Ours must not reach such a node, and may travel far. A sequence is the one wrapper that they never pass."""
    nodes = list(walk(editor.model.graph))
    if editor.opset < 11 or not any(kind(node) == "Transpose" and IS_NEW[node] for node in nodes):
        return
    for node in filter(_minds_the_layout, nodes):
        build, x = editor.before(node), source(node)
        if not follows_from_constants(x):
            editor.set_input(node, 0, build.op("SequenceAt", build.op("SequenceConstruct", x), np.int64(0)))
