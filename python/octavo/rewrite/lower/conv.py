"""Conv and ConvTranspose with quantized inputs and weights become ours. For the others, see float_conv.py."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import MAX_ACTIVATION_BLOCK, MIN_ACTIVATION_BLOCK, BlockMatrix
from octavo.format.convolution import Convolution
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.editor import Editor, Operand
from octavo.graph.queries import (
    FLOAT,
    FLOAT16,
    attribute,
    constant,
    follows_from_constants,
    kind,
    operand,
    producer,
    source,
)
from octavo.graph.reasons import NOT_FLOAT, Reason, Remedy, refuse
from octavo.graph.rounding_marks import KEEPS_FLOATS, mark_of
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import code_inputs, hide_dequantizer_from
from octavo.rewrite.lower.float_conv import fold_weight, lower_float_conv
from octavo.rewrite.lower.layout import channels_first, input_image, result_image
from octavo.rewrite.lower.product import row_attributes
from octavo.rewrite.match.convolutions import read_convolution
from octavo.rewrite.match.quantized import CODES, DynamicCodes, Quantized, float_constant, read_activation
from octavo.rewrite.match.weights import Weight, read_weight

_FEW_COLUMNS = 32


def _channel_grids(x: ir.Value, conv: Convolution) -> tuple[Array, Array] | None:
    """A depthwise convolution sums within a channel, so each may have a grid of its own."""
    node = producer(x, "DequantizeLinear")
    dtype = None if node is None else source(node).dtype
    if (
        node is None
        or dtype is None
        or dtype not in CODES
        or conv.op_type != "DepthwiseConv"
        or attribute(node, "block_size", 0)
    ):
        return None
    scale, zero = (
        constant(node.inputs[1]),
        np.zeros(conv.channels, dtype.numpy()) if operand(node, 2) is None else constant(node.inputs[2]),
    )
    if (
        scale is None
        or zero is None
        or not scale.shape == zero.shape == (conv.channels,)
        or not np.isfinite(scale).all()
    ):
        return None
    return (scale.astype(np.float32), zero) if attribute(node, "axis", 1) in {1, -1 - len(conv.window.kernel)} else None


def _why_not_weight_only(node: ir.Node, conv: Convolution) -> Reason | None:
    if reason := KEEPS_FLOATS[node]:
        return reason
    if conv.op_type != "Conv" or conv.groups != 1 or conv.channels < MIN_ACTIVATION_BLOCK:
        text = f"its input is not quantized, and it is transposed, grouped or has under {MIN_ACTIVATION_BLOCK} channels"
        return Reason(text, Remedy.QUANTIZE_ACTIVATIONS)
    if conv.is_pointwise and conv.columns <= _FEW_COLUMNS and conv.channels > MAX_ACTIVATION_BLOCK:
        text = "its input is not quantized, and rounding it would take longer than so few output channels take in float"
        return Reason(text, Remedy.QUANTIZE_ACTIVATIONS)
    return None


def _without_quantized_weight(node: ir.Node) -> Reason:
    if not follows_from_constants(source(node, 1)):
        return Reason("its weight is not constant", Remedy.STORE_CONSTANTS)
    if (rank_of(source(node, 1)) or 0) - 2 > (most := 3 if kind(node) == "Conv" else 2):
        return Reason(f"it has more than {most} spatial axes", Remedy.NONE)
    return Reason("its weight is not quantized", Remedy.QUANTIZE)


def _in_taps(weight: Weight, conv: Convolution) -> BlockMatrix:
    """The weight of a convolution whose input is float."""
    matrix = weight.transposed([*range(2, weight.codes.ndim), 1, 0]).matrix()
    assert isinstance(matrix, Int8Matrix)
    taps = math.prod(conv.image_kernel)
    return BlockMatrix.of(conv.in_tap_order(matrix).codes, matrix.scale, matrix.zero, weight.bits).in_taps(taps)


def lower_conv(editor: Editor, node: ir.Node) -> bool:
    if kind(node) not in {"Conv", "ConvTranspose"}:
        return False
    reason = _lower(editor, node)
    if reason is None:
        return True
    refuse(node, reason)
    if lower_float_conv(editor, node) or fold_weight(editor, node):
        return True
    return reason.is_hazard and (hide_dequantizer_from(editor, node, 1) or hide_dequantizer_from(editor, node))


def _lower(editor: Editor, node: ir.Node) -> Reason | None:
    x, result, weight = source(node), node.outputs[0], read_weight(source(node, 1))
    if not isinstance(weight, Weight):
        return weight or _without_quantized_weight(node)
    found = read_convolution(node, weight)
    if isinstance(found, Reason):
        return found
    (conv, matrix), codes, rank = found, read_activation(x), weight.codes.ndim
    by_channel = _channel_grids(x, conv) if isinstance(codes, Reason) else None
    if by_channel is None and isinstance(codes, Reason):
        return codes
    if codes is None and (reason := _why_not_weight_only(node, conv)):
        return reason
    if result.dtype not in {FLOAT, FLOAT16}:
        return NOT_FLOAT
    bias = operand(node, 2)
    if bias is not None and dims_of(bias) != (conv.columns,):
        return Reason("its bias does not fit its weight", Remedy.FIX_MODEL)

    build = editor.before(node)
    moved = input_image(build, rank)
    inputs: dict[str, Operand]
    attributes: Mapping[str, float] = {}
    op_type = conv.op_type
    packed: Int8Matrix | BlockMatrix = matrix
    if codes is None and conv.is_pointwise and conv.channels <= MAX_ACTIVATION_BLOCK and weight.bits == 8:
        # A pixel is one block, and so has one scale anyway.
        op_type, inputs = "Linear", {"x": build.cast(moved, FLOAT)}
    elif codes is None:
        packed = weight.derive(_in_taps, conv)
        op_type, inputs, attributes = "BlockConv", {"x": build.cast(moved, FLOAT)}, packed.attributes()
    elif by_channel is not None and (dequantizer := moved.producer()):
        inputs = {"x": source(dequantizer), "x_scale": np.float32(1), "x_zero": by_channel[1]}
        packed = matrix.scaled(by_channel[0])
    else:
        codes = read_activation(moved)
        assert isinstance(codes, Quantized)
        inputs = code_inputs(build, codes)
        if isinstance(codes, DynamicCodes) and mark_of(node) and not editor.strict and conv.is_pointwise:
            op_type, attributes = "Linear", row_attributes(editor, node, matrix)  # Each pixel is a row.
    if conv.output_padding is None and 1 < conv.channels == conv.groups < conv.columns:
        # With each channel repeated for its filters, a depth multiplier is an ordinary depthwise convolution.
        inputs["x"] = build.op(
            "Gather", inputs["x"], np.arange(conv.columns) // (conv.columns // conv.groups), axis=rank - 1
        )
        conv = replace(conv, channels=conv.columns, groups=conv.columns)
        op_type = conv.op_type

    draft = Draft(packed, float_constant(bias), convolution=None if op_type == "Linear" else conv)
    lowered = with_drafts(build.ours(op_type, inputs, [result_image(node, rank, conv.columns)], **attributes), draft)
    lowered.name = node.name or lowered.name
    y = build.cast(lowered.outputs[0], result.dtype)
    if bias is not None and draft.bias is None:
        y = build.op("Add", y, bias)
    editor.replace(result, channels_first(build, y, rank))
    editor.prune(moved)
    return None
