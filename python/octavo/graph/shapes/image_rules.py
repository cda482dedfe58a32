"""The dims after a convolution, a pool or a Resize, where ONNX's inference and onnxruntime's kernels often disagree.

A size is a number only if both give that number. Otherwise it is a symbol: the same one for the same operation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from octavo.graph.queries import attribute, constant, operand, opset
from octavo.graph.shapes import dims as algebra
from octavo.graph.shapes.dims import Dim, Dims, Symbol, dims_of, is_size
from octavo.graph.shapes.size_values import as_sizes


@dataclass(frozen=True)
class _Axis:
    """A sliding window along one spatial axis."""

    reach: int  # From its first tap to its last.
    stride: int
    before: int
    after: int
    is_same: bool  # Whether it is padded automatically.
    is_dilated: bool

    @property
    def overhang(self) -> int:
        """The size of the smallest input that a window fits."""
        return 1 if self.is_same else self.reach - self.before - self.after

    def count(self, size: Dim) -> Dim:
        return algebra.window(size, self.stride - self.overhang, self.stride)


def _axes(node: ir.Node, rank: int, weight: Dims | None) -> list[_Axis] | None:
    kernel = attribute(node, "kernel_shape") or [size for size in (weight or ())[2:] if isinstance(size, int)]
    count, auto_pad = rank - 2, attribute(node, "auto_pad") or "NOTSET"
    strides, dilations = (attribute(node, name) or [1] * count for name in ("strides", "dilations"))
    pads = attribute(node, "pads") or [0] * 2 * count
    if count < 1 or not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == count:
        return None
    if min(strides) < 1 or (auto_pad != "NOTSET" and any(pads)):
        return None
    return [
        _Axis((kernel[i] - 1) * gap + 1, strides[i], pads[i], pads[count + i], auto_pad.startswith("SAME"), gap > 1)
        for i, gap in enumerate(dilations)
    ]


def _unknown(like: Dims | None) -> Dims | None:
    return None if like is None else tuple(Symbol() for _ in like)


def _conv(node: ir.Node) -> Dims | None:
    weight = dims_of(operand(node, 3 if node.op_type == "QLinearConv" else 1))
    before = dims_of(node.inputs[0]) or _unknown(weight)
    if not before or not weight or (axes := _axes(node, len(before), weight)) is None:
        return _unknown(before)
    sizes = [
        Symbol() if axis.is_same and axis.is_dilated else axis.count(size)
        for axis, size in zip(axes, before[2:], strict=True)
    ]
    return (before[0], weight[0], *sizes) if all(map(is_size, sizes)) else _unknown(before)


def _pooled(size: Dim, axis: _Axis, ceil_mode: bool) -> Dim:
    unknown = algebra.derived("pool", size, axis, ceil_mode)
    if axis.is_same and (axis.is_dilated or ceil_mode or axis.stride > axis.reach):
        return unknown
    if isinstance(size, Symbol):
        # Where no window fits, onnxruntime rounds their count towards zero, and so may leave one.
        return axis.count(size) if axis.stride == 1 or (axis.overhang <= 1 and not ceil_mode) else unknown
    if size < axis.overhang:
        return unknown
    if not ceil_mode:
        return axis.count(size)
    last = -((axis.overhang - size) // axis.stride)
    # Releases differ on whether a last window that starts in the padding counts.
    return last + 1 if last * axis.stride < size + axis.before else unknown


def _pool(node: ir.Node) -> Dims | None:
    before, ceil_mode = dims_of(node.inputs[0]), bool(attribute(node, "ceil_mode", 0))
    if not before or (axes := _axes(node, len(before), None)) is None:
        return _unknown(before)
    return (*before[:2], *(_pooled(size, axis, ceil_mode) for axis, size in zip(axes, before[2:], strict=True)))


def _conv_transpose(node: ir.Node) -> Dims | None:
    weight = dims_of(operand(node, 1))
    before = dims_of(node.inputs[0]) or _unknown(weight)
    if not before or not weight or len(weight) != len(before) or len(before) < 3:
        return _unknown(before)
    axes, extras = _axes(node, len(before), weight), attribute(node, "output_padding") or [0] * (len(before) - 2)
    head = before[0], algebra.product([weight[1], attribute(node, "group", 1)])
    if axes is None or len(extras) != len(axes) or attribute(node, "output_shape"):
        return (*head, *(Symbol() for _ in before[2:]))

    def grown(size: Dim, axis: _Axis, extra: int) -> Dim:
        spread = algebra.product([size, axis.stride])
        if axis.is_same:
            return spread if extra == 0 and axis.reach >= axis.stride else Symbol()
        growth = axis.overhang + extra - axis.stride
        return algebra.window(spread, growth, 1) if isinstance(spread, Symbol) or spread > -growth else Symbol()

    return (*head, *map(grown, before[2:], axes, extras))


def _scaled(size: Dim, scale: float) -> Dim:
    if scale.is_integer():
        return algebra.product([size, int(scale)])
    # onnxruntime multiplies in float32, and ONNX in float64.
    if isinstance(size, int) and int(np.float32(scale) * np.float32(size)) == math.floor(scale * size):
        return math.floor(scale * size)
    return algebra.derived("scaled", size, scale)


def _resize(node: ir.Node) -> Dims | None:
    before, stretches = dims_of(node.inputs[0]), attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    if not before:
        return None
    axes = [axis % len(before) for axis in attribute(node, "axes") or range(len(before))]
    sizes, scales = as_sizes(operand(node, 3)), constant(operand(node, 1 if opset(node) < 11 else 2))
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    changed: list[Dim] = [Symbol() for _ in axes]
    if sizes and stretches and len(sizes) == len(axes):
        changed = list(sizes)
    elif not (sizes or crops) and scales is not None and scales.shape == (len(axes),):
        factors = scales.tolist()
        if all(0 < factor < 2**24 for factor in factors):
            changed = [_scaled(before[axis], factor) for axis, factor in zip(axes, factors, strict=True)]
    after = dict(enumerate(before)) | dict(zip(axes, changed, strict=True))
    return tuple(after.values())


RULES: dict[str, Callable[[ir.Node], Dims | None]] = {
    **dict.fromkeys(["Conv", "ConvInteger", "QLinearConv"], _conv),
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    "ConvTranspose": _conv_transpose,
}
