"""A constant's values, wherever they lie."""

import mmap
import os
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array

_MOST_MAPPINGS = 32  # Each holds a descriptor, and a model may have a file for each weight.
_mappings: WeakValueDictionary[tuple[int, int, int], mmap.mmap] = WeakValueDictionary()


def read(tensor: ir.TensorProtocol) -> Array:
    """Like `numpy()`, but all tensors of a file share one mapping, and so one descriptor, while any is held."""
    if not isinstance(tensor, ir.ExternalTensor) or tensor.dtype.bitwidth < 4 or tensor.size == 0:
        return tensor.numpy()
    with Path(tensor.path).open("rb") as file:
        status = os.fstat(file.fileno())
        key = status.st_dev, status.st_ino, status.st_size
        mapping = _mappings.get(key)
        if mapping is None and len(_mappings) < _MOST_MAPPINGS:
            _mappings[key] = mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if mapping is None:
            raw = np.fromfile(file, np.uint8, tensor.nbytes, offset=tensor.offset or 0)
        else:
            raw = np.frombuffer(mapping, np.uint8, tensor.nbytes, tensor.offset or 0)
    if tensor.dtype.bitwidth < 8:
        return ir.PackedTensor(raw, tensor.dtype, shape=tensor.shape).numpy()
    return raw.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())


def forget_pages() -> None:
    """Gives back the memory of what has been read. It is read from the file again if it is needed."""
    for mapping in list(_mappings.values()) if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)
