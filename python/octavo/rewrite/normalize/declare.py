"""Writes down what onnxruntime infers about the original model, and could not infer through Octavo's nodes.

That is the shapes that a session reports for its outputs. It also tells us the types that ONNX cannot: those after
onnxruntime's own operators, loops and sequences. onnxruntime only reads an outline of the graph, without its weights.
"""

from typing import NamedTuple

import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

from octavo.graph.contrib import is_contrib
from octavo.graph.queries import DOMAIN, subgraphs
from octavo.library import RUNTIME_ERRORS, register

_LARGEST_READ = 1024  # Inference reads the elements of shapes, axes and sizes, which are shorter.
_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}


class _Found(NamedTuple):
    type: str
    shape: list[int | str | None]


def declare_like_onnxruntime(model: ir.Model) -> None:
    graph = model.graph
    known = {size for value in graph.inputs for size in value.shape or () if size != ir.SymbolicDim(None)}
    vague = [
        value
        for value in graph.outputs
        if value.shape is None or not all(isinstance(size, int) or size in known for size in value.shape)
    ]
    hidden = (value for node in filter(_hides_types, graph) for value in node.outputs)
    untyped = [value for value in hidden if value.name and value.type is None]
    inferred = _infer(_outline(model, untyped)) if vague or untyped else {}
    for value in *vague, *untyped:
        if (found := inferred.get(value.name or "")) is None or found.type not in _TYPES:
            continue
        value.type = value.type or ir.TensorType(_TYPES[found.type])
        if value.is_graph_output() and found.shape:  # An empty one may also be unknown.
            value.shape = ir.Shape(found.shape)


def _hides_types(node: ir.Node) -> bool:
    is_container = "Sequence" in node.op_type or "Optional" in node.op_type
    return bool(node.domain) or is_container or is_contrib(node) or bool(subgraphs(node))


def _is_weight(tensor: ir.TensorProtocol) -> bool:
    return tensor.size > _LARGEST_READ or isinstance(tensor, ir.ExternalTensor)


def _outline(model: ir.Model, more_outputs: list[ir.Value]) -> onnx.ModelProto:
    """The model with an input in the place of each weight."""
    graph, outline = model.graph, onnx.ModelProto(ir_version=model.ir_version)

    def as_input(value: ir.Value, tensor: ir.TensorProtocol) -> None:
        declared = onnx.helper.make_tensor_value_info(value.name or "", int(tensor.dtype), tensor.shape.numpy())
        outline.graph.input.append(declared)

    outline.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items())
    outline.functions.extend(map(ir.serde.serialize_function, model.functions.values()))
    outline.graph.input.extend(map(ir.serde.serialize_value, graph.inputs))
    outline.graph.output.extend(map(ir.serde.serialize_value, dict.fromkeys([*graph.outputs, *more_outputs])))
    for value in graph.initializers.values():
        if (tensor := value.const_value) is None or value.is_graph_input():
            continue
        if _is_weight(tensor):
            as_input(value, tensor)
        else:
            ir.serde.serialize_tensor_into(outline.graph.initializer.add(), tensor)
            outline.graph.initializer[-1].name = value.name or ""
    for node in graph:
        held = node.attributes.get_tensor("value") if node.op_type == "Constant" and not node.domain else None
        if held is not None and _is_weight(held):
            as_input(node.outputs[0], held)
            continue
        ir.serde.serialize_node_into(outline.graph.node.add(), node)
        typed = (value for value in node.outputs if value.name and value.type and not value.is_graph_output())
        outline.graph.value_info.extend(map(ir.serde.serialize_value, typed))
    return outline


def _infer(outline: onnx.ModelProto) -> dict[str, _Found]:
    options = ort.SessionOptions()
    if any(entry.domain == DOMAIN for entry in outline.opset_import):
        options = register(options)  # That takes milliseconds.
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        # Unlike a whole session, this stops after inference: it neither optimizes the graph nor makes its kernels.
        loaded = bindings.InferenceSession(options, outline.SerializeToString(), False, False)
    except RUNTIME_ERRORS:
        return {}  # The model may need operators that only the user's session options have.
    return {found.name: _Found(found.type, found.shape) for found in loaded.outputs_meta}
