"""Changes to a model that keep it whole: names stay unique, new values have types, and dead nodes go at once."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.operators import SCHEMAS
from octavo.format.packing import Array
from octavo.graph.annotations import IS_NEW, STANDS_FOR, release_weights
from octavo.graph.queries import DOMAIN, MICROSOFT, SMALL, is_used, present, subgraphs
from octavo.graph.reasons import REASON
from octavo.graph.shapes.dims import Dim, describe, dims_of
from octavo.graph.shapes.inference import infer

Operand = ir.Value | Array | np.generic | None
Description = tuple[ir.DataType | None, Sequence[Dim] | None]

# Nodes that must be lowered are written in this opset, whatever the model's. It has blocks and 4-bit types.
_TEMPORARY_OPSET = 21
# A model that names no opset of ONNX's gets onnxruntime's newest. The nodes that we add mean the same from here on.
_UNSTATED_OPSET = 23


class Editor:
    def __init__(self, model: ir.Model, strict: bool, skips_padding: bool = False) -> None:
        self.model, self.strict, self.skips_padding = model, strict, skips_padding
        self.opset = model.opset_imports.get("", _UNSTATED_OPSET)
        self.has_gained = False  # Set by a rule that makes a model faster without a node of Octavo's.
        self._serials = itertools.count()
        self._small_constants: dict[Hashable, ir.Value] = {}
        self._taken: set[str | None] = set()
        for graph in model.graphs():
            self._taken.update(graph.initializers, (value.name for value in graph.inputs))
            for node in graph:
                self._taken.update((node.name,), (value.name for value in node.outputs))
                node.version = model.opset_imports.get(node.domain) if node.domain else self.opset

    def fresh_name(self, stem: str) -> str:
        while (name := f"octavo/{stem}_{next(self._serials)}") in self._taken:
            pass
        return name

    def has_named(self, value: ir.Value) -> bool:
        """Whether the value's name is a fresh one, rather than one of the model's."""
        return value.name not in self._taken

    def constant(self, data: Array | np.generic | ir.TensorProtocol) -> ir.Value:
        """An initializer of the main graph, where every subgraph sees it."""
        tensor = ir.Tensor(np.asarray(data)) if isinstance(data, np.ndarray | np.generic) else data
        poolable = tensor.size <= SMALL and tensor.dtype != ir.DataType.STRING
        key = (tensor.dtype, tensor.shape.numpy(), tensor.tobytes()) if poolable else None
        value = self._small_constants.get(key)
        if value is None:
            value = ir.Value(name=self.fresh_name("constant"), type=ir.TensorType(tensor.dtype), const_value=tensor)
            tensor.name = value.name
        if key is not None:
            self._small_constants[key] = value
        if not value.is_initializer():
            self.model.graph.register_initializer(value)
        return value

    def value(self, operand: Operand) -> ir.Value | None:
        return operand if operand is None or isinstance(operand, ir.Value) else self.constant(operand)

    def before(self, anchor: ir.Node) -> "Builder":
        return Builder(self, anchor)

    def set_input(self, node: ir.Node, which: int | str, operand: Operand) -> None:
        """The inputs of Octavo's nodes go by name."""
        index = SCHEMAS[node.op_type].position(which) if isinstance(which, str) else which
        if index >= len(node.inputs):
            node.resize_inputs(index + 1)
        old = node.inputs[index]
        node.replace_input_with(index, self.value(operand))
        self.prune(old)

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Gives `old`'s readers `new`. The model's outputs keep their names and declarations."""
        maker, taker = old.producer(), new.producer()
        # A body's name must stay inside it, since another body may use it too.
        is_ours = taker is not None and not new.is_graph_output() and self.has_named(new) and new.graph is old.graph
        if old.is_graph_output() and not is_ours:
            assert maker is not None
            new, is_ours = self.before(maker).op("Identity", new), True
        if old.is_graph_output():
            new.shape, new.type, new.doc_string = old.shape, old.type or new.type, old.doc_string
            new.metadata_props.update(old.metadata_props)
        if is_ours:
            new.name, old.name = old.name, new.name
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.prune(old)

    def substitute(self, old: ir.Node, new: ir.Node) -> None:
        """`new` gives the first output of `old`, and takes its name."""
        new.name = old.name or new.name
        self.replace(old.outputs[0], new.outputs[0])

    def prune(self, *values: ir.Value | None) -> None:
        """Removes what computes these values, as far as nothing else needs it."""
        pending = present(values)
        while pending:
            value = pending.pop()
            node, graph = value.producer(), value.graph
            # Small constants go at the very end: counting the readers of one that all layers share takes long.
            if graph is None or (value.const_value is not None and value.const_value.size <= SMALL) or is_used(value):
                continue
            release_weights(value)
            if node is None:
                if value.is_initializer() and not value.is_graph_input():
                    del graph.initializers[value.name or ""]
            elif node.graph is not None and not any(map(is_used, node.outputs)) and not subgraphs(node):
                pending.extend(present(node.inputs))
                node.graph.remove(node, safe=True)

    @staticmethod
    def move_before(node: ir.Node, anchor: ir.Node) -> None:
        assert node.graph is not None
        anchor.prepend(node)


class Builder:
    """Adds nodes in front of one node. With `stands_for`, they are temporary: parts of that node's expansion."""

    def __init__(self, editor: Editor, anchor: ir.Node, stands_for: ir.Node | None = None) -> None:
        self.editor, self.anchor, self.stands_for = editor, anchor, stands_for

    def node(self, op_type: str, *inputs: Operand, domain: str = "", outputs: int = 1, **attributes: Any) -> ir.Node:
        editor, is_temporary = self.editor, self.stands_for is not None
        if op_type in {"QuantizeLinear", "DequantizeLinear"} and editor.opset < 10 and not is_temporary:
            domain = MICROSOFT  # The same operators, from before ONNX had them.
        standard = _TEMPORARY_OPSET if is_temporary else editor.opset
        node = ir.Node(
            domain,
            op_type,
            [editor.value(x) for x in inputs],
            {name: make_attribute(name, value) for name, value in attributes.items() if value is not None},
            version=editor.model.opset_imports.setdefault(domain, 1) if domain else standard,
            name=editor.fresh_name(op_type),
            outputs=[ir.Value(name=editor.fresh_name("value")) for _ in range(outputs)],
        )
        IS_NEW[node], STANDS_FOR[node] = True, self.stands_for
        self.anchor.prepend(node)
        infer(node)
        return node

    def copy(self, node: ir.Node, inputs: Sequence[Operand], **changes: Any) -> ir.Node:
        """The same operator on other inputs, with some attributes changed."""
        attributes: dict[str, Any] = {**node.attributes, **changes}
        build = Builder(self.editor, self.anchor, STANDS_FOR[node])
        copied = build.node(node.op_type, *inputs, domain=node.domain, outputs=len(node.outputs), **attributes)
        REASON[copied] = REASON[node]
        return copied

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.node(op_type, *inputs, **attributes).outputs[0]

    def ours(
        self, op_type: str, inputs: Mapping[str, Operand], outputs: Sequence[Description], **attributes: Any
    ) -> ir.Node:
        """A node of Octavo's. onnxruntime cannot infer the types of its outputs, so they must be known."""
        node = self.node(op_type, *SCHEMAS[op_type].in_order(inputs), domain=DOMAIN, outputs=len(outputs), **attributes)
        for value, (dtype, dims) in zip(node.outputs, outputs, strict=True):
            assert dtype is not None
            describe(value, dtype, dims)
        return node

    def reshape(self, x: ir.Value, *sizes: int) -> ir.Value:
        return self.op("Reshape", x, np.array(sizes, np.int64))

    def unsqueeze(self, x: ir.Value, *axes: int) -> ir.Value:
        if self.editor.opset < 13:
            return self.op("Unsqueeze", x, axes=list(axes))
        return self.op("Unsqueeze", x, np.array(axes, np.int64))

    def cast(self, x: ir.Value, dtype: ir.DataType | None) -> ir.Value:
        return x if dtype is None or x.dtype == dtype else self.op("Cast", x, to=int(dtype))


def make_attribute(name: str, value: Any) -> ir.Attr:
    """With its type stated: onnx-ir would take longer to find that than to make the rest of the node."""
    if isinstance(value, ir.Attr):
        return value
    if isinstance(value, list | tuple):
        has_floats = any(isinstance(item, float) for item in value)
        return ir.AttrFloat32s(name, value) if has_floats else ir.AttrInt64s(name, value)
    if isinstance(value, str):
        return ir.AttrString(name, value)
    return (
        ir.AttrFloat32(name, float(value)) if isinstance(value, float | np.floating) else ir.AttrInt64(name, int(value))
    )


def like(value: ir.Value) -> Description:
    return value.dtype, dims_of(value)


# A rule is offered one node, and returns whether it changed the graph around it.
Rule = Callable[[Editor, ir.Node], bool]
