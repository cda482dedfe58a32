"""The dims of an operator's first output, where symbols let us prove more than ONNX's inference does."""

import functools
from collections.abc import Callable

import onnx_ir as ir

from octavo.graph.queries import attribute, constant, integers, operand, present
from octavo.graph.shapes import dims as algebra
from octavo.graph.shapes.dims import Dim, Dims, Symbol, broadcast, dims_of, is_size
from octavo.graph.shapes.size_values import sizes_in

Rule = Callable[[ir.Node], Dims | None]


def _broadcast_all(node: ir.Node) -> Dims | None:
    shapes = [dims_of(value) for value in present(node.inputs)]
    known = [shape for shape in shapes if shape is not None]
    return functools.reduce(broadcast, known) if len(known) == len(shapes) else None


def _matmul(node: ir.Node) -> Dims | None:
    a, b = dims_of(node.inputs[0]), dims_of(node.inputs[1])
    if a is None or b is None or len(a) < 2 or len(b) < 2:
        return None
    return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])


def _as_sizes(value: ir.Value | None) -> Dims | None:
    sizes = sizes_in(value)
    return None if sizes is None else tuple(s if is_size(s) else algebra.derived("as size", s) for s in sizes)


def _reshape(node: ir.Node) -> Dims | None:
    before, target = dims_of(node.inputs[0]), sizes_in(operand(node, 1))
    if target is None:
        return None
    after: list[Dim | None] = []
    for axis, size in enumerate(target):
        if size == 0 and not attribute(node, "allowzero", 0):
            after.append(before[axis] if before is not None and axis < len(before) else None)
        else:
            after.append(size if is_size(size) else None)
    if before is not None and after.count(None) == 1:
        rest = algebra.product([size for size in after if size is not None])
        after[after.index(None)] = algebra.quotient(algebra.product(before), rest) if rest != 0 else None
    return tuple(Symbol() if size is None else size for size in after)


def _expand(node: ir.Node) -> Dims | None:
    before, target = dims_of(node.inputs[0]), _as_sizes(node.inputs[1])
    return None if before is None or target is None else broadcast(before, target)


def _concat(node: ir.Node) -> Dims | None:
    shapes = [shape for value in node.inputs if (shape := dims_of(value))]
    if len(shapes) != len(node.inputs):
        return None
    along = attribute(node, "axis", 1) % len(shapes[0])

    def merge(axis: int, sizes: Dims) -> Dim:
        # Any part's size is right. The last is nearest to the graph's flow, as new keys are beside a cache.
        return algebra.total(sizes) if axis == along else next((s for s in sizes if isinstance(s, int)), sizes[-1])

    return tuple(merge(axis, sizes) for axis, sizes in enumerate(zip(*shapes, strict=True)))


def _slice(node: ir.Node) -> Dims | None:
    before = dims_of(node.inputs[0])
    starts, ends = (attribute(node, name) or sizes_in(operand(node, i)) for name, i in (("starts", 1), ("ends", 2)))
    if before is None or starts is None or ends is None:
        return None
    axes = integers(node, "axes", 3) if operand(node, 3) or "axes" in node.attributes else range(len(starts))
    steps = sizes_in(operand(node, 4)) if operand(node, 4) else [1] * len(starts)
    if axes is None or steps is None or not len(axes) == len(steps) == len(starts) == len(ends):
        return None
    after = list(before)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if not -len(before) <= axis < len(before) or step == 0:
            return None
        size = before[axis]
        if isinstance(size, int) and isinstance(step, int) and isinstance(start, int) and isinstance(end, int):
            after[axis] = len(range(size)[max(start, -size) : end : step])
        elif not (start == 0 and step == 1 and (end == size or (isinstance(end, int) and end >= 2**31 - 1))):
            after[axis] = algebra.derived("slice", size, start, end, step)
    return tuple(after)


def _range(node: ir.Node) -> Dims | None:
    start, limit, delta = (sizes_in(value) for value in node.inputs)
    if not (start and limit and delta) or all(isinstance(x[0], int) for x in (start, limit, delta)):
        return None
    counts_up = start == (0,) and delta == (1,) and is_size(limit[0])
    return limit if counts_up else (algebra.derived("range", start, limit, delta),)


def _window(node: ir.Node) -> Dims | None:
    """Conv and pooling. ONNX's own rule is exact when the sizes are numbers."""
    before, weight = dims_of(node.inputs[0]), dims_of(operand(node, 1))
    kernel = attribute(node, "kernel_shape") or [size for size in (weight or ())[2:] if isinstance(size, int)]
    if not before or not kernel or len(before) != len(kernel) + 2 or attribute(node, "ceil_mode", 0):
        return None
    axes, auto_pad = len(kernel), attribute(node, "auto_pad", "NOTSET")
    strides, dilations = (attribute(node, name) or [1] * axes for name in ("strides", "dilations"))
    pads = attribute(node, "pads") or [0] * 2 * axes
    if (
        (len(strides), len(dilations), len(pads)) != (axes, axes, 2 * axes)
        or min(strides) < 1
        or (len(node.inputs) > 1 and not weight)
    ):
        return None
    after = [before[0], weight[0] if weight else before[1]]
    for i, size in enumerate(before[2:]):
        reach = 1 if auto_pad.startswith("SAME") else (kernel[i] - 1) * dilations[i] + 1 - pads[i] - pads[axes + i]
        after.append(algebra.window(size, strides[i] - reach, strides[i]))
    return tuple(after) if all(map(is_size, after)) else None


def _resize(node: ir.Node) -> Dims | None:
    before = dims_of(node.inputs[0])
    if (
        before is None
        or "axes" in node.attributes
        or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        return None
    if sizes := _as_sizes(operand(node, 3)):
        return sizes
    scales = constant(node.inputs[1 if len(node.inputs) == 2 else 2]) if len(node.inputs) > 1 else None
    if scales is None or scales.shape != (len(before),) or not all(s > 0 and s.is_integer() for s in scales.tolist()):
        return None
    return tuple(algebra.product([size, int(scale)]) for size, scale in zip(before, scales, strict=True))


def _flatten(node: ir.Node) -> Dims | None:
    before, axis = dims_of(node.inputs[0]), attribute(node, "axis", 1)
    return None if before is None else (algebra.product(before[:axis]), algebra.product(before[axis:]))


_BROADCASTING = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Or Pow Sub Sum Where Xor"

RULES: dict[str, Rule] = {
    **dict.fromkeys(_BROADCASTING.split(), _broadcast_all),
    **dict.fromkeys(["AveragePool", "Conv", "ConvInteger", "MaxPool"], _window),
    "Concat": _concat,
    "ConstantOfShape": lambda node: _as_sizes(node.inputs[0]),
    "Expand": _expand,
    "Flatten": _flatten,
    "MatMul": _matmul,
    "MatMulInteger": _matmul,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
}
