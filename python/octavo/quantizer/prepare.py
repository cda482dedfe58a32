"""Brings a float model to where every layer has a name of its own and a visible weight."""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.errors import ModelError
from octavo.files import model_files
from octavo.graph.editor import Editor
from octavo.graph.queries import attribute, kind, operand
from octavo.graph.shapes.dims import rank_of
from octavo.rewrite.normalize.simplify import simplify
from octavo.rewrite.normalize.uniform import make_uniform
from octavo.text import squeezed

_SOFTMAX_ON_ONE_AXIS = 13  # Before this opset, Softmax flattens all axes from its own on.


def prepare(model: ir.Model, opset: int) -> ir.Model:
    """May change `model`. The result has at least this opset."""
    # Older exporters list every weight as an input too, which would make it look like a mere default.
    model.ir_version = max(model.ir_version, 4)
    common.RemoveInitializersFromInputsPass()(model)
    common.InlinePass()(model)
    model.graph.sort()  # onnxruntime takes nodes in any order.
    _name_nodes(model)
    current = model.opset_imports.setdefault("", opset)
    if current < _SOFTMAX_ON_ONE_AXIS <= opset:
        _mark_last_axes(model)
    if current < opset:
        model = _upgrade(model, opset)
    common.LiftConstantsToInitializersPass()(model)
    _name_nodes(model)
    return model


def _name_nodes(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        node.name = node.name or f"{node.op_type}_{node.outputs[0].name}"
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
    folders = {tensor.location: tensor.base_dir for tensor in model_files.external_tensors(model)}
    try:
        upgraded = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), opset))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        cause = squeezed(error)[-200:]
        raise ModelError(
            f"this method needs opset {opset}, and ONNX cannot convert the model to it: {cause}"
        ) from error
    for tensor in model_files.external_tensors(upgraded):
        tensor.base_dir = folders[tensor.location]
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    upgraded.ir_version = max(upgraded.ir_version, needed)
    return upgraded
