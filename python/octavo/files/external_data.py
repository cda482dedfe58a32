"""Weights that lie in files beside the model."""

import os
from pathlib import Path

import onnx_ir as ir

from octavo.errors import ModelError
from octavo.files.sources import data_file


def located(tensor: ir.ExternalTensor, model_path: Path | None, label: str) -> ir.ExternalTensor:
    """The tensor with its file found and checked."""
    location = os.fspath(tensor.location)
    if model_path is None:
        raise ModelError(f"{label} keeps weights in {location!r}; give its path, so that they can be found")
    path = data_file(model_path, location)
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
