"""Reads the geometry of a convolution or a pool, and a convolution's weight as a matrix."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.format.convolution import Convolution, Window
from octavo.format.operators import MAX_WINDOW
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.queries import attribute, source
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.shapes.dims import Dims, dims_of
from octavo.rewrite.match.weights import Weight

# Padding may make a transposed convolution's weights this many times larger, or this large.
_MOST_GROWTH, _ALWAYS_SMALL_BYTES = 8, 2**18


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


def _explicit_padding(node: ir.Node, conv: Convolution, sizes: Dims) -> Convolution | Reason:
    """A transposed convolution's automatic padding does not depend on its input."""
    window, extra, wanted = conv.window, conv.output_padding or (), attribute(node, "output_shape")
    axes = len(window.kernel)
    if len(extra) != axes or not all(0 <= extra[i] < max(window.strides[i], window.dilations[i]) for i in range(axes)):
        return Reason("its output_padding is not smaller than its strides", Remedy.NONE)
    if max(map(conv.reach, range(axes))) + sum(window.pads) > MAX_WINDOW or math.prod(window.dilations) > 16:
        return Reason("its dilations or pads are too large", Remedy.NONE)
    if not wanted and not window.auto_pad.startswith("SAME"):
        return conv
    totals = [conv.reach(i) + extra[i] - window.strides[i] for i in range(axes)]
    if wanted:
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) != axes or len(wanted) != axes:
            return Reason("it has an output_shape, and its input's size is not fixed", Remedy.EXPORT_PADS)
        totals = [totals[i] + known[i] * window.strides[i] - wanted[i] for i in range(axes)]
    if min(totals) < 0:
        return Reason("its output is larger than its input can fill", Remedy.EXPORT_PADS)
    before = [total // 2 if window.auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
    pads = (*before, *(total - first for total, first in zip(totals, before, strict=True)))
    return replace(conv, window=replace(window, pads=pads, auto_pad="NOTSET"))


def read_geometry(node: ir.Node, shape: tuple[int, ...]) -> Convolution | Reason:
    """Of a Conv or a ConvTranspose whose weight has this shape."""
    groups, dims = attribute(node, "group", 1), dims_of(source(node))
    window = read_window(node, shape[2:])
    if fault := window.fault(most_axes=3 if node.op_type == "Conv" else 2):
        return Reason(fault, Remedy.NONE)
    if (
        tuple(attribute(node, "kernel_shape") or shape[2:]) != shape[2:]
        or groups < 1
        or shape[0] % groups
        or 0 in shape
    ):
        return Reason("its weight does not fit its attributes", Remedy.FIX_MODEL)
    if dims is not None and len(dims) != len(shape):
        return Reason("its weight does not fit its input", Remedy.FIX_MODEL)
    if window.auto_pad.startswith("SAME") and max(window.dilations) > 1:
        return Reason("it has both automatic padding and dilation", Remedy.EXPORT_PADS)
    if node.op_type == "Conv":
        conv = Convolution(window, shape[1] * groups, shape[0], groups)
        return Reason(fault, Remedy.NONE) if (fault := conv.fault()) else conv
    extra = tuple(attribute(node, "output_padding") or [0] * len(window.kernel))
    return _explicit_padding(node, Convolution(window, shape[0], shape[1] * groups, groups, extra), (dims or ())[2:])


def read_convolution(node: ir.Node, weight: Weight) -> tuple[Convolution, Int8Matrix] | Reason:
    conv, spatial = read_geometry(node, weight.codes.shape), list(range(2, weight.codes.ndim))
    if isinstance(conv, Reason):
        return conv
    if node.op_type == "Conv":
        matrix = weight.transposed([*spatial, 1, 0]).matrix()
        return matrix if isinstance(matrix, Reason) else (conv, matrix)
    if conv.transposed_bytes() > max(_MOST_GROWTH * weight.codes.size, _ALWAYS_SMALL_BYTES):
        return Reason("it has so few weights for each group and stride that they would be mostly padding", Remedy.NONE)
    if weight.block:
        return Reason("its weight is quantized in blocks", Remedy.REQUANTIZE, is_hazard=True)
    matrix = weight.derive(_side_by_side, conv.groups).transposed([*spatial, 0, 1]).matrix()
    return matrix if isinstance(matrix, Reason) else (conv, matrix)


def _side_by_side(weight: Weight, groups: int) -> Weight:
    """[inputs, outputs of a group, ...] becomes [inputs of a group, outputs, ...]."""

    def regroup(array: Array) -> Array:
        parts = np.split(array, groups) if len(array) > 1 else [array] * groups
        return np.concatenate(
            [np.broadcast_to(part, (len(part), weight.codes.shape[1], *part.shape[2:])) for part in parts], 1
        )

    return replace(weight, codes=regroup(weight.codes), scale=regroup(weight.scale), zero=regroup(weight.zero))
