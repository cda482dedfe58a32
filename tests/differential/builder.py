"""A graph builder that draws its choices from a seed, and has onnxruntime compute each value as it goes.

So a layer knows the true shape and range of its input, and one that onnxruntime refuses is taken back.
"""

from contextlib import contextmanager

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from differential.stock import Refused, open_stock, run_stock
from support.graphs import MS, SEVEN_BITS, Graph, Grid

# Marks in a doc_string, which stay when a graph is shrunk.
PROMISED = "promised"  # docs/operators.md says that it is lowered.
ROUNDED = "rounded"  # A weight-only product: without `strict`, its input may be rounded to 8 bits.
TRACED = "traced"  # Of a model: it declares sizes that are only true of its first feed.

INT4, UINT4 = (helper.tensor_dtype_to_np_dtype(kind) for kind in (TensorProto.INT4, TensorProto.UINT4))


def ints(*values):
    return np.array(values, np.int64)


def bodies(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def owners(model, but=None):
    """The graph, the functions, and every body in them, but for those in nodes of one kind."""
    found = [model.graph, *model.functions]
    for owner in found:
        found += [body for node in owner.node if node.op_type != but for body in bodies(node)]
    return found


def reads(node):
    """The names that a node reads, with those that its bodies take from outside."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        own = {value.name for value in (*body.input, *body.initializer)}
        names += free_names(body.node, own, [value.name for value in body.output])
    return names


def free_names(nodes, own=(), results=()):
    made = {name for node in nodes for name in node.output}.union(own)
    wanted = [*(name for node in nodes for name in reads(node)), *results]
    return list(dict.fromkeys(name for name in wanted if name not in made))


def described(name, array, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


class RandomGraph(Graph):
    """Python floats and float64 arrays become constants of `dtype`. An attribute that is None is left out."""

    def __init__(self, seed, opset=None, dialects=None):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.opset = opset or self.pick(9, 10, 11, 12, 13, 13, 14, 16, 17, 17, 17, 18, 19, 20, 21, 21, 22, 23, 23, 24)
        every = ["float", "qdq", "qdq", "qdq", "qoperator", "dynamic", "dynamic", "weight-only", "nbits"]
        self.dialects = dialects or self.pick(every, every, [self.pick(*every)], [self.pick(*every), "qdq"])
        self.dtype = np.float32
        # With all 8 bits, what onnxruntime fuses by itself saturates on a CPU without VNNI.
        self.signed_top = 127 if self.chance(0.25) else SEVEN_BITS
        self.constant_style = self.pick("initializer", "initializer", "node", "mixed", "shared")
        self.names_nodes = self.chance(0.7)
        self.arrays, self.makers, self.tensors = {}, {}, {}
        self.shared = {}  # Weights, grids and quantized values that a later layer may use again.
        self.pool = []  # The results of layers.
        self.exposed = []  # Values that are outputs although other nodes read them.
        self.depth = 0  # Of bodies and functions.
        self.is_plain = True  # Whether the current layer has kept to what Octavo promises to lower.

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def rarely(self, *choices, otherwise=None):
        return self.pick(*choices) if self.chance(0.15) else otherwise

    def odd(self, probability=0.08):
        """Whether to do something that Octavo may decline."""
        happens = self.chance(probability)
        self.is_plain &= not happens
        return happens

    def shuffled(self, *values):
        return [values[i] for i in self.rng.permutation(len(values))]

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def node(self, kind, *inputs, outputs=1, domain="", **attributes):
        while inputs and isinstance(inputs[-1], str) and not inputs[-1]:
            inputs = inputs[:-1]
        made = super().node(kind, *inputs, outputs=outputs, domain=domain, **attributes)
        if self.names_nodes:
            self.nodes[-1].name = f"{kind}_{self.count}"
        self.makers |= dict.fromkeys(self.nodes[-1].output, self.nodes[-1])
        return made

    def mark(self, value, promised=True, rounded=False):
        marks = [PROMISED] * (promised and self.is_plain and self.dtype == np.float32) + [ROUNDED] * rounded
        self.makers[value].doc_string = " ".join(marks)
        return value

    def promise_nothing(self, nodes):
        functions = {function.name: function for function in self.functions}
        for node in nodes:
            node.doc_string = node.doc_string.replace(PROMISED, "")
            for inner in bodies(node) + ([functions[node.op_type]] if node.op_type in functions else []):
                self.promise_nothing(inner.node)

    def name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype == np.float64 else array
        if self.constant_style == "shared" and array.size < 8:
            key = array.dtype.name, array.shape, array.tobytes()
            return self.reuse(key, lambda: self.initializer(array), 1)
        if self.constant_style == "node" or (self.constant_style == "mixed" and self.chance(0.3)):
            name = self.Constant(value=numpy_helper.from_array(array))
        else:
            name = self.initializer(array)
        if self.constant_style == "mixed" and array.dtype not in (INT4, UINT4) and self.chance(0.15):
            same_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            return self.Identity(name) if self.chance(0.5) else self.Cast(name, to=same_type)
        return name

    def initializer(self, array):
        name = super().name(array)
        self.tensors[name] = self.initializers[-1]
        return name

    def parameter(self, array):
        """A constant or, now and then, an input with or without a default."""
        array = np.asarray(array)
        if self.depth or array.dtype in (INT4, UINT4) or not self.odd(0.015):
            return array
        array = array.astype(self.dtype) if array.dtype == np.float64 else array
        return self.given(array, self.initializer(np.zeros_like(array)) if self.chance(0.5) else "")

    def given(self, array, name="", batch=False):
        name = super().given(array, name, batch)
        self.arrays[name] = array
        return name

    def reuse(self, key, make, probability=0.5):
        if key not in self.shared or not self.chance(probability):
            was_plain, self.is_plain = self.is_plain, True
            self.shared[key] = make(), self.is_plain
            self.is_plain = was_plain
        value, is_plain = self.shared[key]
        self.is_plain &= is_plain
        return value

    def expose(self, value, probability=0.03):
        """Now and then makes a value in the middle of a pattern an output."""
        if not self.depth and self.odd(probability):
            self.exposed.append(value)
        return value

    def opsets(self):
        return [helper.make_opsetid("", self.opset), *(helper.make_opsetid(name, 1) for name in sorted(self.domains))]

    def array(self, name):
        """What onnxruntime computes for a value, from the nearest values that are known."""
        if name in self.arrays:
            return self.arrays[name]
        nodes, feed, tensors, seen = [], {}, [], set()

        def visit(value):
            if value in seen:
                return
            seen.add(value)
            if value in self.arrays:
                feed[value] = self.arrays[value]
            elif value in self.tensors:
                tensors.append(self.tensors[value])
            else:
                node = self.makers[value]
                seen.update(node.output)
                for source in reads(node):
                    visit(source)
                nodes.append(node)

        visit(name)
        made = {value for node in nodes for value in node.output}
        feed = {key: array for key, array in feed.items() if key not in made}
        inputs = [described(key, array) for key, array in feed.items()]
        graph = helper.make_graph(nodes, "part", inputs, [onnx.ValueInfoProto(name=name)], tensors)
        model = helper.make_model(graph, opset_imports=self.opsets(), ir_version=10, functions=self.functions)
        (self.arrays[name],) = run_stock(open_stock(model), feed)
        return self.arrays[name]

    def shape(self, name):
        return self.array(name).shape

    def attempt(self, layer, x):
        """The layer's result, or None and no change if onnxruntime refuses it or its values are of no use."""
        lists = self.nodes, self.initializers, self.inputs, self.functions, self.exposed, self.pool
        lengths, shared, dtype = [len(entries) for entries in lists], dict(self.shared), self.dtype
        self.is_plain = True
        try:
            y = layer(self, x)
            array, *_ = map(self.array, [y, *self.exposed])
            if array.ndim and 0 < array.size <= 20_000 and 1e-2 < np.abs(array).max() < 200:
                return y
        except Refused:
            pass
        for entries, length in zip(lists, lengths, strict=True):
            del entries[length:]
        self.shared, self.dtype = shared, dtype
        return None

    @contextmanager
    def scope(self):
        """Collects the nodes of a body or a function. Nothing made inside is offered to later layers."""
        outer = self.nodes, self.shared, self.pool
        self.nodes, self.shared, self.pool = [], dict(self.shared), list(self.pool)
        self.depth += 1
        try:
            yield self.nodes
        finally:
            self.nodes, self.shared, self.pool = outer
            self.depth -= 1

    def with_axes(self, kind, x, axes, **attributes):
        """For the operators whose axes were once an attribute."""
        since = 13 if kind in ("Squeeze", "Unsqueeze", "ReduceSum") else 18
        if self.opset >= since:
            return self.node(kind, x, ints(*axes), **attributes)
        return self.node(kind, x, axes=list(axes), **attributes)

    def grid(self, x, signed=None):
        """Calibrated on `x`, to two digits so that every CPU draws the same. Some clip, and some invite ties."""
        array = self.array(x).astype(float)
        if not np.isfinite(array).all():
            raise Refused("there is no range to calibrate on")
        low, high = min(array.min(initial=0), 0), max(array.max(initial=0), 0.05)
        signed = self.chance(0.35) if signed is None else signed
        if self.chance(0.25):
            low, high = -max(-low, high), max(-low, high)
        scale = (high - low) / 255 * self.pick(1, 1, 1, 0.7, 1.3)
        scale = 2.0 ** np.ceil(np.log2(scale)) if self.chance(0.05) else float(f"{scale:.2g}")
        zero = round(-low / (high - low) * 255)
        return Grid(np.asarray(scale, self.dtype), np.int8(zero - 128) if signed else np.uint8(zero))

    def quantizer_domain(self):
        return MS if self.opset < 10 or self.chance(0.05) else ""

    def codes(self, x, signed=None):
        """`x` in 8 bits, and its grid."""

        def make():
            grid = self.grid(x, signed)
            grid = Grid(self.name(self.parameter(grid.scale)), self.name(grid.zero)) if self.chance(0.7) else grid
            return self.expose(self.q(x, *grid, domain=self.quantizer_domain())), grid

        source = self.makers.get(x)
        if signed is None and source and source.op_type == "DequantizeLinear" and ("grid", x) in self.shared:
            return self.reuse(("grid", x), make, 0.8)
        return self.reuse(("codes", x, signed), make, 0.7)

    def dequantized(self, codes, grid):
        y = self.dq(codes, *grid, domain=self.quantizer_domain())
        self.shared["grid", y] = (codes, grid), self.is_plain
        return y

    def rounded(self, x):
        """`x` behind a QuantizeLinear and a DequantizeLinear."""
        if ("grid", x) in self.shared and self.chance(0.8):
            self.is_plain &= self.shared["grid", x][1]
            return x
        if not self.odd():
            return self.expose(self.dequantized(*self.codes(x)))
        (scale, zero), shape = self.grid(x), self.shape(x)
        domain = MS if self.opset < 21 else ""
        require(shape)
        match self.pick(
            "16 bits", "4 bits", "each channel", "no zero point", "two grids", "clipped", "vector", "blocks"
        ):
            case "16 bits":
                return self.qdq(x, scale / self.dtype(64), self.pick(np.uint16(30000), np.int16(5)), domain=domain)
            case "4 bits":
                return self.qdq(x, scale * self.dtype(16), self.pick(INT4.type(0), UINT4.type(7)), domain=domain)
            case "each channel":
                axis = self.pick(1, -1, 0)
                count = shape[axis % len(shape)]
                return self.qdq(x, (self.spread(count) * scale).astype(self.dtype), np.full(count, zero), axis=axis)
            case "blocks":
                axis, size = self.pick(1, -1) % len(shape), self.pick(2, 64)
                sizes = [-(-n // size) if i == axis else n for i, n in enumerate(shape)]
                return self.qdq(x, np.full(sizes, scale), np.full(sizes, zero), axis=axis, block_size=size)
            case "no zero point":
                return self.qdq(x, scale)
            case "two grids":
                return self.dq(self.q(x, scale, zero), scale * self.dtype(1.5), zero // zero.dtype.type(2))
            case "clipped":
                return self.dq(self.Clip(self.q(x, scale, zero), zero.dtype.type(3), zero.dtype.type(120)), scale, zero)
        return self.qdq(x, scale.reshape(1), zero.reshape(1))

    def is_static(self):
        """Whether the next layer without weights stands between quantizers."""
        return self.pick(*self.dialects) in ("qdq", "qoperator")

    def maybe_rounded(self, x, probability=0.75):
        return self.rounded(x) if self.chance(probability) else x

    def partner(self, x):
        """An earlier value of the same shape."""
        return self.pick(*[v for v in self.pool if v != x and self.is_like(v, x)] or [x])

    def is_like(self, a, b):
        return (self.shape(a), self.array(a).dtype) == (self.shape(b), self.array(b).dtype)


def require(condition):
    """Gives up a layer that does not fit its input."""
    if not condition:
        raise Refused("the layer does not fit")
