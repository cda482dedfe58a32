"""Nodes that move data, and arithmetic on sizes."""

import numpy as np
from onnx import TensorProto, numpy_helper

from differential.builder import ints, require
from support.graphs import MS

END = 2**63 - 1


def size(g, x, axis):
    """As a vector of one element."""
    axis %= len(g.shape(x))
    match g.pick("Gather", "scalar", "Slice", "Shape"):
        case "scalar":
            return g.with_axes("Unsqueeze", g.Gather(g.Shape(x), np.int64(axis - g.pick(0, len(g.shape(x))))), [0])
        case "Slice" if g.opset >= 10:
            return g.Slice(g.Shape(x), ints(axis), ints(axis + 1))
        case "Shape" if g.opset >= 15:
            return g.Shape(x, start=axis, end=axis + 1)
    return g.Gather(g.Shape(x), ints(axis))


def view(g, x, *sizes):
    """A size is a number, or None for that of `x` on the same axis."""
    if g.chance(0.5):
        return g.Reshape(x, ints(*(n or 0 for n in sizes)))
    parts = [size(g, x, axis) if n is None else ints(n) for axis, n in enumerate(sizes)]
    return g.Reshape(x, g.Concat(*parts, axis=0), allowzero=g.rarely(1) if g.opset >= 14 else None)


def reshape(g, x):
    shape = g.shape(x)
    rank, last = len(shape), shape[-1]
    match g.pick("flatten", "Flatten", "rows", "split", "merge", "tokens", "image", "Unsqueeze", "swap"):
        case "flatten":
            return view(g, x, None, -1)
        case "Flatten":
            return g.Flatten(x, axis=g.pick(1, rank - 1, 0, -1))
        case "rows":
            return g.Reshape(x, g.Concat(ints(-1), g.pick(ints(last), size(g, x, -1)), axis=0))
        case "split":
            require(rank < 5 and last % 2 == 0)
            return view(g, x, *[None] * (rank - 1), *g.pick((2, -1), (-1, 2), (2, last // 2)))
        case "merge":
            require(rank > 2)
            merged = g.Mul(size(g, x, 0), size(g, x, 1))
            return g.Reshape(x, g.Concat(merged, *(size(g, x, axis) for axis in range(2, rank)), axis=0))
        case "tokens":
            require(rank == 4)
            return g.Transpose(view(g, x, None, None, -1), perm=[0, 2, 1])
        case "image":
            require(rank == 3)
            return g.with_axes("Unsqueeze", g.Transpose(x, perm=[0, 2, 1]), [g.pick(2, 3)])
        case "swap":
            require(rank > 1)
            order = g.rng.permutation(rank)
            return g.Reshape(x, g.Concat(*(size(g, x, int(axis)) for axis in order), axis=0))
    require(rank < 5)
    return g.with_axes("Unsqueeze", x, [g.pick(0, 1, -1)])


def rearrange(g, x, shape):
    rank = len(shape)
    axis = g.pick(1 % rank, -1, int(g.rng.integers(-rank, rank)))
    count = shape[axis]
    match g.pick("Transpose", "Transpose", "Slice", "Slice", "Split", "Gather", "Pad", "Tile", "blocks", "reduce"):
        case "Transpose":
            usual = {3: [[0, 2, 1]], 4: [[0, 2, 3, 1], [0, 3, 1, 2]]}.get(rank, [])
            return g.Transpose(x, perm=g.pick(None, g.rng.permutation(rank).tolist(), *usual, *usual))
        case "Slice":
            start, end, step = g.pick(
                (1, END, 1),
                (0, -1, 1),
                (0, END, 2),
                (-1, -END, -1),
                (-2, 99, 1),
                (-99, 2, 1),
                (99, 0, -2),
                (-1, END, -1),
            )
            return g.Slice(x, ints(start), ints(end), ints(axis), ints(step))
        case "Split":
            require(count > 1)
            if g.opset >= 18 and g.chance(0.5):
                return g.pick(*g.Split(x, axis=axis, num_outputs=2, outputs=2))
            sizes = g.pick([count // 2, count - count // 2], [1, count - 1], [0, count])
            if g.opset >= 13:
                return g.pick(*g.Split(x, ints(*sizes), axis=axis, outputs=2))
            return g.pick(*g.Split(x, split=sizes, axis=axis, outputs=2))
        case "Gather":
            return g.Gather(x, g.pick(np.int64(0), np.int64(-1), ints(0, -1, 0), np.int32([[0], [-1]])), axis=axis)
        case "Pad":
            pads, mode = np.zeros((2, rank), np.int64), g.pick("constant", "constant", "edge", "reflect")
            pads[:, axis] = g.pick((1, 0), (1, 1), (0, 2), (-1, 1))
            if g.opset < 11:
                return g.Pad(x, pads=pads.ravel().tolist(), mode=mode)
            value = g.pick("", 0.0, 0.7) if g.array(x).dtype.kind == "f" else ""
            if g.opset >= 18 and g.chance(0.4):
                return g.Pad(x, pads[:, axis], value, ints(axis), mode=mode)
            return g.Pad(x, pads.ravel(), value, mode=mode)
        case "Tile":
            return g.Tile(x, ints(*(2 if i == axis % rank else 1 for i in range(rank))))
        case "blocks":
            return g.node(g.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2)
    axes = g.pick([axis], range(min(2, rank - 1), rank))
    return g.with_axes(g.pick("ReduceMean", "ReduceMean", "ReduceMax", "ReduceSum"), x, axes, keepdims=g.pick(0, 1))


def move(g, x):
    """In float, between quantizers, or on the codes."""

    def apply(value):
        return reshape(g, value) if g.chance(0.4) else rearrange(g, value, g.shape(x))

    if not g.is_static():
        return apply(x)
    if g.chance(0.3):
        return g.rounded(apply(x))
    codes, grid = g.codes(x)
    if g.chance(0.3):
        return g.dequantized(apply(codes), grid)
    y = apply(g.dequantized(codes, grid))
    return g.dequantized(g.q(y, *grid), grid) if g.chance(0.6) else g.maybe_rounded(y, 0.5)


def concat(g, x):
    rank = len(g.shape(x))
    axis, parts = g.pick(1 % rank, -1, 0), g.shuffled(x, *(g.partner(x) for _ in range(g.pick(1, 1, 2))))
    if g.chance(0.15):
        nothing = g.Slice(x, ints(0), ints(0), ints(axis))
        # onnxruntime does not compare the other sizes of an empty part.
        parts = g.shuffled(*parts, g.Slice(nothing, ints(0), ints(1), ints(0)) if g.chance(0.3) else nothing)
    if not g.is_static():
        return g.Concat(*parts, axis=axis)
    if g.chance(0.7):
        return g.maybe_rounded(g.Concat(*(g.maybe_rounded(part, 0.9) for part in parts), axis=axis))
    result, pairs = g.grid(x, signed=False), [g.codes(part, signed=False) for part in parts]
    inputs = [value for codes, grid in pairs for value in (codes, *grid)]
    return g.dequantized(g.QLinearConcat(*result, *inputs, axis=axis, domain=MS), result)


def arithmetic_step(g, n, dtype):
    """One operation on a vector of integers, of those on which NumPy and C disagree."""
    k = np.array([g.pick(2, 3, -2, -3, 7, 1, -128 if dtype == np.int8 else 100)]).astype(dtype)
    match g.pick("Add", "Sub", "Mul", "Div", "Div", "Mod", "Neg", "Max", "float", "Where", "Range", "Pow"):
        case "Mod":
            return g.Mod(n, k, fmod=g.pick(0, 1))
        case "Neg":
            return g.node(g.pick("Neg", "Abs", "Sign"), n)
        case "float":
            real = g.node(g.pick("Mul", "Div"), g.Cast(n, to=TensorProto.FLOAT), np.float32(g.pick(0.7, -0.5, 2.5)))
            real = g.node(g.pick("Floor", "Ceil", "Round", "Identity"), real)
            return g.Cast(g.Cast(real, to=TensorProto.INT64), to=numpy_helper.from_array(k).data_type)
        case "Where":
            return g.Where(g.node(g.pick("Equal", "Less", "Greater"), n, k), k, n)
        case "Range":
            steps = g.Range(np.int64(g.pick(0, 1, 9)), g.with_axes("Squeeze", g.Mod(n, ints(50)), [0]), np.int64(2))
            return g.Shape(steps)
        case "Pow":
            return g.Pow(g.Mod(n, np.array([50], dtype), fmod=1), np.array([2], dtype))
        case "Div":
            return g.Div(n, k)
        case kind:
            return g.node(kind, *g.shuffled(n, k))


def size_arithmetic(g, x):
    """A number that follows from sizes, as an output and as a term."""
    source = g.pick(x, x, *g.pool)
    n = g.pick(size, size, size, None)
    n = n(g, source, int(g.rng.integers(8))) if n else g.pick(ints(-128), ints(7), g.Reshape(g.Size(source), ints(1)))
    dtype = g.pick(np.int64, np.int64, np.int64, np.int32, np.int8, np.uint8)
    n = g.Cast(n, to=numpy_helper.from_array(np.zeros(1, dtype)).data_type)
    for _ in range(g.pick(1, 2, 3)):
        n = arithmetic_step(g, n, dtype)
    g.expose(n, 0.7)
    return g.Add(x, g.Sin(g.Cast(n, to=numpy_helper.from_array(np.zeros(1, g.dtype)).data_type)))


def sized_by_input(g, x):
    axis = int(g.rng.integers(len(g.shape(x))))
    match g.pick("half", "fill", "Expand", "positions"):
        case "half":
            half = g.Div(g.Add(size(g, x, axis), ints(1)), ints(2))
            return g.Slice(x, *g.pick((ints(0), half), (g.Neg(half), ints(END))), ints(axis))
        case "fill":
            value = numpy_helper.from_array(np.array([g.pick(0, 1, 0.5)], g.dtype))
            filled = g.ConstantOfShape(g.Shape(x), value=value)
            return g.node(g.pick("Add", "Mul"), g.with_axes("ReduceMax", x, [axis]), filled)
        case "Expand":
            return g.Expand(g.with_axes("ReduceMean", x, [axis]), g.Shape(x))
    table = g.Slice(g.normal(40, g.shape(x)[-1]), ints(0), size(g, x, -2), ints(0))
    return g.Add(x, table)
