"""Reading models."""

import logging
import os
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common

from octavo.errors import ModelError, TooLargeError
from octavo.files import external_data, mending
from octavo.files.sources import label, needs_translation, plain_source
from octavo.files.tensor_slots import slots, tensors
from octavo.paddle import read_paddle
from octavo.text import squeezed

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto

MOST_NODES = 2_000_000
_TYPES = set(ir.DataType) - {ir.DataType.UNDEFINED}

# onnx_ir warns of things that onnxruntime accepts. With no handler at all, Python would print that to standard error.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


def load(source: ModelSource, strict: bool = False, name: str | None = None) -> ir.Model:
    """Never changes `source`. External data is left in its files until it is needed. Errors call the model `name`.

    A PaddlePaddle model is translated to ONNX. `strict` matters only for that translation.
    """
    name, source = name or label(source), plain_source(source)
    if isinstance(source, bytes):
        path, model = None, _parse(source, name)
    elif needs_translation(source):
        return ir.from_proto(read_paddle(source, strict))
    else:
        path, model = Path(source), _parse(Path(source).read_bytes(), name)
    for slot in slots(model):
        slot.put(_checked(slot.tensor, path, name))
    return model


def as_given(source: ModelSource, strict: bool = False) -> str | bytes:
    """The model before any rewriting, in a form that onnxruntime opens."""
    source = plain_source(source)
    if isinstance(source, str) and needs_translation(source):
        return read_paddle(source, strict).SerializeToString()
    return source


def _checked(tensor: ir.TensorProtocol, path: Path | None, name: str) -> ir.TensorProtocol:
    if isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.raw.data_type not in _TYPES:
        raise ModelError(f"{name} is not a valid ONNX model: tensor {tensor.name!r} has no known type")
    if isinstance(tensor, ir.ExternalTensor):
        return external_data.located(tensor, path, name)
    if isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.dtype != ir.DataType.STRING:
        proto = tensor.raw
        listed = len(proto.float_data) + len(proto.int32_data) + len(proto.int64_data)
        listed += len(proto.double_data) + len(proto.uint64_data)
        held = len(proto.raw_data)
        if min(proto.dims, default=0) < 0 or (
            held != tensor.nbytes if held else listed < tensor.size * min(1, tensor.dtype.itemsize)
        ):
            raise ModelError(
                f"{name} is not a valid ONNX model: "
                f"tensor {tensor.name!r} has shape {list(proto.dims)}, but holds {held} bytes"
            )
    return tensor


def _parse(data: bytes, name: str) -> ir.Model:
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{name} is a Git LFS pointer, not a model; fetch the model with 'git lfs pull'")
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise ModelError(f"{name} is not an ONNX model, is cut short, or is nested too deeply") from error
    if not proto.HasField("graph") or not proto.opset_import:
        raise ModelError(f"{name} is not an ONNX model, or is cut short: it has no graph or no opset")
    if len(proto.graph.node) > MOST_NODES:
        raise TooLargeError(f"{name} is too large: it has more than {MOST_NODES:,} nodes")
    mending.spell_out_bad_text(proto)
    try:
        _check_attributes(proto)
        mending.make_dense(proto)
        mending.keep_declared_inputs(proto)
        mending.hide_map_types(proto)
        return ir.from_proto(proto)
    except ModelError as error:
        raise type(error)(f"{name} {error}") from error
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"{name} is not a valid ONNX model: {squeezed(cause)[:200]}") from error


def _check_attributes(model: onnx.ModelProto) -> None:
    for node in (node for body in mending.bodies(model) for node in body.node):
        for item in node.attribute:
            if not item.type and not item.ref_attr_name:
                raise ModelError(f"is not a valid ONNX model: attribute {item.name!r} of {node.name!r} has no type")


def sorted_copy(model: ir.Model) -> ir.Model:
    """Sorts the nodes of `model` too, since onnx_ir copies only a sorted graph. Errors do not name the model."""
    try:
        common.TopologicalSortPass()(model)
    except ValueError as error:  # The nodes form a cycle.
        raise ModelError(squeezed(error)[:200]) from error
    for graph in model.graphs():
        for value in *graph.outputs, *(value for node in graph for value in node.inputs):
            if value is not None and not (value.producer() or value.is_graph_input() or value.is_initializer()):
                raise ModelError(f"it reads {value.name!r}, which nothing defines")
    return model.clone()


def external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor in tensors(model) if isinstance(tensor, ir.ExternalTensor)]
