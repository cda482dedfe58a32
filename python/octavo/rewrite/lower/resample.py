"""Pooling and Resize become ours, with channels last, if their input is 8-bit or has its channels last already."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from octavo.format.operators import choice_index
from octavo.graph.annotations import STANDS_FOR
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
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import code_inputs
from octavo.rewrite.lower.layout import channels_first, channels_last, has_channels_last, to_last
from octavo.rewrite.match.convolutions import read_window
from octavo.rewrite.match.quantized import unsigned_codes, unsigned_grid

# From 1.27 on, onnxruntime rounds a coordinate this near to a half as a tie.
_TIE_TOLERANCE = 1e-6 if tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 27) else 0.0

# The operator, its attributes, and any input of sizes.
Plan = tuple[str, dict[str, object], ir.Value | None]


def _plan_pool(node: ir.Node, rank: int) -> Plan | None:
    window = read_window(node, tuple(attribute(node, "kernel_shape", ())))
    ceil_mode, automatic = attribute(node, "ceil_mode", 0), window.auto_pad != "NOTSET"
    if window.fault(most_axes=3):
        return None
    if len(window.kernel) != rank - 2 or any(map(is_used, node.outputs[1:])):
        return None
    if any(pad >= size for pad, size in zip(window.pads, window.kernel * 2, strict=True)) or (
        max(window.dilations) > 1 and (automatic or any(window.pads))
    ):
        return None  # A window could lie wholly in its padding.
    if automatic and (
        ceil_mode or any(stride > size for stride, size in zip(window.strides, window.kernel, strict=True))
    ):
        return None  # Its automatic padding could be negative.
    counts_pads = attribute(node, "count_include_pad", 0)
    attributes = window.attributes() | {"ceil_mode": ceil_mode, "count_include_pad": counts_pads}
    if counts_pads and not ceil_mode and (opset(node) < 19 or STANDS_FOR[node]):  # onnxruntime's older kernels.
        attributes["counts_overhang"] = True
    return node.op_type, attributes, None


def _plan_global(node: ir.Node, rank: int) -> Plan | None:
    if kind(node) == "ReduceMean":
        axes = sorted(axis % rank for axis in integers(node, "axes", 1) or ())
        if axes != list(range(2, rank)):
            return None
    op_type = "MaxPool" if kind(node) == "GlobalMaxPool" else "AveragePool"
    return op_type, {"global": True, "kernel": [1] * (rank - 2)}, None


def _plan_resize(node: ir.Node, rank: int) -> Plan | None:
    mode = attribute(node, "mode", "nearest")
    coordinates = attribute(node, "coordinate_transformation_mode", "half_pixel")
    rounding = attribute(node, "nearest_mode", "round_prefer_floor")
    choices = {"coordinates": choice_index("coordinates", coordinates)}
    choices |= {"rounding": choice_index("rounding", rounding)} if mode == "nearest" else {}
    if opset(node) < 11 or mode not in {"nearest", "linear"} or None in choices.values():
        return None
    if attribute(node, "antialias", 0) or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    attributes: dict[str, object] = {**choices, "copies_same_size": True}
    if mode == "nearest":
        attributes["tie_tolerance"] = _TIE_TOLERANCE
    scales, sizes = constant(operand(node, 2)), sizes_in(operand(node, 3))
    if axes := attribute(node, "axes"):
        if sizes or scales is None or scales.shape != (len(axes),):
            return None
        named = {axis % rank: scale for axis, scale in zip(axes, scales, strict=True)}
        scales = np.array([named.get(axis, 1) for axis in range(rank)], np.float32)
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
        return None  # It may change the batch or the channels, or its scales are not constant.
    return op_type, attributes | {"scales": [1.0, *scales[2:].tolist()][-2:]}, None


_PLANNERS: dict[str, Callable[[ir.Node, int], Plan | None]] = {
    "AveragePool": _plan_pool,
    "GlobalAveragePool": _plan_global,
    "GlobalMaxPool": _plan_global,
    "MaxPool": _plan_pool,
    "ReduceMean": _plan_global,
    "Resize": _plan_resize,
}


def plan_resample(node: ir.Node, rank: int) -> Plan | None:
    return _PLANNERS[kind(node)](node, rank) if kind(node) in _PLANNERS else None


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
    plan = plan_resample(node, rank)
    if plan is None:
        return False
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
    inputs: dict[str, Operand] = code_inputs(build, codes) if codes and mixes else {"x": image}
    inputs["sizes"] = sizes
    lowered = build.ours(op_type, inputs, [(FLOAT if mixes else image.dtype, dims)], **attributes)
    lowered.name, y = node.name or lowered.name, lowered.outputs[0]
    if mixes:
        with_drafts(lowered, Draft())
    elif codes:
        y = build.op("DequantizeLinear", y, *codes.grid.operands())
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
