"""A float16 model, made to compute in float32. A CPU does that anyway, and its layers can then be quantized."""

import numpy as np
import onnx_ir as ir

from octavo.files.tensor_slots import slots
from octavo.graph.queries import FLOAT

_HALF = ir.DataType.FLOAT16
_NAMING_A_TYPE = ("dtype", "output_datatype", "to")


def _cast(x: ir.Value, name: str, to: ir.DataType) -> ir.Node:
    return ir.node("Cast", [x], {"to": to}, outputs=[ir.Value(name=name, type=ir.TensorType(to), shape=x.shape)])


def widen(model: ir.Model) -> None:
    """In place. Inputs and outputs keep their types. The names that this adds may still clash."""
    graph, nodes = model.graph, list(model.graph.all_nodes())
    ends = [value for value in (*graph.inputs, *graph.outputs) if value.dtype == _HALF]
    halves = [slot for slot in slots(model) if slot.tensor.dtype == _HALF]
    if not halves or any(not isinstance(value.type, ir.TensorType) for value in ends):
        return
    # Operators that quantize have types of their own, which would no longer fit.
    if any("Quantize" in node.op_type or node.op_type == "MatMulNBits" for node in nodes):
        return
    for slot in halves:
        slot.put(ir.Tensor(slot.tensor.numpy().astype(np.float32), name=slot.tensor.name))
    for node in nodes:
        for name in node.attributes.keys() & _NAMING_A_TYPE:
            if node.attributes[name].value == _HALF:
                node.attributes[name] = ir.AttrInt64(name, FLOAT)
    values = [value for body in model.graphs() for value in (*body.inputs, *body.initializers.values())]
    for value in (*values, *(value for node in nodes for value in node.outputs)):
        if value.dtype == _HALF and not (value.is_graph_input() and value.graph is graph):
            # A new type, since a clone of the model shares the old one.
            value.type = ir.TensorType(FLOAT) if isinstance(value.type, ir.TensorType) else None
    for value in dict.fromkeys(ends):
        name = value.name or ""
        if value.is_graph_input():
            uses, cast = tuple(value.uses()), _cast(value, f"{name}_float32", FLOAT)
            graph.insert_before(graph[0], cast)
            for reader, index in uses:
                reader.replace_input_with(index, cast.outputs[0])
            continue
        value.name = f"{name}_float32"
        graph.append(cast := _cast(value, name, _HALF))
        for index, output in enumerate(graph.outputs):
            if output is value:
                graph.outputs[index] = cast.outputs[0]
    _drop_idle_casts(model)


def _drop_idle_casts(model: ir.Model) -> None:
    """Mixed precision leaves casts around norms and softmaxes, which would now hide them from the rewriter."""
    for node in list(model.graph.all_nodes()):
        x, result = node.inputs[0] if node.inputs else None, node.outputs[0] if node.outputs else None
        is_idle = node.op_type == "Cast" and x is not None and x.dtype == FLOAT == node.attributes["to"].value
        if is_idle and x and result and node.graph and not result.is_graph_output():
            result.replace_all_uses_with(x)
            node.graph.remove(node, safe=True)
