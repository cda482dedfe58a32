"""Replaces calls of a model's local functions by their nodes, in time that grows with the result alone."""

import itertools
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from octavo.errors import TooLargeError
from octavo.files.model_files import MOST_NODES
from octavo.graph.queries import subgraphs, walk

DEEPEST_CALL = 64
# Protobuf reads about 30 levels of bodies. A call that would go deeper than this stays, for onnxruntime to inline.
_DEEPEST_BODY = 24


def inline_functions(model: ir.Model) -> None:
    if _count_inlined(model) > MOST_NODES:
        raise TooLargeError(f"it has more than {MOST_NODES:,} nodes, counting each call of a function")
    if model.functions:
        _Inliner(model).inline(model.graph, depth=0)
        # onnxruntime inlines ONNX's own functions early only if a model has some too. Later, it garbles a SequenceMap.
        if not any(node.op_type == "SequenceMap" for node in walk(model.graph)):
            _drop_uncalled(model)


def _count_inlined(model: ir.Model) -> int:
    counts: dict[ir.OperatorIdentifier, int] = {}

    def count(nodes: Iterable[ir.Node], depth: int) -> int:
        if depth > DEEPEST_CALL:
            raise TooLargeError(f"its functions call each other more than {DEEPEST_CALL} deep")
        total = 0
        for node in nodes:
            called = node.op_identifier()
            if called in model.functions and called not in counts:
                counts[called] = count(walk(model.functions[called].graph), depth + 1)
            total += max(1, counts.get(called, 1))
        return total

    return count(walk(model.graph), 0) if model.functions else sum(map(len, model.graphs()))


def _nesting(graph: ir.Graph) -> int:
    return max((1 + _nesting(body) for node in graph for body in subgraphs(node)), default=0)


class _Inliner:
    def __init__(self, model: ir.Model) -> None:
        self.model, self.serials = model, itertools.count()
        self.nesting = {key: _nesting(function.graph) for key, function in model.functions.items()}
        for function in model.functions.values():
            function.sort()

    def inline(self, graph: ir.Graph, depth: int) -> None:
        for node in graph:  # A call's nodes are put after it, so the calls among them come up too.
            function = self.model.functions.get(node.op_identifier())
            if function is not None and self.can_inline(node, function, depth):
                self.replace(node, function)
            else:
                for body in subgraphs(node):
                    self.inline(body, depth + 1)

    def can_inline(self, call: ir.Node, function: ir.Function, depth: int) -> bool:
        imports = self.model.opset_imports
        return (
            depth + self.nesting[call.op_identifier()] <= _DEEPEST_BODY
            and not subgraphs(call)
            and len(call.inputs) <= len(function.inputs)
            and len(call.outputs) <= len(function.outputs)
            and all(imports.get(domain, version) == version for domain, version in function.opset_imports.items())
            and not (call.domain == "" and onnx.defs.has(call.op_type))  # onnxruntime prefers its own kernel.
        )

    def replace(self, call: ir.Node, function: ir.Function) -> None:
        self.model.opset_imports.update(function.opset_imports)
        copy, prefix = function.graph.clone(), f"{call.name or call.op_type}_{next(self.serials)}"[-80:]
        defaults = {name: item for name, item in function.attributes.items() if item.value is not None}
        arguments = {**defaults, **call.attributes}
        for node in walk(copy):
            for name, item in list(node.attributes.items()):
                if item.is_ref():
                    del node.attributes[name]
                    if (given := arguments.get(item.ref_attr_name or "")) is not None:
                        node.attributes[name] = ir.Attr(name, given.type, given.value)
            node.name = f"{prefix}/{node.name or node.op_type}"
            for value in node.outputs:
                value.name = value.name and f"{prefix}/{value.name}"

        # The call's outputs keep their names, so each needs a value of its own.
        old, new = [], list[ir.Value]()
        for output, result in zip(call.outputs, copy.outputs, strict=False):
            if output.name and (result.producer() is None or result in new):
                copy.append(identity := ir.node("Identity", [result], name=f"{prefix}/{len(new)}"))
                result = identity.outputs[0]
            if output.name:
                old.append(output)
                new.append(result)
        for parameter, argument in itertools.zip_longest(copy.inputs, call.inputs):
            for user, index in parameter.uses():
                user.replace_input_with(index, argument)
        nodes = list(copy)
        copy.outputs.clear()
        copy.remove(nodes)
        assert call.graph is not None
        ir.convenience.replace_nodes_and_values(call.graph, call, [call], nodes, old, new)


def _drop_uncalled(model: ir.Model) -> None:
    called: set[ir.OperatorIdentifier] = set()
    pending = [model.graph]
    while pending:
        for node in walk(pending.pop()):
            if (key := node.op_identifier()) in model.functions and key not in called:
                called.add(key)
                pending.append(model.functions[key].graph)
    for key in model.functions.keys() - called:
        del model.functions[key]
