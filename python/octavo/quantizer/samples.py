"""Reads sample inputs, and checks them against the model's."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from octavo.packing import Array

Feed = dict[str, Array]
Sample = Mapping[str, ArrayLike] | str | os.PathLike[str]
Samples = Sample | Iterable[Sample]


def listed(samples: Samples) -> list[Sample]:
    if isinstance(samples, np.ndarray):
        raise TypeError("samples must be dictionaries from input names to arrays, or .npz files, not a bare array")
    found = [samples] if isinstance(samples, Mapping | str | os.PathLike) else list(samples)
    if not found:
        raise ValueError("the list of samples is empty")
    return found


def read_feeds(samples: list[Sample], model: ir.Model) -> list[Feed]:
    inputs = {value.name or "": value for value in model.graph.inputs}
    expected = ", ".join(f"{name}: {_describe(value)}" for name, value in inputs.items())
    feeds = []
    for number, sample in enumerate(samples, 1):
        if isinstance(sample, str | os.PathLike):
            label, feed = os.fspath(sample), _read_npz(Path(sample))
        elif isinstance(sample, Mapping):
            label, feed = f"sample {number}", {name: np.asarray(array) for name, array in sample.items()}
        else:
            raise TypeError(
                f"sample {number} is a {type(sample).__name__}; the model expects a dictionary of {expected}"
            )
        if fault := _fault(feed, inputs):
            raise ValueError(f"{label} {fault}; the model expects {expected}")
        feeds.append(feed)
    return feeds


def _read_npz(path: Path) -> Feed:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                return {name: np.asarray(array) for name, array in archive.items()}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{path} is not an .npz file of plain arrays; write it with numpy.savez") from error


def _sizes(value: ir.Value) -> list[int | str] | None:
    if value.shape is None:
        return None
    return [(size if size >= 0 else "?") if isinstance(size, int) else size.value or "?" for size in value.shape]


def _describe(value: ir.Value) -> str:
    dtype, sizes = "any type" if value.dtype is None else value.dtype.numpy().name, _sizes(value)
    return dtype if sizes is None else f"{dtype}[{', '.join(map(str, sizes))}]"


def _fault(feed: Feed, inputs: dict[str, ir.Value]) -> str:
    if unknown := [name for name in feed if name not in inputs]:
        return f"has the unknown input {unknown[0]!r}"
    for name, value in inputs.items():
        if name not in feed:
            return f"lacks the input {name!r}"
        array, sizes = feed[name], _sizes(value)
        wrong_type = (
            value.dtype not in {None, ir.DataType.STRING} and value.dtype and array.dtype != value.dtype.numpy()
        )
        wrong_shape = sizes is not None and (
            len(sizes) != array.ndim
            or any(isinstance(want, int) and want != got for want, got in zip(sizes, array.shape, strict=True))
        )
        if wrong_type or wrong_shape:
            return f"has {name}: {array.dtype}{list(array.shape)}"
        if array.dtype.kind == "f" and np.isnan(array).any():
            return f"has NaN in {name!r}"
    return ""
