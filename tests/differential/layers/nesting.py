"""Layers inside bodies, functions and float16. Each takes `grow`, which adds a few random layers to a value."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from differential.builder import described, free_names, ints, require
from differential.layers.sizes import size


def formal(g, array):
    """A body's input, which stands for `array` while the body is built."""
    name = g.fresh()
    g.arrays[name] = array
    return name


def declared(g, name):
    shape = g.pick(None, None, [None] * len(g.shape(name)))
    return described(name, g.array(name), shape)


def body(g, build, *inputs):
    """`build` returns the outputs. The constants that it adds may move into the body."""
    first = len(g.initializers)
    with g.scope() as nodes:
        made = build()
        own = {name for node in nodes for name in node.output}
        results = [name if name in own and g.chance(0.8) else g.Identity(name) for name in made]
        outputs = [declared(g, name) for name in results]
    tensors = []
    if g.chance(0.5):
        tensors, g.initializers[first:] = g.initializers[first:], []
    return helper.make_graph(nodes, g.fresh(), inputs, outputs, tensors)


def keeping_shape(g, grow, x):
    y = grow(x)
    return y if g.is_like(x, y) else g.Add(x, g.ReduceMean(y, keepdims=0))


def branch(g, x, grow):
    match g.pick("constant", "fed", "size"):
        case "fed" if not g.depth:
            condition = g.given(np.array(g.chance(0.5)))
        case "size":
            condition = g.Greater(size(g, x, int(g.rng.integers(4))), ints(g.pick(1, 2, 8)))
        case _:
            condition = np.array(g.chance(0.5))
    alike = g.chance(0.7)
    then, otherwise = (body(g, lambda: [keeping_shape(g, grow, x) if alike else grow(x)]) for _ in range(2))
    return g.If(condition, then_branch=then, else_branch=otherwise)


def branch_on_rank(g, x, grow):
    """The branch that is not taken is written for another rank, and tells nothing about `x`."""
    require(len(g.shape(x)) > 1)
    unknown = g.Reshape(x, g.Compress(g.Shape(x), g.Greater(g.Shape(x), np.int64(-1))))
    g.arrays[unknown] = wider = g.array(x)[..., None]
    untaken = body(g, lambda: [grow(unknown)])
    g.arrays[unknown] = g.array(x)
    taken = body(g, lambda: [grow(unknown)])
    is_wider = g.Equal(g.Size(g.Shape(unknown)), np.int64(wider.ndim))
    g.expose(g.If(is_wider, then_branch=untaken, else_branch=taken), 1)
    return grow(unknown)


def loop(g, x, grow):
    count, going, state = formal(g, np.array(0)), formal(g, np.array(True)), formal(g, g.array(x))
    grows = g.chance(0.2)  # The state then has another size in each round.

    def build():
        y = g.Tanh(keeping_shape(g, grow, state))
        return going, g.Concat(y, state, axis=0) if grows else y, g.ReduceMax(y, keepdims=0)

    inputs = described(count, g.array(count), []), described(going, g.array(going), []), declared(g, state)
    y, each = g.Loop(np.int64(g.pick(0, 1, 2, 2)), np.array(True), x, body=body(g, build, *inputs), outputs=2)
    g.expose(each, 0.3)
    return y


def scan(g, x, grow):
    require(len(g.shape(x)) > 1)
    row = formal(g, g.array(x)[0])
    inner = body(g, lambda: [grow(row)], declared(g, row))
    if not inner.output[0].type.tensor_type.HasField("shape"):
        g.promise_nothing(inner.node)
    return g.Scan(x, body=inner, num_scan_inputs=1)


def sequence_map(g, x, grow):
    require(g.opset >= 17)
    row = formal(g, g.array(x)[:1])
    mapped = g.SequenceMap(g.SplitToSequence(x), body=body(g, lambda: [grow(row)], declared(g, row)))
    g.promise_nothing([g.makers[mapped]])
    return g.ConcatFromSequence(mapped, axis=0)


def function(g, x, grow):
    """Its weights are arguments, or Constant nodes. It has an attribute, and may be called twice."""
    argument = formal(g, g.array(x))
    with g.scope() as nodes:
        inner = grow(argument)
        result = g.LeakyRelu(inner)
    nodes[-1].attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    outer, name = free_names(nodes, [argument]), f"F{g.fresh()}"
    g.domains.add("local")
    g.functions.append(helper.make_function("local", name, [argument, *outer], [result], nodes, g.opsets(), ["slope"]))
    y = g.node(name, x, *outer, domain="local", slope=g.pick(None, 0.3))
    return g.node(name, y, *outer, domain="local", slope=0.6) if g.is_like(x, y) and g.chance(0.6) else y


def half_precision(g, x, grow):
    require(g.opset >= 19 and g.dtype == np.float32)
    g.dtype = np.float16
    y = grow(g.Cast(x, to=TensorProto.FLOAT16))
    g.dtype = np.float32
    return g.Cast(y, to=TensorProto.FLOAT)
