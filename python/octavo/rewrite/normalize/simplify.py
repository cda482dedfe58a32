"""One sweep that gives every value a type and dims, and clears away what exporters leave between the real operators.

Constants are folded, repeated nodes merged and no-ops dropped. Reading a tensor's shape counts as using it, which
would forbid fusing it away, so sizes are taken from tensors that stay in any case.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.annotations import IS_FOLDABLE
from octavo.graph.contrib import SEARCHES
from octavo.graph.editor import Editor, Rule
from octavo.graph.noise import RANDOM
from octavo.graph.queries import (
    SMALL,
    attribute,
    both_orders,
    constant,
    is_constant,
    is_used,
    kind,
    operand,
    producer,
    scalar,
    source,
    subgraphs,
    walk,
)
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.shapes.dims import Symbol, dims_of, rank_of
from octavo.graph.shapes.inference import describe_inputs, infer, make_opaque
from octavo.graph.shapes.size_values import CONTENT, sizes_in
from octavo.rewrite.normalize.fold import NUMPY_TYPES, Folder

# The operators whose bodies are rewritten too. onnxruntime may treat other bodies in ways that lose our types.
_WITH_KNOWN_BODIES = {"If", "Loop", "Scan", *SEARCHES}
# Each Dropout draws its own mask, and integer sums are only lowered along with the one node that scales them.
_NEVER_MERGED = {"ConvInteger", "Dropout", "MatMulInteger"}
_IDLE_OPERANDS = {"Add": 0, "Div": 1, "Mul": 1, "Sub": 0}


def simplify(editor: Editor, expand: Rule = lambda editor, node: False) -> None:
    """`expand` may spell a node out as others. It runs inside the sweep, so that types flow on past the node."""
    _Scope(editor, expand, Folder(editor.model), editor.model.graph).sweep()


class _Scope:
    """What has been computed so far in one graph."""

    def __init__(self, editor: Editor, expand: Rule, folder: Folder, graph: ir.Graph) -> None:
        self.editor, self.expand, self.folder, self.graph = editor, expand, folder, graph
        self.seen: dict[Hashable, ir.Node] = {}
        self.folded: dict[Hashable, ir.Value] = {}
        self.origins: dict[Symbol, tuple[ir.Value, int]] = {}

    def sweep(self) -> None:
        editor, graph = self.editor, self.graph
        describe_inputs(graph, is_main=graph is editor.model.graph)
        for value in graph.inputs:
            self.note_origin(value)
        for value in graph.initializers.values():
            if value.const_value is not None and value.type is None:
                value.dtype = value.const_value.dtype
        for node in graph:
            for body in subgraphs(node):
                self.enter(node, body)
            if kind(node) == "Slice":
                _end_backward_slices(editor, node)
            if kind(node) == "Constant" and self.lift_constant(node):
                continue
            infer(node)
            if not any(map(is_used, node.outputs)):
                editor.prune(*node.outputs)
            elif not self.expand(editor, node):
                self.simplify(node)

    def enter(self, node: ir.Node, body: ir.Graph) -> None:
        if kind(node) not in _WITH_KNOWN_BODIES:
            reason = Reason(f"it is in the body of a {node.op_type}", Remedy.NONE)
        elif kind(node) == "Scan" and any(value.shape is None for value in body.outputs):
            # A Scan fails without their ranks, which onnxruntime could not infer through our nodes.
            reason = Reason("it is in a Scan whose body does not declare the shapes of its outputs", Remedy.NONE)
        else:
            _Scope(self.editor, self.expand, self.folder, body).sweep()
            return
        for inner in walk(body):
            make_opaque(inner, reason)

    def lift_constant(self, node: ir.Node) -> bool:
        if len(node.outputs) != 1 or node.outputs[0].is_graph_output() or len(node.attributes) != 1:
            return False
        if not node.attributes.keys() & {"value", "value_float", "value_floats", "value_int", "value_ints"}:
            return False
        tensor = ir.convenience.get_const_tensor(node.outputs[0])
        if tensor is None or tensor.dtype == ir.DataType.STRING:
            return False
        self.editor.replace(node.outputs[0], self.editor.constant(tensor))
        return True

    def fold(self, node: ir.Node) -> ir.Value | None:
        """Nodes that compute the same constant share it."""
        key = _identity(node) if IS_FOLDABLE[node] else None
        known = self.folded.get(key)
        if known is not None and known.is_initializer():
            return known
        array = self.folder.fold(node)
        value = None if array is None else self.editor.constant(array)
        if key is not None and value is not None and array is not None and array.size > SMALL:
            self.folded[key] = value
        return value

    def simplify(self, node: ir.Node) -> bool:
        name, output = kind(node), node.outputs[0]
        if "." in name or name == "?" or name in RANDOM or subgraphs(node):
            return False
        if name in {"DynamicQuantizeLinear", "Gemm"} or (name == "MatMul" and is_constant(node.inputs[1])):
            self.note_origin(source(node))
        elif name == "Concat":
            self.note_origin(output)
        if any(value.is_graph_output() for value in node.outputs):
            return name == "Reshape" and self.fix_target(node)
        if (same := self.fold(node) or _unchanged_input(node)) is not None:
            self.editor.replace(output, same)
            return True
        if name == "Reshape" and self.unflatten_softmax(node):
            return True
        changed = (name == "Reshape" and self.fix_target(node)) or (name == "CastLike" and self.fix_type(node))
        if node.graph is None or name in _NEVER_MERGED:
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
        if attribute(node, "allowzero", 0) and -1 in fixed and 0 in fixed:
            return False  # If the copied size is 0, onnxruntime finds the -1 only with allowzero.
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
        if dtype not in NUMPY_TYPES:
            return False
        cast = self.editor.before(node).cast(source(node), dtype)
        folded = None if (maker := cast.producer()) is None else self.fold(maker)
        self.editor.replace(node.outputs[0], folded or cast)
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


def _end_backward_slices(editor: Editor, node: ir.Node) -> None:
    """Going backwards, onnxruntime reads the largest number as "to the end", where ONNX infers an empty result."""
    ends, steps = constant(operand(node, 2)), constant(operand(node, 4))
    if ends is not None and steps is not None and ends.shape == steps.shape and ends.dtype.kind == "i":
        is_endless = (steps < 0) & np.isin(ends, [2**31 - 1, 2**63 - 1])
        if is_endless.any():
            editor.set_input(node, 2, np.where(is_endless, np.iinfo(ends.dtype).min, ends).astype(ends.dtype))


def _identity(node: ir.Node) -> Hashable:
    output = node.outputs[0]
    if CONTENT[output] is not None:
        return output.dtype, dims_of(output), sizes_in(output)

    def identify(value: ir.Value | None) -> Hashable:
        tensor = value.const_value if value is not None and is_constant(value) else None
        small = tensor is not None and tensor.size <= SMALL and tensor.dtype in NUMPY_TYPES
        return (tensor.dtype, tensor.shape.numpy(), tensor.tobytes()) if tensor is not None and small else value

    attributes = sorted(ir.serde.serialize_attribute(item).SerializeToString() for item in node.attributes.values())
    return node.op_type, tuple(map(identify, node.inputs)), tuple(attributes), tuple(bool(v.name) for v in node.outputs)


def _unchanged_input(node: ir.Node) -> ir.Value | None:
    """The input that the node passes on as it is, if that is all it does."""
    name = kind(node)
    if name not in _IDLE_OPERANDS:
        return source(node) if _is_no_op(node) else None
    for x, other in both_orders(node)[: 2 if name in {"Add", "Mul"} else 1]:
        if scalar(other, rank_of(x) or 0) == _IDLE_OPERANDS[name] and x.type is not None:
            return x
    return None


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
