"""Makes a model and its feeds from a seed."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from differential.builder import TRACED, RandomGraph, bodies, described, reads
from differential.layers import attention, elementwise, images, nesting, networks, norms, products, recurrent, sizes
from differential.quantizer import quantized


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    feeds: list[dict[str, np.ndarray]]


# How often each layer is drawn.
ANY_RANK = {
    elementwise.unary: 4,
    elementwise.with_constant: 4,
    elementwise.binary: 4,
    elementwise.softmax: 1,
    elementwise.idle: 4,
    elementwise.untyped: 2,
    elementwise.other_operator: 3,
    elementwise.times_scalar: 1,
    sizes.move: 8,
    sizes.concat: 2,
    sizes.size_arithmetic: 3,
    sizes.sized_by_input: 2,
    products.linear: 3,
    norms.norm: 1,
}
ROWS = {
    products.linear: 20,
    products.feed_forward: 4,
    products.siblings: 2,
    products.split_projection: 2,
    products.of_two_activations: 3,
    products.of_constants: 1,
    recurrent.stacked_product: 1.5,
    products.embedding: 2,
    norms.norm: 7,
    attention.one_head: 2,
    products.without_elements: 0.5,
}
TOKENS = {
    attention.spelled: 5,
    attention.standard: 6,
    attention.contrib: 4,
    attention.grouped: 4,
    recurrent.recurrent: 4,
    images.conv: 2,
}
IMAGES = {
    images.conv: 24,
    images.residual: 6,
    images.squeeze_and_excite: 1,
    images.conv_transpose: 4,
    images.pool: 7,
    images.resize: 5,
    images.resize_codes: 1,
    networks.cross_stage: 2,
    networks.pyramid: 1,
    networks.pre_activation: 1,
    networks.mobile: 2,
    networks.padded: 2,
    networks.tokens_and_back: 2,
    networks.detector_head: 1,
    norms.group_norm: 3,
}
NESTED = {
    nesting.branch: 2,
    nesting.branch_on_rank: 0.5,
    nesting.loop: 1,
    nesting.scan: 0.5,
    nesting.sequence_map: 0.5,
    nesting.function: 2,
    nesting.half_precision: 2,
}


def draw_layer(g, x, is_image):
    rank = len(g.shape(x))
    fitting = IMAGES if rank > 2 and (is_image or (rank > 3 and g.chance(0.5))) else ROWS
    layers = ANY_RANK | fitting | (TOKENS if rank == 3 and fitting is ROWS else {}) | (NESTED if g.depth < 2 else {})
    shares = np.array(list(layers.values()))
    layer = list(layers)[g.rng.choice(len(layers), p=shares / shares.sum())]
    return partial(layer, grow=partial(grow, g, is_image=is_image)) if layer in NESTED else layer


def grow(g, x, is_image, count=None):
    count = count or g.pick(1, 1, 2)
    for _ in range(4 * count):
        if y := g.attempt(draw_layer(g, x, is_image), x):
            g.pool.append(x := y)
            if not (count := count - 1):
                break
    return x


def first_input(g, is_image):
    """The input, and its free axes."""
    if is_image:
        spatial = [g.pick(1, 4, 5, 7, 8, 10, 14) for _ in range(g.pick(2, 2, 2, 2, 2, 2, 1, 1, 3))]
        shape = [g.pick(1, 2), g.pick(1, 3, 4, 8, 16, 16, 32), *(min(n, 5) if len(spatial) > 2 else n for n in spatial)]
        free = g.pick([], [0], [0], [0, *range(2, len(shape))], range(len(shape)))
    else:
        leading = g.pick([], [2], [1], [3], [1], [2], [2, 2]) if g.chance(0.9) else None
        shape = [*([] if leading is None else [*leading, g.pick(1, 3, 7, 8, 17)]), g.pick(5, 8, 16, 32, 32, 40, 64)]
        free = g.pick([], range(len(shape) - 1), range(len(shape) - 1), [0][: len(shape) - 1], range(len(shape)))
    x = g.free(g.normal(*shape).astype(g.dtype), *free)
    declared = g.inputs[-1].type.tensor_type
    if g.chance(0.05):
        declared.ClearField("shape")
    elif g.chance(0.15):
        for dim in declared.shape.dim:
            if dim.dim_param:
                dim.Clear()
    return x, [axis for axis in free if axis != (1 if is_image else len(shape) - 1)]


def other_feeds(g, feed, x, free):
    """One with other sizes, and one that is empty."""
    if not free:
        return []
    shape = feed[x].shape
    other = [g.pick(1, n + 1, n + 3, 2 * n) if axis in free else n for axis, n in enumerate(shape)]
    axis = g.pick(0, *free)
    empty = [0 if i == axis else n for i, n in enumerate(shape)]
    return [feed | {x: g.normal(*sizes).astype(feed[x].dtype)} for sizes in (other, empty)]


def declare_output(g, name, is_traced):
    array = g.array(name)
    symbols = [f"{name}_{axis}" for axis in range(array.ndim)]
    return described(name, array, array.shape if is_traced else g.pick(None, symbols, [None] * array.ndim))


def reuse_names(graph, depth=0):
    """Gives the values of sibling bodies the same names, as exporters do."""
    for body in (body for node in graph.node for body in bodies(node)):
        own = [*(value.name for value in (*body.input, *body.initializer)), *(v for n in body.node for v in n.output)]
        rename(body, {name: f"inner{depth}_{i}" for i, name in enumerate(own) if name})
        reuse_names(body, depth + 1)


def rename(graph, names):
    for value in *graph.input, *graph.initializer, *graph.output:
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(v, v) for v in values] for values in (node.input, node.output))
        for body in bodies(node):
            rename(body, names)


def make_sparse(graph):
    fed = {value.name for value in graph.input}
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims and all(tensor.dims) and tensor.name not in fed:
            flat = numpy_helper.to_array(tensor).ravel()
            values, places = numpy_helper.from_array(flat, tensor.name), numpy_helper.from_array(np.arange(flat.size))
            graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, tensor.dims))
            graph.initializer.remove(tensor)
            return


def assemble(g, results):
    is_traced = g.chance(0.15)  # Exporters leave the sizes of their sample behind.
    outputs = [declare_output(g, name, is_traced and g.chance(0.5)) for name in dict.fromkeys(results)]
    graph = helper.make_graph(g.nodes, "random", g.inputs, outputs, g.initializers)
    model = helper.make_model(graph, opset_imports=g.opsets(), ir_version=10, functions=g.functions)
    model.doc_string = TRACED * is_traced
    if g.chance(0.5):
        reuse_names(model.graph)
    if g.chance(0.03):
        make_sparse(model.graph)
    elif g.chance(0.25):
        model = onnx.shape_inference.infer_shapes(model)
    elif is_traced and g.chance(0.6):
        inner = (name for node in g.nodes for name in node.output if name in g.arrays and name not in results)
        model.graph.value_info.extend(described(name, g.arrays[name], g.arrays[name].shape) for name in inner)
    elif g.chance(0.1) and not g.functions:
        nodes = g.shuffled(*model.graph.node)  # onnxruntime sorts them.
        del model.graph.node[:]
        model.graph.node.extend(nodes)
    return model


def generate(seed):
    """Raises Refused if the model is for onnxruntime's quantizer to write, and that fails."""
    by_quantizer = seed % 20 == 19
    g = RandomGraph(seed, opset=(13, 17, 21)[seed // 60 % 3], dialects=["float"]) if by_quantizer else RandomGraph(seed)
    g.dtype = np.float16 if g.opset >= 19 and not by_quantizer and g.chance(0.06) else np.float32
    is_image = g.chance(0.45)
    x, free = first_input(g, is_image)
    g.pool.append(y := x)
    for _ in range(g.pick(2, 3, 3, 4, 5, 6)):
        y = grow(g, g.pick(*g.pool) if g.chance(0.15) else y, is_image, count=1)
    read = {name for node in g.nodes for name in reads(node)}
    results = [v for v in g.pool if v == y or v not in read or g.chance(0.02 if v == x else 0.1)]
    model = assemble(g, g.shuffled(*results, *g.exposed))
    feed = {value.name: g.feed[value.name] for value in g.inputs}
    return Case(quantized(g, model) if by_quantizer else model, [feed, *other_feeds(g, feed, x, free)])
