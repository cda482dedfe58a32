"""Weights that lie in files beside the model."""

import os
from pathlib import Path

import onnx_ir as ir

from octavo.errors import ModelError, OutsideFolderError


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
