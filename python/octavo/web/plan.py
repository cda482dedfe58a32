"""Writes a rewritten model as a plan."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from octavo.errors import ModelError
from octavo.files.feeds import declared_sizes
from octavo.graph.queries import DOMAIN, is_constant, present
from octavo.graph.shapes.dims import dims_of
from octavo.web.actions import Action, find_actions
from octavo.web.bodies import serialize_node
from octavo.web.container import TYPE_NAMES, Section, assemble
from octavo.web.schedule import ForeignGraph, schedule
from octavo.web.seven_bits import has_seven_bit_weights

Json = dict[str, Any]

_ATTRIBUTE_ITEMS = {
    ir.AttributeType.FLOAT: "<f4",
    ir.AttributeType.FLOATS: "<f4",
    ir.AttributeType.INT: "<i8",
    ir.AttributeType.INTS: "<i8",
}


def make_plan(model: ir.Model) -> tuple[bytes, list[list[str]]]:
    """Also returns the operators of each crossing. The model's nodes must be in order, with their bodies sealed."""
    ir.external_data.load_to_model(model)
    order = schedule(find_actions(model.graph), list(model.graph.outputs))
    crossings = [[node.op_type for node in item.nodes] for item in order if isinstance(item, ForeignGraph)]
    return _Writer(model).write(order), crossings


def _type_name(value: ir.Value) -> str:
    if not isinstance(value.type, ir.TensorType) or value.type.dtype not in TYPE_NAMES:
        raise ModelError(
            f"{value.name!r} would pass through JavaScript, which cannot hold its type ({value.type or 'not declared'})"
        )
    return TYPE_NAMES[value.type.dtype]


class _Writer:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._weights, self._graphs = Section(), Section()
        self._numbers: dict[ir.Value, int] = {}
        self._constants: list[Json] = []

    def write(self, order: list[Action | ForeignGraph]) -> bytes:
        graph = self._model.graph
        inputs = [self._port(value) for value in graph.inputs]
        actions = [self._graph(item) if isinstance(item, ForeignGraph) else self._action(item) for item in order]
        outputs = [self._port(value) for value in graph.outputs]
        description = {"inputs": inputs, "outputs": outputs, "constants": self._constants, "steps": actions}
        seven_bits = has_seven_bit_weights(item for item in order if isinstance(item, Action))
        return assemble(description | {"sevenBitWeights": seven_bits}, self._weights, self._graphs)

    def _number(self, value: ir.Value) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._numbers)
            if (tensor := value.const_value) is not None:
                if tensor.dtype == ir.DataType.STRING:
                    raise ModelError(f"{value.name!r} is a constant string, which a plan cannot hold")
                value.dtype = tensor.dtype
                described = {"value": self._numbers[value], "type": _type_name(value), "dims": tensor.shape.numpy()}
                self._constants.append(described | self._weights.add(tensor.tobytes()))
        return self._numbers[value]

    def _numbered(self, values: Iterable[ir.Value | None]) -> list[int | None]:
        return [None if value is None else self._number(value) for value in values]

    def _port(self, value: ir.Value) -> Json:
        number = self._number(value)
        return {"name": value.name, "value": number, "type": _type_name(value), "dims": declared_sizes(value)}

    def _action(self, action: Action) -> Json:
        node = action.node
        fields = {"kind": action.kind, "name": node.name or "", **action.fields}
        if action.kind == "operator":
            fields["attributes"] = [self._attribute(item) for item in fields["attributes"]]
        if action.kind != "view":
            fields["types"] = [_type_name(value) for value in node.outputs]
        return fields | {"inputs": self._numbered(action.inputs), "outputs": self._numbered(node.outputs)}

    def _attribute(self, item: ir.Attr) -> Json:
        """Its items go with the weights, since JSON holds neither infinities nor all of int64."""
        if item.type == ir.AttributeType.STRING:
            data = item.as_string().encode()
        elif item.type in _ATTRIBUTE_ITEMS:
            data = np.array(item.value, _ATTRIBUTE_ITEMS[item.type]).tobytes()
        else:
            raise ModelError(f"no operator of Octavo's has an attribute like {item.name!r}; give the original model")
        return {"name": item.name, "type": item.type.name.lower(), **self._weights.add(data)}

    def _graph(self, part: ForeignGraph) -> Json:
        read = dict.fromkeys(value for node in part.nodes for value in present(node.inputs))
        graph = onnx.helper.make_graph(
            [serialize_node(node) for node in part.nodes],
            "part",
            [self._value_info(value) for value in part.inputs],
            [onnx.ValueInfoProto(name=value.name) for value in part.outputs],
            [self._initializer(value) for value in read if is_constant(value)],
        )
        imports = self._model.opset_imports.items()
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in imports if domain != DOMAIN]
        proto = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=self._model.ir_version)
        return {
            "kind": "graph",
            "name": part.nodes[0].name or "",
            "inputNames": [value.name for value in part.inputs],
            "outputNames": [value.name for value in part.outputs],
            "inputs": self._numbered(part.inputs),
            "outputs": self._numbered(part.outputs),
            **self._graphs.add(proto.SerializeToString()),
        }

    @staticmethod
    def _value_info(value: ir.Value) -> onnx.ValueInfoProto:
        _type_name(value)
        dims = dims_of(value)
        shape = None if dims is None else [dim if isinstance(dim, int) else None for dim in dims]
        return onnx.helper.make_tensor_value_info(value.name or "", int(value.dtype or 0), shape)

    @staticmethod
    def _initializer(value: ir.Value) -> onnx.TensorProto:
        assert value.const_value is not None
        proto = ir.serde.serialize_tensor(value.const_value)
        proto.name = value.name or ""
        return proto
