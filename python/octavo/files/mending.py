"""What onnxruntime accepts in a model and onnx_ir does not: sparse constants, maps, and text that is not UTF-8."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from octavo.errors import ModelError, TooLargeError

_MOST_DENSE_BYTES = 2**30
_HIDDEN_TYPE = "octavo.type"


@cache
def _parts(descriptor: Any) -> tuple[list[str], list[str]]:
    """The names of a kind of message's fields of text, and of those that hold messages."""
    return (
        [part.name for part in descriptor.fields if part.type == part.TYPE_STRING],
        [part.name for part in descriptor.fields if part.type == part.TYPE_MESSAGE],
    )


def _decoded(text: str | bytes) -> str:
    return text.decode(errors="backslashreplace") if isinstance(text, bytes) else text


def spell_out_bad_text(message: Any) -> None:
    """Escapes text that is not UTF-8, which Protobuf reads as bytes and will not write. Equal names stay equal."""
    texts, children = _parts(message.DESCRIPTOR)
    for name in texts:
        value = getattr(message, name)
        if isinstance(value, bytes):
            setattr(message, name, _decoded(value))
        elif not isinstance(value, str) and bytes in map(type, value):
            value[:] = [*map(_decoded, value)]
    for name in children:
        value = getattr(message, name)
        for child in value if hasattr(value, "add") else [value] * message.HasField(name):
            spell_out_bad_text(child)


def bodies(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        yield (body := pending.pop())
        for node in body.node:
            for item in node.attribute:
                pending += [item.g] if item.HasField("g") else item.graphs


def keep_declared_inputs(model: onnx.ModelProto) -> None:
    """An input that is also an output is declared twice. onnxruntime goes by the first, and onnx_ir by the second."""
    inputs = {value.name: value for value in model.graph.input}
    for value in *model.graph.output, *model.graph.value_info:
        if value.name in inputs:
            value.type.CopyFrom(inputs[value.name].type)


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    if sparse.values.external_data or sparse.indices.external_data:
        raise ModelError("keeps a sparse tensor in external data, which Octavo does not read")
    try:
        values, shape = numpy_helper.to_array(sparse.values), tuple(sparse.dims)
        dense = np.full(shape, "" if values.dtype == object else 0, values.dtype)
        if values.size:
            places = numpy_helper.to_array(sparse.indices)
            dense.reshape(-1)[np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places] = values
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"is not a valid ONNX model: sparse tensor {sparse.values.name!r}: {error}") from error
    return numpy_helper.from_array(dense, sparse.values.name)


def make_dense(model: onnx.ModelProto) -> None:
    """Turns sparse constants into dense ones, as onnxruntime does when it opens a model."""
    graphs = [body for body in bodies(model) if isinstance(body, onnx.GraphProto)]
    nodes = [node for body in bodies(model) for node in body.node]
    constants = [
        item for node in nodes if node.op_type == "Constant" for item in node.attribute if item.name == "sparse_value"
    ]
    sparse = [item.sparse_tensor for item in constants] + [x for graph in graphs for x in graph.sparse_initializer]
    if not sparse:
        return
    if 4 * sum(abs(math.prod(tensor.dims)) for tensor in sparse) > _MOST_DENSE_BYTES:
        raise TooLargeError(f"is too large: its sparse tensors stand for more than {_MOST_DENSE_BYTES // 4:,} values")
    if any(node.op_type == "SparseToDenseMatMul" for node in nodes) or any(
        output.type.HasField("sparse_tensor_type") for output in model.graph.output
    ):
        raise ModelError("needs its sparse constants to stay sparse, which Octavo does not support")
    for item in constants:
        item.CopyFrom(onnx.helper.make_attribute("value", _dense(item.sparse_tensor)))
    for graph in graphs:
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")


def _declarations(model: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    """Those that may be of maps. Without ai.onnx.ml, a map can only pass straight from an input to an output."""
    if not any(opset.domain == "ai.onnx.ml" for opset in model.opset_import):
        yield from (*model.graph.input, *model.graph.output)
        return
    for body in bodies(model):
        yield from body.value_info
        if isinstance(body, onnx.GraphProto):
            yield from (*body.input, *body.output)


def _holds_map(declared: onnx.TypeProto) -> bool:
    kind = declared.WhichOneof("value")
    return kind == "map_type" or (
        kind in ("sequence_type", "optional_type") and _holds_map(getattr(declared, kind).elem_type)
    )


def hide_map_types(model: onnx.ModelProto) -> None:
    """Moves each type that holds a map into metadata. The rewriter leaves a value without a type alone."""
    for value in _declarations(model):
        if _holds_map(value.type):
            value.metadata_props.add(key=_HIDDEN_TYPE, value=value.type.SerializeToString().hex())
            value.ClearField("type")


def restore_map_types(model: onnx.ModelProto) -> None:
    for value in _declarations(model):
        for hidden in [entry for entry in value.metadata_props if entry.key == _HIDDEN_TYPE]:
            value.type.ParseFromString(bytes.fromhex(hidden.value))
            value.metadata_props.remove(hidden)
