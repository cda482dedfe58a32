"""Conv and ConvTranspose with quantized inputs and weights become ours. Float ones stay onnxruntime's."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import STEPS, BlockMatrix
from octavo.format.convolution import MAX_WINDOW, Convolution, Window
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.editor import Editor, Operand
from octavo.graph.queries import FLOAT, attribute, constant, kind, operand, producer, source
from octavo.graph.shapes.dims import Dims, Symbol, describe, dims_of
from octavo.rewrite.drafts import Chain, with_chains
from octavo.rewrite.finish.guard import shield
from octavo.rewrite.lower.layout import channels_first, channels_last, to_last
from octavo.rewrite.lower.product import code_operands
from octavo.rewrite.match.quantized import CODES, Codes, DynamicCodes, Refusal, float_constant, read_activation
from octavo.rewrite.match.weights import Weight, read_weight


def read_window(node: ir.Node, kernel: tuple[int, ...]) -> Window:
    ones = [1] * len(kernel)
    strides, dilations = (tuple(attribute(node, name) or ones) for name in ("strides", "dilations"))
    return Window(
        kernel,
        strides,
        dilations,
        tuple(attribute(node, "pads") or [0] * 2 * len(kernel)),
        attribute(node, "auto_pad") or "NOTSET",
    )


def _explicit_padding(node: ir.Node, conv: Convolution, sizes: Dims) -> Convolution | Refusal:
    """A transposed convolution's automatic padding does not depend on its input."""
    window, extra, wanted = conv.window, conv.output_padding or (), attribute(node, "output_shape")
    axes = len(window.kernel)
    if len(extra) != axes or not all(0 <= extra[i] < max(window.strides[i], window.dilations[i]) for i in range(axes)):
        return Refusal("its output_padding is not smaller than its strides")
    if max(map(conv.reach, range(axes))) + sum(window.pads) > MAX_WINDOW or math.prod(window.dilations) > 16:
        return Refusal("its dilations or pads are too large")
    if not wanted and not window.auto_pad.startswith("SAME"):
        return conv
    totals = [conv.reach(i) + extra[i] - window.strides[i] for i in range(axes)]
    if wanted:
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) != axes or len(wanted) != axes:
            return Refusal("it has an output_shape, and its input's size is not fixed")
        totals = [totals[i] + known[i] * window.strides[i] - wanted[i] for i in range(axes)]
    if min(totals) < 0:
        return Refusal("its output is larger than its input can fill")
    before = [total // 2 if window.auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
    pads = (*before, *(total - first for total, first in zip(totals, before, strict=True)))
    return replace(conv, window=replace(window, pads=pads, auto_pad="NOTSET"))


def read_convolution(node: ir.Node, x: ir.Value, weight: Weight) -> tuple[Convolution, Int8Matrix] | Refusal:
    """From the attributes that Conv, ConvInteger, QLinearConv and ConvTranspose share."""
    shape, groups, dims = weight.codes.shape, attribute(node, "group", 1), dims_of(x)
    window = read_window(node, shape[2:])
    if fault := window.fault():
        return Refusal(fault)
    if (
        tuple(attribute(node, "kernel_shape") or shape[2:]) != shape[2:]
        or groups < 1
        or shape[0] % groups
        or 0 in shape
    ):
        return Refusal("its weight does not fit its attributes")
    if dims is not None and len(dims) != len(shape):
        return Refusal("its weight does not fit its input")
    if window.auto_pad.startswith("SAME") and max(window.dilations) > 1:
        return Refusal("it has both automatic padding and dilation")
    spatial = list(range(2, len(shape)))
    if node.op_type != "ConvTranspose":
        conv: Convolution | Refusal = Convolution(window, shape[1] * groups, shape[0], groups)
        matrix = weight.transposed([*spatial, 1, 0]).matrix()
    else:
        conv = _explicit_padding(
            node,
            Convolution(
                window,
                shape[0],
                shape[1] * groups,
                groups,
                tuple(attribute(node, "output_padding") or [0] * len(spatial)),
            ),
            (dims or ())[2:],
        )
        matrix = _side_by_side(weight, groups).transposed([*spatial, 0, 1]).matrix()
    return conv if isinstance(conv, Refusal) else matrix if isinstance(matrix, Refusal) else (conv, matrix)


def _side_by_side(weight: Weight, groups: int) -> Weight:
    """[inputs, outputs of a group, ...] becomes [inputs of a group, outputs, ...]."""

    def regroup(array: Array) -> Array:
        parts = np.split(array, groups) if len(array) > 1 else [array] * groups
        return np.concatenate(
            [np.broadcast_to(part, (len(part), weight.codes.shape[1], *part.shape[2:])) for part in parts], 1
        )

    return Weight(regroup(weight.codes), regroup(weight.scale), regroup(weight.zero))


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


def _weight_only_refusal(editor: Editor, conv: Convolution) -> Refusal | None:
    if editor.strict:
        return Refusal("strict keeps the activations of a weight-only model in float")
    if conv.op_type != "Conv" or conv.groups != 1 or conv.channels < min(STEPS):
        return Refusal(f"its input is float, and it is transposed, grouped or has fewer than {min(STEPS)} channels")
    return None


def lower_conv(editor: Editor, node: ir.Node) -> bool:
    if kind(node) not in {"Conv", "ConvTranspose"}:
        return False
    refusal = _lower(editor, node)
    if refusal is None:
        return True
    editor.refuse(node, refusal.reason)
    return refusal.is_hazard and (shield(editor, source(node, 1)) or shield(editor, source(node)))


def _lower(editor: Editor, node: ir.Node) -> Refusal | None:
    x, result, weight = source(node), node.outputs[0], read_weight(source(node, 1))
    if not isinstance(weight, Weight):
        return weight or Refusal("its weight is not a quantized constant")
    found = read_convolution(node, x, weight)
    if isinstance(found, Refusal):
        return found
    (conv, matrix), codes, rank = found, read_activation(x), weight.codes.ndim
    by_channel = _channel_grids(x, conv) if isinstance(codes, Refusal) else None
    if by_channel is None and isinstance(codes, Refusal):
        return codes
    if codes is None and (refusal := _weight_only_refusal(editor, conv)):
        return refusal
    if result.dtype not in {FLOAT, ir.DataType.FLOAT16}:
        return Refusal("it computes in neither float32 nor float16")
    bias = operand(node, 2)
    if bias is not None and dims_of(bias) != (conv.columns,):
        return Refusal("its bias does not fit its weight")

    build, unknown = editor.before(node), [Symbol() for _ in range(rank)]
    describe(x, None, dims_of(x) or unknown)
    moved = channels_last(build, x, rank)
    inputs: list[Operand]
    op_type, attributes = conv.op_type, {}
    packed: Int8Matrix | BlockMatrix = matrix
    if codes is None:
        packed = BlockMatrix.of(matrix.codes, matrix.scale, matrix.zero, weight.bits).in_taps(
            math.prod(conv.window.kernel)
        )
        op_type, inputs, attributes = "BlockConv", [build.cast(moved, FLOAT)], packed.attributes()
    elif by_channel is not None and (dequantizer := moved.producer()):
        inputs, packed = [source(dequantizer), np.float32(1), by_channel[1]], matrix.scaled(by_channel[0])
    else:
        codes = read_activation(moved)
        assert isinstance(codes, Codes | DynamicCodes)
        inputs = code_operands(build, codes)
    if conv.output_padding is None and 1 < conv.channels == conv.groups < conv.columns:
        # With each channel repeated for its filters, a depth multiplier is an ordinary depthwise convolution.
        inputs[0] = build.op(
            "Gather", inputs[0], np.arange(conv.columns) // (conv.columns // conv.groups), axis=rank - 1
        )
        conv = replace(conv, channels=conv.columns, groups=conv.columns)
        op_type = conv.op_type

    dims = dims_of(result) or [Symbol() for _ in range(rank)]
    chain = Chain(packed, float_constant(bias), convolution=conv)
    lowered = with_chains(
        build.ours(
            op_type, inputs, [(FLOAT, [*(dims[axis] for axis in to_last(rank)[:-1]), conv.columns])], **attributes
        ),
        chain,
    )
    lowered.name = node.name or lowered.name
    y = build.cast(lowered.outputs[0], result.dtype)
    if bias is not None and chain.bias is None:
        y = build.op("Add", y, bias)
    editor.replace(result, channels_first(build, y, rank))
    editor.prune(moved)
    return None
