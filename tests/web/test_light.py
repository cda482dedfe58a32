"""The light operators, held bit for bit to onnxruntime running the graph as written."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from support.checks import as_written
from support.graphs import Graph
from web.hosts import RejectedError

NUMBERS = [np.float32, np.int32, np.int64]
TYPES = [*NUMBERS, np.uint8, np.int8, np.bool_]
MOST = np.iinfo(np.int64).max


def ints(*values):
    return np.array(values, np.int64)


def model_of(g, outputs, **options):
    """With a product on the side, since a model that has none is left to onnxruntime as it is."""
    return g.model([*outputs, g.dynamic_linear(g.given(g.normal(1, 4)), 4, 2)], **options)


def check(host, g, outputs, **options):
    model = model_of(g, outputs, **options)
    result = host.run(host.prepare(model), g.feed, intraOpNumThreads=2)
    assert result["crossings"] == 0
    for got, expected in zip(result["answers"][0][:-1], as_written(model, g.feed)[:-1], strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def fed(g, shape, dtype=None):
    """Its sizes are open, so that the rewriter can work nothing out ahead."""
    dtype = dtype or TYPES[g.rng.integers(len(TYPES))]
    items = g.rng.integers(0, 2, shape) if dtype == np.bool_ else g.rng.integers(-50, 50, shape) / 4
    return g.free(
        np.asarray(items if dtype == np.float32 else np.ceil(items).astype(int)).astype(dtype), *range(len(shape))
    )


def some_shape(g, least_rank=0):
    return g.rng.choice([0, 1, 2, 3, 5], g.rng.integers(least_rank, 5), p=[0.04, 0.21, 0.25, 0.25, 0.25]).tolist()


def narrowed(g, shape):
    """A shape that broadcasts to `shape`."""
    return [size if g.rng.random() < 0.6 else 1 for size in shape[g.rng.integers(len(shape) + 1) // 2 :]]


def transpose(g):
    shape = some_shape(g, 1)
    order = {"perm": g.rng.permutation(len(shape)).tolist()} if g.rng.random() < 0.8 else {}
    return [g.Transpose(fed(g, shape), **order)]


def expand(g):
    shape = some_shape(g, 1)
    item = numpy_helper.from_array(np.ones(1, g.rng.choice(TYPES)))
    return [
        g.Expand(fed(g, narrowed(g, shape)), g.given(ints(*narrowed(g, shape)))),
        g.ConstantOfShape(g.given(ints(*shape)), value=item),
        g.ConstantOfShape(g.given(ints(*shape))),
    ]


def slices(g):
    shape = some_shape(g, 1)
    axes = g.rng.permutation(len(shape))[: g.rng.integers(1, len(shape) + 1)] - g.rng.choice([0, len(shape)])
    starts, ends = g.rng.choice(ints(-MOST - 1, -7, -3, -2, -1, 0, 0, 1, 2, 4, 7, MOST), (2, len(axes)))
    steps = g.rng.choice(ints(-(2**40), -2, -1, -1, 1, 1, 1, 2, 3, 2**40), len(axes))
    x, lists = fed(g, shape), [g.given(each) for each in (starts, ends, axes, steps)]
    return [g.Slice(x, *lists), g.Slice(x, *lists[:2])]


def split_and_concat(g):
    shape, dtype = some_shape(g, 1), g.rng.choice(TYPES)
    axis, sizes = int(g.rng.integers(-len(shape), len(shape))), g.rng.integers(0, 4, 3)
    parts = [fed(g, np.where(np.arange(len(shape)) == axis % len(shape), size, shape), dtype) for size in sizes]
    joined = g.Concat(*parts, axis=axis)
    return [joined, *g.Split(joined, g.given(sizes[::-1].copy()), axis=axis, outputs=3)]


def gathers(g):
    shape = [max(size, 1) for size in some_shape(g, 1)]
    x, axis = fed(g, shape), int(g.rng.integers(-len(shape), len(shape)))
    indices = np.asarray(g.rng.integers(-shape[axis], shape[axis], some_shape(g)[:2]), g.rng.choice(NUMBERS[1:]))
    leading = np.array(shape[: g.rng.integers(1, len(shape) + 1)])
    tuples = g.rng.integers(-leading, leading, (2, 3, len(leading)))
    return [g.Gather(x, g.given(indices), axis=axis), g.GatherND(x, g.given(tuples))]


def arithmetic(g):
    shape, dtype = some_shape(g), g.rng.choice(NUMBERS)
    a, b = (fed(g, narrowed(g, shape), dtype) for _ in range(2))
    divisor = g.given(g.rng.choice(np.array([-3, -1, 2, 7], dtype), narrowed(g, shape)))
    names = "Add", "Sub", "Mul", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"
    return [*(g.node(name, a, b) for name in names), g.Div(a, divisor)]


def logic(g):
    shape, dtype = some_shape(g), g.rng.choice(NUMBERS)
    a, b = (fed(g, narrowed(g, shape), np.bool_) for _ in range(2))
    x, y = (fed(g, narrowed(g, shape), dtype) for _ in range(2))
    return [g.And(a, b), g.Or(a, b), g.Xor(a, b), g.Not(a), g.Where(a, x, y)]


def activations(g):
    x = fed(g, some_shape(g, 1), np.float32)
    return [g.Relu(x), g.LeakyRelu(x), g.LeakyRelu(x, alpha=0.3)]


def ranges(g):
    dtype = g.rng.choice(NUMBERS[1:])
    numbers = *g.rng.integers(-9, 9, 2), g.rng.choice([-4, -1, 1, 3])
    return [g.Range(*(g.given(np.array(number, dtype)) for number in numbers))]


@pytest.mark.parametrize(
    "build", [transpose, expand, slices, split_and_concat, gathers, arithmetic, logic, activations, ranges]
)
def test_random_nodes(node, build):
    g = Graph(build.__name__)
    check(node, g, [output for _ in range(30) for output in build(g)])


def test_every_cast(page):
    g = Graph()
    # ONNX does not say what a negative float becomes as an unsigned integer.
    sources = [g.given(np.array([0, 0.5, 1, 2.75, 127]).astype(dtype)) for dtype in TYPES]
    casts = [g.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(to))) for x in sources for to in TYPES]
    wide, floats = g.given(ints(-(2**40) - 3, 2**53 + 1, 256, -129)), g.given(np.float32([-2.75, -0.0, 2**30]))
    casts += [g.Cast(wide, to=helper.np_dtype_to_tensor_dtype(np.dtype(to))) for to in TYPES]
    check(page, g, [*casts, *(g.Cast(floats, to=to) for to in (TensorProto.INT32, TensorProto.BOOL))])


def test_tensors_of_many_tasks(node):
    g = Graph()
    x = fed(g, (7, 131, 97), np.float32)
    moved = [g.Transpose(x, perm=[2, 0, 1]), g.Slice(x, ints(-1), ints(-MOST), ints(1), ints(-1))]
    picked = [g.Gather(x, g.given(g.rng.integers(0, 97, 90)), axis=2), g.Concat(x, x, axis=1)]
    check(node, g, [*moved, *picked, g.Sub(fed(g, (131, 1), np.float32), x)])


def test_special_numbers(page):
    g = Graph()
    special = np.float32([np.nan, np.inf, -np.inf, 0, 1e-42, 1])
    a, b = g.given(special), g.given(special[:, None])
    large = g.given(ints(MOST, -MOST))
    names = "Add", "Mul", "Div", "Equal", "Less", "GreaterOrEqual"
    check(page, g, [*(g.node(name, a, b) for name in names), g.Add(large, large), g.Mul(large, large)])


def test_lists_as_attributes(node):
    g = Graph()
    x = fed(g, (4, 6), np.float32)
    check(node, g, [*g.Split(x, split=[1, 5], axis=1, outputs=2), *g.Split(x, outputs=2)], opset=11)


def test_an_uneven_split(node):
    g = Graph()
    check(node, g, g.Split(fed(g, (7, 2)), num_outputs=3, outputs=3), opset=18)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.Gather(x, g.given(ints(0, 2))), "index 2 is outside an axis of size 2"),
        (lambda g, x: g.GatherND(x, g.given(ints(1, -4))), "index -4 is outside an axis of size 3"),
        (lambda g, x: g.Div(x, g.given(ints(1, 0, 1))), "divided by 0"),
        (lambda g, x: g.Add(x, g.free(ints(1, 2), 0)), "do not broadcast"),
        (lambda g, x: g.Expand(x, g.given(ints(-1, 3))), "a size must be from 0"),
        (lambda g, x: g.Expand(x, g.given(ints(2**30, 2**30, 2, 3))), "out of memory"),
        (lambda g, x: g.Slice(x, *(g.given(ints(n)) for n in (0, 1, 0, 0))), "a step must not be 0"),
        (lambda g, x: g.Slice(x, *(g.given(ints(n)) for n in (0, 1, 2))), "axis 2 is not an axis"),
        (lambda g, x: g.Split(x, g.given(ints(1, 2)), outputs=2)[0], "do not add up"),
        (lambda g, x: g.Concat(x, g.free(ints(1, 2)[None], 1), axis=0), "x1 must have shape"),
        (lambda g, x: g.Concat(fed(g, (0, 3), np.int64), fed(g, (2, 0), np.int64), axis=0), "x1 must have shape"),
        (lambda g, x: g.Range(*(g.given(np.array(n)) for n in (-MOST, MOST, 1))), "a size must be from 0"),
    ],
)
def test_wrong_values_are_refused(node, build, message):
    g = Graph()
    model = model_of(g, [build(g, fed(g, (2, 3), np.int64))])
    with pytest.raises(RejectedError, match=rf"Octavo onnx\..*{message}"):
        node.run(node.prepare(model), g.feed)
