"""The dims of an operator's first output, where symbols let us prove more than ONNX's inference does."""

import functools
from collections.abc import Callable

import onnx_ir as ir

from octavo.graph.queries import attribute, integers, operand, present
from octavo.graph.shapes import dims as algebra
from octavo.graph.shapes import image_rules
from octavo.graph.shapes.dims import Dim, Dims, Symbol, broadcast, dims_of, is_size
from octavo.graph.shapes.evaluate import ELEMENTWISE, python_slice
from octavo.graph.shapes.size_values import as_sizes, sizes_in


def _broadcast_all(node: ir.Node) -> Dims | None:
    shapes = [dims_of(value) for value in present(node.inputs)]
    known = [shape for shape in shapes if shape is not None]
    return functools.reduce(broadcast, known) if len(known) == len(shapes) else None


def _prelu(node: ir.Node) -> Dims | None:
    """onnxruntime lets the slope enlarge the input, and ONNX does not."""
    before, after = dims_of(node.inputs[0]), _broadcast_all(node)
    if before is None or after is None or len(before) != len(after):
        return None
    return tuple(old if old == new else Symbol() for old, new in zip(before, after, strict=True))


def _matmul(node: ir.Node) -> Dims | None:
    a, b = dims_of(node.inputs[0]), dims_of(node.inputs[1])
    if a is None or b is None or len(a) < 2 or len(b) < 2:
        return None
    return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])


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
    before, target = dims_of(node.inputs[0]), as_sizes(node.inputs[1])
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
    if before is None:
        return None
    starts, ends = starts or (), ends or ()
    axes = integers(node, "axes", 3) if operand(node, 3) or "axes" in node.attributes else range(len(starts))
    steps = sizes_in(operand(node, 4)) if operand(node, 4) else [1] * len(starts)
    if not axes or steps is None or not len(axes) == len(steps) == len(starts) == len(ends):
        cut = {axis % max(1, len(before)) for axis in axes or range(len(before))}
        return tuple(Symbol() if axis in cut else size for axis, size in enumerate(before))
    after = list(before)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if not -len(before) <= axis < len(before) or step == 0:
            return None
        size = before[axis]
        if isinstance(size, int) and isinstance(step, int) and isinstance(start, int) and isinstance(end, int):
            count = len(range(size)[python_slice(start, end, step, size)])
            is_disputed = step < 0 and end >= size and count > 0  # ONNX infers that nothing is left.
            after[axis] = algebra.derived("slice", size, start, end, step) if is_disputed else count
        elif not (start == 0 and step == 1 and (end == size or (isinstance(end, int) and end >= 2**31 - 1))):
            after[axis] = algebra.derived("slice", size, start, end, step)
    return tuple(after)


def _range(node: ir.Node) -> Dims | None:
    start, limit, delta = (sizes_in(value) for value in node.inputs)
    if not (start and limit and delta) or delta == (0,):
        return (Symbol(),)
    if isinstance(start[0], int) and isinstance(limit[0], int) and isinstance(delta[0], int):
        return (max(0, -((start[0] - limit[0]) // delta[0])),)
    counts_up = start == (0,) and delta == (1,) and is_size(limit[0])
    return limit if counts_up else (algebra.derived("range", start, limit, delta),)


def _attention(node: ir.Node) -> Dims | None:
    q, v = dims_of(node.inputs[0]), dims_of(node.inputs[2])
    if not q or not v:
        return None
    heads, kv_heads = attribute(node, "q_num_heads", 1), attribute(node, "kv_num_heads", 1)
    return (*q[:-1], v[-1] if len(v) == 4 else algebra.product([algebra.quotient(v[-1], kv_heads), heads]))


def _tile(node: ir.Node) -> Dims | None:
    before, repeats = dims_of(node.inputs[0]), as_sizes(node.inputs[1])
    if before is None or repeats is None or len(before) != len(repeats):
        return None
    return tuple(map(algebra.product, zip(before, repeats, strict=True)))


def _flatten(node: ir.Node) -> Dims | None:
    before, axis = dims_of(node.inputs[0]), attribute(node, "axis", 1)
    return None if before is None else (algebra.product(before[:axis]), algebra.product(before[axis:]))


_BROADCASTING = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Or Pow Sub Sum Where Xor"

RULES: dict[str, Callable[[ir.Node], Dims | None]] = {
    **dict.fromkeys(_BROADCASTING.split(), _broadcast_all),
    **image_rules.RULES,
    "Attention": _attention,
    "Concat": _concat,
    "ConstantOfShape": lambda node: as_sizes(node.inputs[0]),
    "Expand": _expand,
    "Flatten": _flatten,
    "MatMul": _matmul,
    "MatMulInteger": _matmul,
    "PRelu": _prelu,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Tile": _tile,
}

# For these operators, the sizes that ONNX infers are those that onnxruntime's kernels give. Others get fresh symbols.
SIZES_AGREE = {
    *_BROADCASTING.split(),
    *ELEMENTWISE,
    *("Acos", "Asin", "Atan", "Ceil", "Celu", "Cos", "Cosh", "Floor", "IsInf", "IsNaN", "Round", "Selu", "Shrink"),
    *("Sign", "Sin", "Sinh", "Softsign", "Swish", "Tan"),
    *("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Mean", "Mod", "ThresholdedRelu"),
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
    *("Hardmax", "LogSoftmax", "LpNormalization", "LRN", "MeanVarianceNormalization", "Softmax"),
    *("ArgMax", "ArgMin", "CumSum", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "TopK"),
    *(f"Reduce{how}" for how in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")),
    *("CastLike", "Concat", "Constant", "ConstantOfShape", "DepthToSpace", "Dropout", "Expand", "EyeLike", "Flatten"),
    *("Gather", "GatherElements", "GatherND", "Identity", "NonZero", "OneHot", "Pad", "Reshape", "ReverseSequence"),
    *("ScatterElements", "ScatterND", "Shape", "Size", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose"),
    *("Trilu", "Unsqueeze"),
    *("DynamicQuantizeLinear", "Gemm", "GridSample", "GRU", "LSTM", "MatMul", "MatMulInteger", "QLinearMatMul"),
    *("RNN", "RotaryEmbedding"),
}
