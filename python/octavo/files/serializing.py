"""A model as bytes: in one file, or with its weights in a second. The same model always gives the same bytes."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from octavo import wire
from octavo.errors import ModelError
from octavo.files.mending import restore_map_types
from octavo.files.tensor_slots import Slot, slots, tensors

# Protobuf cannot write a message of 2 GB, and the graph needs room too.
MOST_INLINE_BYTES = 1800 * 2**20
# Starts every data file, so that one can be told from a file of the user's.
DATA_MARK = b"Weights of an ONNX model, written by Octavo.\n"
_PAGE = 4096  # onnxruntime maps each external tensor where it lies.


def fits_one_file(model: ir.Model, growth: int = 1) -> bool:
    return growth * sum(tensor.nbytes for tensor in tensors(model)) <= MOST_INLINE_BYTES


def is_weight(slot: Slot) -> bool:
    """Whether a tensor may lie outside the graph. Lists of integers may be sizes, which shape inference must read."""
    tensor = slot.tensor
    lists_sizes = len(tensor.shape) < 2 and tensor.dtype in (ir.DataType.INT32, ir.DataType.INT64)
    return slot.is_initializer and tensor.dtype != ir.DataType.STRING and not lists_sizes and tensor.nbytes >= _PAGE


def _write_tensor(tensor: ir.TensorProtocol, file: BinaryIO) -> None:
    if isinstance(tensor, ir.ExternalTensor):
        tensor.tofile(file)  # Its tobytes() would keep a descriptor open for each tensor.
    elif file.write(tensor.tobytes()) != tensor.nbytes:
        raise ModelError(f"tensor {tensor.name!r} does not hold as many values as its shape says")


def tensor_bytes(tensor: ir.TensorProtocol) -> bytes:
    _write_tensor(tensor, buffer := io.BytesIO())
    return buffer.getvalue()


def _inline(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    proto = onnx.TensorProto(name=tensor.name, data_type=tensor.dtype, dims=tensor.shape.numpy())
    proto.raw_data = tensor_bytes(tensor)
    return ir.serde.TensorProtoTensor(proto)


def external(tensor: ir.TensorProtocol, location: str, offset: int) -> ir.ExternalTensor:
    shape = ir.Shape(tensor.shape.numpy())
    return ir.ExternalTensor(location, offset, tensor.nbytes, tensor.dtype, shape=shape, name=tensor.name or "")


def write_graph(
    model: ir.Model, file: BinaryIO, move_out: Callable[[Slot], ir.ExternalTensor | None] = lambda slot: None
) -> None:
    """Every tensor is written inline, unless `move_out` gives it another place. The model is left as it was."""
    originals, streamed = slots(model), {}
    try:
        for slot in originals:
            moved = move_out(slot)
            if moved is None and is_weight(slot) and slot.holder.graph is model.graph:
                # These go straight to the file, since a message would hold another copy of them all.
                streamed[slot.name], moved = slot.tensor, external(slot.tensor, "", 0)
            slot.put(_inline(slot.tensor) if moved is None else moved)
        proto = ir.to_proto(model)
    finally:
        for slot in originals:
            slot.put(slot.tensor)
    restore_map_types(proto)
    _write_proto(proto, streamed, file)


def _write_proto(proto: onnx.ModelProto, streamed: dict[str, ir.TensorProtocol], file: BinaryIO) -> None:
    graph, initializers = proto.graph, list(proto.graph.initializer)
    ending = onnx.GraphProto(metadata_props=graph.metadata_props)  # Where read_outline looks for the stamp.
    graph.ClearField("initializer")
    graph.ClearField("metadata_props")
    proto.ClearField("graph")
    pieces: list[bytes | ir.TensorProtocol] = [graph.SerializeToString()]
    for described in initializers:
        if (tensor := streamed.get(described.name)) is None:
            pieces.append(wire.field(graph.INITIALIZER_FIELD_NUMBER, described.SerializeToString()))
            continue
        described.ClearField("external_data")
        described.ClearField("data_location")
        start = described.SerializeToString() + wire.header(described.RAW_DATA_FIELD_NUMBER, tensor.nbytes)
        pieces += [wire.header(graph.INITIALIZER_FIELD_NUMBER, len(start) + tensor.nbytes) + start, tensor]
    pieces.append(ending.SerializeToString())
    length = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)
    file.write(proto.SerializeToString() + wire.header(proto.GRAPH_FIELD_NUMBER, length))
    for piece in pieces:
        if isinstance(piece, bytes):
            file.write(piece)
        else:
            _write_tensor(piece, file)


def to_bytes(model: ir.Model) -> bytes:
    write_graph(model, buffer := io.BytesIO())
    return buffer.getvalue()


def with_weights_apart(model: ir.Model) -> tuple[bytes, dict[str, ort.OrtValue]]:
    """The graph, and its weights as a session's options take them."""
    weights: dict[str, ort.OrtValue] = {}

    def move_out(slot: Slot) -> ir.ExternalTensor | None:
        tensor = slot.tensor
        if slot.holder.graph is not model.graph or not is_weight(slot):
            return None
        if tensor.dtype.numpy().isbuiltin != 1:  # Such as bfloat16, which an OrtValue cannot be made from.
            return None
        data = tensor_bytes(tensor) if isinstance(tensor, ir.ExternalTensor) else tensor.tobytes()
        array = np.frombuffer(data, tensor.dtype.numpy()).reshape(tensor.shape.numpy())
        weights[slot.name] = ort.OrtValue.ortvalue_from_numpy(array)
        return external(tensor, "weights in memory", 0)

    write_graph(model, buffer := io.BytesIO(), move_out)
    return buffer.getvalue(), weights


def write(model: ir.Model, path: Path, data_name: str | None) -> None:
    """With a `data_name`, the weights go in a file of that name beside `path`."""
    with path.open("wb") as file:
        if data_name is None:
            write_graph(model, file)
            return
        with path.with_name(data_name).open("wb") as data:
            data.write(DATA_MARK)

            def move_out(slot: Slot) -> ir.ExternalTensor | None:
                if not is_weight(slot):
                    return None
                data.write(bytes(-data.tell() % _PAGE))
                moved = external(slot.tensor, data_name, data.tell())
                _write_tensor(slot.tensor, data)
                return moved

            write_graph(model, file, move_out)
