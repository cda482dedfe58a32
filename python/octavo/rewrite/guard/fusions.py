"""Keeps onnxruntime from fusing a node with its quantizers. It cannot see through a quantizer of ours."""

import numpy as np
import onnx_ir as ir

from octavo.graph.annotations import IS_NEW, Annotation
from octavo.graph.editor import Editor
from octavo.graph.queries import (
    FLOAT16,
    follows_from_constants,
    is_constant,
    kind,
    operand,
    producer,
    source,
    walk,
)
from octavo.graph.reasons import REASON, Reason
from octavo.rewrite.drafts import is_new
from octavo.rewrite.emit.quantizers import hide_dequantizer
from octavo.rewrite.guard.paths import before_movers, quantizers_after, separate
from octavo.rewrite.match.quantized import grid_of, has_blocks, has_four_bits
from octavo.rewrite.match.weights import Weight, read_weight
from octavo.rewrite.normalize.signs import SIGNED_IN_STOCK

_FUSED_WITH_QUANTIZERS = (
    *("Add", "Concat", "LeakyRelu", "Mul", "Sigmoid", "Softmax", "Where"),
    *("AveragePool", "GlobalAveragePool"),
)

_HAD_OTHER_READERS = Annotation[ir.Node, bool]("had other readers", False)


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
        return hide_dequantizer(editor, source(node))
    if producer(operand(node, 2), "DequantizeLinear") and not all(map(_has_constant_scale, node.inputs)):
        return hide_dequantizer(editor, source(node))  # Fused, the bias would be taken to have the scale of the sums.
    dequantizers = [producer(x, "DequantizeLinear") for x in node.inputs[: 1 if is_conv else 2]]
    quantizers = [*filter(None, dequantizers), *quantizers_after(node.outputs[0])]
    is_our_doing = _HAD_OTHER_READERS[node] or any(IS_NEW[x] or SIGNED_IN_STOCK[x] for x in quantizers)
    may_do_harm = not is_conv or _is_spoiled_by_fusion(source(node, 1))
    return is_our_doing and may_do_harm and hide_dequantizer(editor, source(node))


def guard_hidden_activations(editor: Editor, node: ir.Node) -> bool:
    """Behind a Dequantize of ours, onnxruntime would take a product for a weight-only one, and round its input."""
    if kind(node) not in {"Gemm", "MatMul"} or not is_new(source(node).producer(), "Dequantize"):
        return False
    return hide_dequantizer(editor, before_movers(source(node, 1)))


def guard_unusual_scales(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime fuses these with their quantizers, even if the result cannot take scales in float16 or in blocks."""
    if kind(node) not in _FUSED_WITH_QUANTIZERS:
        return False
    for index, x in enumerate(node.inputs):
        dequantizer = None if x is None else producer(before_movers(x), "DequantizeLinear")
        if dequantizer and (dequantizer.outputs[0].dtype == FLOAT16 or has_blocks(dequantizer)):
            separate(editor, node, index)
            return True
    return False


def guard_reductions(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime makes these work on unsigned codes, even in an opset or with an attribute where they cannot."""
    is_too_old = kind(node) in {"ReduceMax", "ReduceMin"} and editor.opset < 12
    is_too_new = kind(node) == "AveragePool" and "dilations" in node.attributes
    return (is_too_old or is_too_new) and hide_dequantizer(editor, source(node))


def guard_clamps(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime drops a Relu before a quantizer of 4 bits, even where that has codes for negative values."""
    clamp = producer(source(node), "Clip", "Relu") if kind(node) == "QuantizeLinear" else None
    if clamp is None or not has_four_bits(node.outputs[0]):
        return False
    separate(editor, node)
    return True
