"""Reading and writing models."""

import errno
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from octavo.errors import ModelError
from octavo.files import external_data
from octavo.paddle import is_paddle, read_paddle
from octavo.text import squeezed

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto

# Protobuf cannot write a message of 2 GB, and the graph needs room too.
_MOST_INLINE_BYTES = 1800 * 2**20


def label(source: ModelSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"


def load(source: ModelSource, strict: bool = False) -> ir.Model:
    """Never changes `source`. External data is left in its files until it is needed.

    A PaddlePaddle model is translated, and only that depends on `strict`.
    """
    if isinstance(source, str | os.PathLike) and is_paddle(source):
        return ir.from_proto(read_paddle(source, strict))
    if isinstance(source, str | os.PathLike):
        path, model = Path(source), _parse(Path(source).read_bytes(), label(source))
    elif isinstance(source, bytes | onnx.ModelProto):
        path, model = None, _parse(source if isinstance(source, bytes) else source.SerializeToString(), label(source))
    else:
        raise TypeError(f"a model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    for graph in _graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = _checked(value.const_value, path, label(source))
        for node in graph:
            for item in _tensor_attributes(node):
                node.attributes[item.name] = ir.AttrTensor(item.name, _checked(item.value, path, label(source)))
    return model


def _checked(tensor: ir.TensorProtocol, path: Path | None, name: str) -> ir.TensorProtocol:
    if isinstance(tensor, ir.ExternalTensor):
        return external_data.located(tensor, path, name)
    if isinstance(tensor, ir.serde.TensorProtoTensor):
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
    try:
        return ir.from_proto(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ModelError(f"{name} is not a valid ONNX model: {squeezed(cause)[:200]}") from error


def _graphs(model: ir.Model) -> list[ir.Graph]:
    return [*model.graphs(), *(graph for f in model.functions.values() for graph in (f.graph, *f.subgraphs()))]


def _tensor_attributes(node: ir.Node) -> list[ir.Attr]:
    return [item for item in node.attributes.values() if item.type == ir.AttributeType.TENSOR and not item.is_ref()]


def tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    graphs = _graphs(model)
    found = [
        value.const_value for graph in graphs for value in graph.initializers.values() if value.const_value is not None
    ]
    return found + [item.value for graph in graphs for node in graph for item in _tensor_attributes(node)]


def external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor in tensors(model) if isinstance(tensor, ir.ExternalTensor)]


def check_destination(destination: Path, model: ir.Model, *inputs: object) -> None:
    """Before any work is done: the destination can be written, and is no file of the model or among the inputs."""
    own = [Path(path) for path in inputs if isinstance(path, str | os.PathLike)]
    own += [path.with_suffix(".pdiparams") for path in own] + [Path(tensor.path) for tensor in external_tensors(model)]
    if destination.exists() and any(path.exists() and destination.samefile(path) for path in set(own)):
        raise ValueError(f"{destination} is one of the inputs; give another destination")
    if destination.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(destination))
    if not destination.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", str(destination.parent))


def write(model: ir.Model, path: Path, data_name: str | None) -> None:
    """Aligned, since onnxruntime maps external data where it lies."""
    if data_name is None:
        _write_inline(ir.to_proto(ir.external_data.load_to_model(model)), path)
        return
    ir.save(
        model,
        path,
        format="protobuf",
        external_data=data_name,
        size_threshold_bytes=1024,
        alignment=4096,
        align_threshold=0,
    )


def _write_inline(proto: onnx.ModelProto, path: Path) -> None:
    """One initializer at a time, since serializing them together takes two more copies of them all."""
    graph, initializers = proto.graph, list(proto.graph.initializer)
    graph.ClearField("initializer")
    proto.ClearField("graph")

    def pieces() -> Iterator[bytes]:
        yield graph.SerializeToString()
        for tensor in initializers:
            data = tensor.SerializeToString()
            yield from (_field_start(graph.INITIALIZER_FIELD_NUMBER, len(data)), data)

    # The length comes first, and keeping the pieces until it is known would be another copy.
    with path.open("wb") as file:
        file.write(proto.SerializeToString() + _field_start(proto.GRAPH_FIELD_NUMBER, sum(map(len, pieces()))))
        file.writelines(pieces())


def _field_start(number: int, length: int) -> bytes:
    return _varint(number << 3 | 2) + _varint(length)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def save(model: ir.Model, destination: Path, external: bool, check: Callable[[Path], None] | None = None) -> None:
    """Writes the model whole or not at all. If `external`, or if they are too large, weights go in a file beside it."""
    external = external or sum(tensor.nbytes for tensor in tensors(model)) > _MOST_INLINE_BYTES
    data = destination.with_name(destination.name + ".data")
    if external and data.exists():
        # Two files cannot be replaced at once, and some model may still need the old one.
        data = destination.with_name(f"{destination.name}.{uuid.uuid4().hex[:8]}.data")
    with tempfile.TemporaryDirectory(prefix=".octavo-", dir=destination.parent) as folder:
        staged = Path(folder, destination.name)
        write(model, staged, data.name if external else None)
        if check:
            check(staged)
        if staged.with_name(data.name).exists():
            staged.with_name(data.name).replace(data)
        staged.replace(destination)
