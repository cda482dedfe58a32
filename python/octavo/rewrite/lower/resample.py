"""Pooling and Resize become ours, with channels last, if their input is 8-bit or has its channels last already."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from octavo.graph.editor import Editor, Operand
from octavo.graph.queries import (
    FLOAT,
    UINT8,
    attribute,
    constant,
    integers,
    is_used,
    kind,
    operand,
    opset,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import Symbol, dims_of, rank_of
from octavo.graph.shapes.size_values import sizes_in
from octavo.rewrite.drafts import Chain, with_chains
from octavo.rewrite.lower.conv import read_window
from octavo.rewrite.lower.layout import channels_first, channels_last, has_channels_last, to_last
from octavo.rewrite.match.quantized import Refusal, unsigned_codes, unsigned_grid

_COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
_ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
# From 1.27 on, onnxruntime rounds a coordinate this near to a half as a tie.
_TIE_TOLERANCE = 1e-6 if tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 27) else 0.0

# The operator, its attributes, and any input of sizes.
Plan = tuple[str, dict[str, object], ir.Value | None]


def _plan_pool(node: ir.Node, rank: int) -> Plan | Refusal:
    window = read_window(node, tuple(attribute(node, "kernel_shape", ())))
    ceil_mode, automatic = attribute(node, "ceil_mode", 0), window.auto_pad != "NOTSET"
    if fault := window.fault():
        return Refusal(fault)
    if len(window.kernel) != rank - 2 or any(map(is_used, node.outputs[1:])):
        return Refusal("it gives out indices, or its kernel does not fit its input")
    if any(pad >= size for pad, size in zip(window.pads, window.kernel * 2, strict=True)) or (
        max(window.dilations) > 1 and (automatic or any(window.pads))
    ):
        return Refusal("a window could lie wholly in its padding")
    if automatic and (
        ceil_mode or any(stride > size for stride, size in zip(window.strides, window.kernel, strict=True))
    ):
        return Refusal("it has automatic padding, with ceil_mode or with gaps between its windows")
    counts_pads = attribute(node, "count_include_pad", 0)
    attributes = window.attributes() | {"ceil_mode": ceil_mode, "count_include_pad": counts_pads}
    if counts_pads and not ceil_mode and opset(node) < 19:  # onnxruntime's older kernel.
        attributes["counts_overhang"] = True
    return node.op_type, attributes, None


def _plan_global(node: ir.Node, rank: int) -> Plan | Refusal:
    if kind(node) == "ReduceMean" and sorted(axis % rank for axis in integers(node, "axes", 1) or ()) != list(
        range(2, rank)
    ):
        return Refusal("it is a mean over other axes than the spatial ones")
    return (
        "MaxPool" if kind(node) == "GlobalMaxPool" else "AveragePool",
        {"global": True, "kernel": [1] * (rank - 2)},
        None,
    )


def _plan_resize(node: ir.Node, rank: int) -> Plan | Refusal:
    mode, coordinates = (
        attribute(node, "mode", "nearest"),
        attribute(node, "coordinate_transformation_mode", "half_pixel"),
    )
    rounding = attribute(node, "nearest_mode", _ROUNDINGS[0])
    if (
        opset(node) < 11
        or mode not in {"nearest", "linear"}
        or coordinates not in _COORDINATES
        or rounding not in _ROUNDINGS
    ):
        return Refusal(f"Octavo does not resize in {mode} mode with {coordinates} coordinates at opset {opset(node)}")
    if (
        attribute(node, "antialias", 0)
        or "axes" in node.attributes
        or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        return Refusal("it has antialiasing, axes or an aspect ratio")
    attributes: dict[str, object] = {"coordinates": _COORDINATES.index(coordinates), "copies_same_size": True}
    if mode == "nearest":
        attributes |= {"rounding": _ROUNDINGS.index(rounding), "tie_tolerance": _TIE_TOLERANCE}
    scales, sizes = constant(operand(node, 2)), sizes_in(operand(node, 3))
    op_type = "ResizeNearest" if mode == "nearest" else "ResizeLinear"
    if sizes and len(sizes) == rank and sizes[:2] == (dims_of(source(node)) or ())[:2]:
        return op_type, attributes, node.inputs[3]
    if (
        sizes
        or scales is None
        or scales.shape != (rank,)
        or scales[:2].tolist() != [1, 1]
        or not (np.isfinite(scales) & (scales > 0)).all()
    ):
        return Refusal("it may change the batch or the channels, or its scales are not constant")
    return op_type, attributes | {"scales": [1.0, *scales[2:].tolist()][-2:]}, None


_PLANNERS: dict[str, Callable[[ir.Node, int], Plan | Refusal]] = {
    "AveragePool": _plan_pool,
    "GlobalAveragePool": _plan_global,
    "GlobalMaxPool": _plan_global,
    "MaxPool": _plan_pool,
    "ReduceMean": _plan_global,
    "Resize": _plan_resize,
}


def lower_resample(editor: Editor, node: ir.Node) -> bool:
    if (
        kind(node) not in _PLANNERS
        or (rank := rank_of(x := source(node)) or 0) not in {3, 4}
        or x.dtype not in {FLOAT, UINT8}
    ):
        return False
    # A mean or a resize of three axes is more often a transformer's than an image's.
    if not has_channels_last(x) and not (unsigned_codes(x) and (rank == 4 or "Pool" in node.op_type)):
        return False
    plan = _PLANNERS[kind(node)](node, rank)
    if isinstance(plan, Refusal):
        return editor.refuse(node, plan.reason)
    op_type, attributes, sizes = plan
    mixes = op_type in {"AveragePool", "ResizeLinear"}
    if mixes and x.dtype == UINT8:
        return False

    build, result = editor.before(node), node.outputs[0]
    moved = channels_last(build, x, rank)
    codes, before = unsigned_codes(moved), dims_of(x) or ()
    spatial = [1] * (rank - 2) if "global" in attributes else (dims_of(result) or [Symbol() for _ in before])[2:]
    dims = [(*before[:2], *spatial)[axis] for axis in to_last(rank)]
    image: ir.Value = codes.value if codes else moved
    grid: list[Operand] = [*codes.grid.operands()] if codes else [None, None]
    inputs = [image, *(grid if mixes else []), *([sizes] if sizes else [])]
    lowered = build.ours(op_type, inputs, [(FLOAT if mixes else image.dtype, dims)], **attributes)
    lowered.name, y = node.name or lowered.name, lowered.outputs[0]
    if mixes:
        with_chains(lowered, Chain())
    elif codes:
        y = build.op("DequantizeLinear", y, *grid)
    if kind(node) == "ReduceMean" and not attribute(node, "keepdims", 1):
        editor.replace(result, _flattened(editor, node, y))
    else:
        editor.replace(result, channels_first(build, y, rank))
    editor.prune(moved)
    return True


def _flattened(editor: Editor, node: ir.Node, y: ir.Value) -> ir.Value:
    """The quantizer that follows a mean moves in front of the Flatten, where the pool can take it in."""
    build, quantizer = editor.before(node), sole_consumer(node.outputs[0], "QuantizeLinear")
    grid = unsigned_grid(quantizer)
    if grid is None:
        return build.op("Flatten", y)
    return build.op(
        "DequantizeLinear", build.op("Flatten", build.op("QuantizeLinear", y, *grid.operands())), *grid.operands()
    )
