"""One sweep that gives every value a type and dims, and clears away what exporters leave between the real operators.

Constants are folded, repeated nodes merged and no-ops dropped. Reading a tensor's shape counts as using it, which
would forbid fusing it away, so sizes are taken from tensors that stay in any case.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.editor import Editor, Rule
from octavo.graph.queries import (
    SMALL,
    attribute,
    constant,
    is_constant,
    is_used,
    kind,
    operand,
    opset,
    present,
    producer,
    scalar,
    source,
    subgraphs,
)
from octavo.graph.shapes.dims import Symbol, dims_of
from octavo.graph.shapes.evaluate import EVALUATORS, MOVERS, evaluate
from octavo.graph.shapes.inference import describe_inputs, infer
from octavo.graph.shapes.size_values import sizes_in

_RANDOM = {
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_FOLDED_BYTES = 16384  # A constant may grow to this. Larger ones are small in the file for a reason.
_PLAIN = {
    ir.DataType[name]
    for name in ("BOOL", "DOUBLE", "FLOAT", "FLOAT16", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16")
}


class Simplify(ir.passes.InPlacePass):
    """`expansions` spell one node out as others. They run inside the sweep, so that types flow on past the node."""

    def __init__(self, editor: Editor, expansions: Sequence[Rule]) -> None:
        super().__init__()
        self.editor, self.expansions = editor, expansions

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        return ir.passes.PassResult(model, self.sweep(model.graph))

    def sweep(self, graph: ir.Graph) -> bool:
        describe_inputs(graph, is_main=graph is self.editor.model.graph)
        for value in graph.initializers.values():
            if value.const_value is not None and value.type is None:
                value.dtype = value.const_value.dtype
        scope, changes = _Scope(self.editor, graph), []
        for node in graph:
            changes += [self.sweep(body) for body in subgraphs(node)]
            if kind(node) == "Constant":
                changes.append(self.lift_constant(node))
                continue
            infer(node)
            if not any(map(is_used, node.outputs)):
                self.editor.prune(*node.outputs)
                changes.append(node.graph is None)
            else:
                changes.append(any(expand(self.editor, node) for expand in self.expansions) or scope.simplify(node))
        return any(changes)

    def lift_constant(self, node: ir.Node) -> bool:
        if len(node.attributes) != 1 or len(node.outputs) != 1 or "sparse_value" in node.attributes:
            return False
        tensor = ir.convenience.get_const_tensor(node.outputs[0], propagate_shape_type=True)
        if tensor is None or node.outputs[0].is_graph_output():
            return False
        self.editor.replace(node.outputs[0], self.editor.constant(tensor))
        return True


class _Scope:
    """What has been computed so far in one graph."""

    def __init__(self, editor: Editor, graph: ir.Graph) -> None:
        self.editor = editor
        self.seen: dict[Hashable, ir.Node] = {}
        self.origins: dict[Symbol, tuple[ir.Value, int]] = {}
        for value in graph.inputs:
            self.note_origin(value)

    def simplify(self, node: ir.Node) -> bool:
        name, output = kind(node), node.outputs[0]
        if node.domain or name == "?" or name in _RANDOM - {"Dropout"} or subgraphs(node):
            return False
        if name in {"DynamicQuantizeLinear", "Gemm"} or (name == "MatMul" and is_constant(node.inputs[1])):
            self.note_origin(source(node))
        elif name == "Concat":
            self.note_origin(output)
        if any(value.is_graph_output() for value in node.outputs):
            return name == "Reshape" and self.fix_target(node)
        if (folded := _fold(node)) is not None:
            self.editor.replace(output, self.editor.constant(folded))
            return True
        if _is_no_op(node):
            self.editor.replace(output, source(node))
            return True
        if name == "Reshape" and self.unflatten_softmax(node):
            return True
        changed = (name == "Reshape" and self.fix_target(node)) or (name == "CastLike" and self.fix_type(node))
        if node.graph is None or name == "Dropout":
            return changed
        return self.merge(node) or (name == "Shape" and self.read_sizes_elsewhere(node)) or changed

    def note_origin(self, value: ir.Value) -> None:
        for axis, dim in enumerate(dims_of(value) or ()):
            if isinstance(dim, Symbol):
                self.origins.setdefault(dim, (value, axis))

    def earlier(self, node: ir.Node) -> ir.Node:
        """The first node that computes the same, which may be this one."""
        key = _identity(node)
        if key not in self.seen or self.seen[key].graph is None:
            self.seen[key] = node
        return self.seen[key]

    def merge(self, node: ir.Node) -> bool:
        twin = self.earlier(node)
        if twin is node:
            return False
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            old.replace_all_uses_with(new)
        self.editor.prune(*node.outputs)
        return True

    def fix_target(self, node: ir.Node) -> bool:
        """Gives a Reshape a constant target, in which 0 copies a size."""
        before, after, target = dims_of(source(node)), dims_of(node.outputs[0]), sizes_in(operand(node, 1))
        if before is None or after is None or target is None or is_constant(node.inputs[1]) or 0 in after:
            return False
        fixed = []
        for axis, (size, asked) in enumerate(zip(after, target, strict=True)):
            if isinstance(size, int) or before[axis : axis + 1] == (size,):
                fixed.append(size if isinstance(size, int) else 0)
            elif asked == -1:
                fixed.append(-1)
            else:
                return False
        node.attributes.pop("allowzero", None)
        self.editor.set_input(node, 1, np.array(fixed, np.int64))
        return True

    def unflatten_softmax(self, node: ir.Node) -> bool:
        """ONNX's version converter wraps each Softmax of an old opset in a Flatten and a Reshape."""
        softmax = producer(source(node), "Softmax")
        flatten = None if softmax is None else producer(source(softmax), "Flatten")
        if (
            softmax is None
            or flatten is None
            or not (dims := dims_of(source(flatten)))
            or dims != dims_of(node.outputs[0])
        ):
            return False
        if attribute(flatten, "axis", 1) not in {-1, len(dims) - 1} or attribute(softmax, "axis", 1) not in {-1, 1}:
            return False
        self.editor.replace(
            node.outputs[0], self.editor.before(node).op("Softmax", source(flatten), axis=len(dims) - 1)
        )
        return True

    def fix_type(self, node: ir.Node) -> bool:
        dtype = node.outputs[0].dtype
        if dtype not in _PLAIN:
            return False
        cast = self.editor.before(node).cast(source(node), dtype)
        folded = None if (maker := cast.producer()) is None else _fold(maker)
        self.editor.replace(node.outputs[0], cast if folded is None else self.editor.constant(folded))
        self.editor.prune(cast)
        return True

    def read_sizes_elsewhere(self, node: ir.Node) -> bool:
        x, sizes = source(node), sizes_in(node.outputs[0]) or ()
        places = [self.origins.get(size) for size in sizes if isinstance(size, Symbol)]
        if not places or any(place is None or place[0] is x or place[0].graph is None for place in places):
            return False
        build = self.editor.before(node)
        del self.seen[_identity(node)]

        def once(op_type: str, *inputs: ir.Value | Array, **attributes: Any) -> ir.Value:
            made = build.node(op_type, *inputs, **attributes)
            twin = self.earlier(made)
            if twin is not made:
                assert made.graph is not None
                made.graph.remove(made, safe=True)
            return twin.outputs[0]

        def piece(size: int | Symbol) -> ir.Value | Array:
            if isinstance(size, int):
                return np.array([size], np.int64)
            origin, axis = self.origins[size]
            return once("Gather", once("Shape", origin), np.array([axis], np.int64))

        self.editor.replace(node.outputs[0], once("Concat", *map(piece, sizes), axis=0))
        return True


def _identity(node: ir.Node) -> Hashable:
    output = node.outputs[0]
    if "content" in output.meta:
        return output.dtype, dims_of(output), sizes_in(output)

    def identify(value: ir.Value | None) -> Hashable:
        tensor = value.const_value if value is not None and is_constant(value) else None
        small = tensor is not None and tensor.size <= SMALL and tensor.dtype in _PLAIN
        return (tensor.dtype, tensor.shape.numpy(), tensor.tobytes()) if tensor is not None and small else value

    attributes = sorted(ir.serde.serialize_attribute(item).SerializeToString() for item in node.attributes.values())
    return node.op_type, tuple(map(identify, node.inputs)), tuple(attributes), tuple(bool(v.name) for v in node.outputs)


def _fold(node: ir.Node) -> Array | None:
    name, output = kind(node), node.outputs[0]
    if output.dtype is None or output.dtype not in _PLAIN:
        return None
    content: Array | None = output.meta.get("content")
    if content is not None and not any(isinstance(x, Symbol) for x in content.flat):
        limits = np.iinfo(np.int32 if output.dtype == ir.DataType.INT32 else np.int64)
        return (
            content.astype(output.dtype.numpy()) if all(limits.min <= x <= limits.max for x in content.flat) else None
        )
    inputs, dims = present(node.inputs), dims_of(output)
    # A DequantizeLinear is what marks its constant as quantized.
    if name not in EVALUATORS or name == "DequantizeLinear" or dims is None or opset(node) < 7:
        return None
    if not all(is_constant(value) and value.dtype in _PLAIN for value in inputs):
        return None
    if not all(isinstance(size, int) for size in dims) or (name == "Div" and scalar(node.inputs[1]) == 0):
        return None
    size = math.prod(size for size in dims if isinstance(size, int)) * output.dtype.itemsize
    given = sum(value.const_value.nbytes for value in inputs if value.const_value is not None)
    is_weight = name == "Cast" and inputs[0].dtype is not None and inputs[0].dtype.itemsize == 1 and len(dims) > 1
    if (
        is_weight
        or size > max(given, _FOLDED_BYTES)
        or (name not in MOVERS and name != "QuantizeLinear" and size > 2**22)
    ):
        return None
    return evaluate(node, [constant(value) for value in node.inputs])


def _is_no_op(node: ir.Node) -> bool:
    name, output = kind(node), node.outputs[0]
    if name == "Dropout":
        return not any(map(is_used, node.outputs[1:])) and (operand(node, 2) is None or scalar(node.inputs[2]) == 0)
    if name in {"Cast", "CastLike"}:
        return output.dtype is not None and source(node).dtype == output.dtype
    if name in {"Reshape", "Expand", "Flatten"}:
        return dims_of(output) is not None and dims_of(output) == dims_of(source(node))
    if name == "Transpose":
        return (perm := attribute(node, "perm")) is not None and list(perm) == sorted(perm)
    return name == "Identity" and isinstance(output.type, ir.TensorType)
