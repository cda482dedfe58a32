"""Weights that lie in files beside the model."""

import mmap
import os
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import onnx_ir as ir

from octavo.errors import ModelError, OutsideFolderError
from octavo.packing import Array

_mappings: WeakValueDictionary[tuple[int, int, int], mmap.mmap] = WeakValueDictionary()


def located(tensor: ir.ExternalTensor, model_path: Path | None, label: str) -> ir.ExternalTensor:
    """The tensor with its file found and checked. In a hub's cache both files are links into one other folder."""
    location = os.fspath(tensor.location)
    if model_path is None:
        raise ModelError(f"{label} keeps weights in {location!r}; give its path, so that they can be found")
    path = (model_path.parent / location).resolve()
    folders = model_path.parent.resolve(), model_path.resolve().parent
    if Path(location).is_absolute() or not any(map(path.is_relative_to, folders)):
        raise OutsideFolderError(f"{label} names external data outside its folder: {location!r}")
    if not path.is_file():
        raise ModelError(f"{label} needs the external data file {location!r}, which is missing")
    status = path.stat()
    if (
        not 0 <= (tensor.offset or 0) <= status.st_size - tensor.nbytes
        or (tensor.length or tensor.nbytes) != tensor.nbytes
    ):
        raise ModelError(f"{label} needs the external data file {location!r}, which is cut short")
    if status.st_nlink > 1:
        raise ModelError(
            f"{label} needs the external data file {location!r}, which ONNX refuses as a hard link; copy it"
        )
    return ir.ExternalTensor(
        path.name,
        tensor.offset,
        tensor.length,
        tensor.dtype,
        shape=tensor.shape,
        name=tensor.name,
        base_dir=path.parent,
    )


def read(tensor: ir.TensorProtocol) -> Array:
    """Like `numpy()`, but all tensors of a file share one mapping, and so one descriptor, while any is held."""
    if not isinstance(tensor, ir.ExternalTensor) or tensor.dtype.bitwidth < 4 or tensor.size == 0:
        return tensor.numpy()
    with Path(tensor.path).open("rb") as file:
        status = os.fstat(file.fileno())
        key = status.st_dev, status.st_ino, status.st_size
        mapping = _mappings.get(key) or _mappings.setdefault(key, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    raw = np.frombuffer(mapping, np.uint8, tensor.nbytes, tensor.offset or 0)
    if tensor.dtype.bitwidth < 8:
        return ir.PackedTensor(raw, tensor.dtype, shape=tensor.shape).numpy()
    return raw.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())


def forget_pages() -> None:
    """Gives back the memory of what has been read. It is read from the file again if it is needed."""
    for mapping in list(_mappings.values()) if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)
