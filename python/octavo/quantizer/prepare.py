"""Brings a float model to where every layer has a name of its own and a visible weight."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.errors import ModelError
from octavo.files import mending, model_files, serializing
from octavo.files.float16 import widen
from octavo.files.tensor_slots import slots
from octavo.graph.editor import Editor
from octavo.graph.node_names import name_nodes_apart
from octavo.graph.queries import attribute, constant, kind, operand, producer, sole_consumer
from octavo.graph.shapes.dims import rank_of
from octavo.optimizer import named_refusal
from octavo.rewrite.normalize.simplify import simplify
from octavo.rewrite.normalize.uniform import make_uniform
from octavo.text import squeezed

_SOFTMAX_ON_ONE_AXIS = 13  # Before this opset, Softmax flattens all axes from its own on.


def prepare(model: ir.Model, opset: int, name: str = "the model") -> ir.Model:
    """A copy with at least this opset. The only change to `model` itself is that its nodes are sorted."""
    try:
        model = model_files.sorted_copy(model)
        _name_nodes(model)
        make_uniform(model)
    except ModelError as error:
        raise named_refusal(error, name) from error
    # Older exporters list every weight as an input too, which would make it look like a mere default.
    common.RemoveInitializersFromInputsPass()(model)
    _name_nodes(model)
    current = model.opset_imports.setdefault("", opset)
    if current < _SOFTMAX_ON_ONE_AXIS <= opset:
        _mark_last_axes(model)
    if current < opset:
        model = _upgrade(model, opset)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    widen(model)
    _name_nodes(model)
    for node in list(model.graph.all_nodes()):
        _fold_batch_norm(node)
    common.RemoveUnusedNodesPass()(model)
    return model


def _fold_batch_norm(norm: ir.Node) -> None:
    """Into the convolution before it, whose channels then have the levels at which the model uses them."""
    conv = producer(operand(norm, 0), "Conv") if kind(norm) == "BatchNormalization" else None
    if conv is None or not sole_consumer(conv.outputs[0]) or len(norm.outputs) > 1 or (graph := conv.graph) is None:
        return
    weight = constant(operand(conv, 1))
    if weight is None or weight.dtype != np.float32 or weight.ndim < 3:
        return
    given = np.zeros(len(weight)) if operand(conv, 2) is None else constant(operand(conv, 2))
    arrays = [x for x in (given, *map(constant, norm.inputs[1:])) if x is not None and x.shape == (len(weight),)]
    if len(arrays) != 5:
        return
    bias, gain, shift, mean, variance = arrays
    with np.errstate(all="ignore"):
        factor = gain / np.sqrt(variance.astype(np.float64) + attribute(norm, "epsilon", 1e-5))
        folded = weight * factor.reshape(-1, *[1] * (weight.ndim - 1)), (bias - mean) * factor + shift
    conv.resize_inputs(3)
    for index, array in enumerate(folded, 1):
        name = f"{norm.outputs[0].name}/folded_{index}"
        value = ir.val(name, const_value=ir.Tensor(array.astype(np.float32), name=name))
        graph.register_initializer(value)
        conv.replace_input_with(index, value)
    old, new = norm.outputs[0], conv.outputs[0]
    new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.remove(norm, safe=True)


def _name_nodes(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        node.name = node.name or f"{node.op_type}_{node.outputs[0].name}"
    name_nodes_apart(model)
    common.NameFixPass()(model)


def _mark_last_axes(model: ir.Model) -> None:
    """Where ONNX's converter cannot tell that a Softmax is on the last axis, it adds reshapes that hide attention."""
    softmaxes = {node.name: node for node in model.graph if kind(node) == "Softmax"}
    if not softmaxes:
        return
    inferred = model.clone()
    make_uniform(inferred)
    simplify(Editor(inferred, strict=True))
    for node in inferred.graph:
        if node.name in softmaxes and rank_of(operand(node, 0)) == attribute(softmaxes[node.name], "axis", 1) + 1:
            softmaxes[node.name].attributes["axis"] = ir.AttrInt64("axis", -1)


def _upgrade(model: ir.Model, opset: int) -> ir.Model:
    """ONNX's converter loses the folders of external data, so each such tensor goes through it as a number."""
    external = [slot for slot in slots(model) if isinstance(slot.tensor, ir.ExternalTensor)]
    for number, slot in enumerate(external):
        slot.put(serializing.external(slot.tensor, str(number), 0))
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), opset)
        mending.hide_map_types(proto)  # The converter has inferred them again.
        upgraded = ir.from_proto(proto)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        cause = squeezed(error)[-200:]
        raise ModelError(
            f"this method needs opset {opset}, and ONNX cannot convert the model to it: {cause}"
        ) from error
    upgraded.functions.update(model.functions)  # Those that could not be inlined. The converter drops them.
    for slot in slots(upgraded):
        if isinstance(slot.tensor, ir.ExternalTensor):
            slot.put(external[int(str(slot.tensor.location))].tensor)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    upgraded.ir_version = max(upgraded.ir_version, needed)
    return upgraded
