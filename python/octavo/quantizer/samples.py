"""Reads sample inputs, and checks them against the model's."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from octavo.files.feeds import Feed, fits_declaration, format_declaration, read_feed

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
            label, feed = os.fspath(sample), read_feed(Path(sample))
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


def _describe(value: ir.Value) -> str:
    return ("any type" if value.dtype is None else value.dtype.numpy().name) + format_declaration(value)


def _fault(feed: Feed, inputs: dict[str, ir.Value]) -> str:
    if unknown := [name for name in feed if name not in inputs]:
        return f"has the unknown input {unknown[0]!r}"
    for name, value in inputs.items():
        if name not in feed:
            return f"lacks the input {name!r}"
        array = feed[name]
        wrong_type = value.dtype and value.dtype != ir.DataType.STRING and array.dtype != value.dtype.numpy()
        if wrong_type or not fits_declaration(value, array.shape):
            return f"has {name}: {array.dtype}{list(array.shape)}"
        if array.dtype.kind == "f" and np.isnan(array).any():
            return f"has NaN in {name!r}"
    return ""
