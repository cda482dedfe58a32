"""The places where a model holds tensors: initializers and attributes, in bodies and functions too."""

from dataclasses import dataclass

import onnx_ir as ir


@dataclass(frozen=True)
class Slot:
    tensor: ir.TensorProtocol  # What it held when it was listed.
    holder: ir.Value | ir.Node
    name: str  # Of the initializer or the attribute.

    @property
    def is_initializer(self) -> bool:
        return isinstance(self.holder, ir.Value)

    def put(self, tensor: ir.TensorProtocol) -> None:
        if isinstance(self.holder, ir.Value):
            self.holder.const_value = tensor
        elif self.holder.attributes[self.name].value is not tensor:
            self.holder.attributes[self.name] = ir.AttrTensor(self.name, tensor)


def slots(model: ir.Model) -> list[Slot]:
    graphs = [*model.graphs(), *(graph for f in model.functions.values() for graph in (f.graph, *f.subgraphs()))]
    found = [
        Slot(value.const_value, value, name)
        for graph in graphs
        for name, value in graph.initializers.items()
        if value.const_value is not None
    ]
    return found + [
        Slot(item.value, node, name)
        for graph in graphs
        for node in graph
        for name, item in node.attributes.items()
        if item.type == ir.AttributeType.TENSOR and not item.is_ref()
    ]


def tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    return [slot.tensor for slot in slots(model)]
