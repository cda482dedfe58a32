"""A model's inputs: the sizes that it declares for them, and files that hold them."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array

Feed = dict[str, Array]


def declared_sizes(value: ir.Value) -> list[int | str] | None:
    """A free size is its name, which may be empty. None if even the rank is not declared."""
    if value.shape is None:
        return None
    return [(size if size >= 0 else "") if isinstance(size, int) else size.value or "" for size in value.shape]


def fits_declaration(value: ir.Value, shape: tuple[int, ...]) -> bool:
    sizes = declared_sizes(value)
    return sizes is None or (
        len(sizes) == len(shape) and all(isinstance(a, str) or a == b for a, b in zip(sizes, shape, strict=True))
    )


def format_declaration(value: ir.Value) -> str:
    sizes = declared_sizes(value)
    return "" if sizes is None else f"[{', '.join(str(size) or '?' for size in sizes)}]"


def read_feed(path: Path) -> Feed:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                return {name: np.asarray(array) for name, array in archive.items()}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not an .npz file of plain arrays; write it with numpy.savez") from error
