"""Reads sample inputs, and brings them to the model's names and types."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from octavo.files.feeds import Feed, fits_declaration, format_declaration, read_feed
from octavo.format.packing import Array

Sample = Mapping[str, ArrayLike] | str | os.PathLike[str]
Samples = Sample | Iterable[Sample]
Labelled = tuple[str, Feed]  # A feed, and what an error calls it.


def listed(samples: Samples) -> list[Sample]:
    """A folder stands for the .npz files in it."""
    if isinstance(samples, np.ndarray):
        raise TypeError("samples must be dictionaries from input names to arrays, or .npz files, not a bare array")
    found: list[Sample] = []
    for sample in [samples] if isinstance(samples, Mapping | str | os.PathLike) else samples:
        if not isinstance(sample, str | os.PathLike) or not Path(sample).is_dir():
            found.append(sample)
        elif files := sorted(Path(sample).glob("[!.]*.npz")):
            found += files
        else:
            raise ValueError(f"{os.fspath(sample)} holds no .npz file; name the folder of one model's samples")
    if not found:
        raise ValueError("the list of samples is empty")
    return found


def read_feeds(samples: list[Sample], model: ir.Model) -> list[Labelled]:
    """Arrays that the model does not take are dropped, such as a tokenizer's spare ones."""
    inputs = {value.name or "": value for value in model.graph.inputs}
    expected = ", ".join(f"{name}: {_describe(value)}" for name, value in inputs.items())
    feeds = []
    for number, sample in enumerate(samples, 1):
        if isinstance(sample, str | os.PathLike):
            label, given = os.fspath(sample), read_feed(Path(sample))
        elif isinstance(sample, Mapping):
            label, given = f"sample {number}", {name: np.asarray(sample[name]) for name in sample.keys() & inputs}
        else:
            raise TypeError(
                f"sample {number} is a {type(sample).__name__}; the model expects a dictionary of {expected}"
            )
        try:
            feed = {name: _fitted(given, name, value) for name, value in inputs.items()}
            _check_not_empty(feed)
        except ValueError as fault:
            raise ValueError(f"{label} {fault}; the model expects {expected}") from None
        feeds.append((label, feed))
    return feeds


def _describe(value: ir.Value) -> str:
    return ("any type" if value.dtype is None else value.dtype.numpy().name) + format_declaration(value)


def _fitted(feed: Feed, name: str, value: ir.Value) -> Array:
    if name not in feed:
        raise ValueError(f"lacks the input {name!r}")
    array = feed[name]
    if value.dtype == ir.DataType.STRING or value.dtype is None:
        return array
    if array.dtype.kind not in "biuf" or not fits_declaration(value, array.shape):
        raise ValueError(f"has {name}: {array.dtype}{list(array.shape)}")
    with np.errstate(all="ignore"):
        converted = array.astype(value.dtype.numpy(), order="C", copy=False)
    if not value.dtype.is_floating_point():
        if not np.array_equal(converted, array):
            raise ValueError(f"has values in {name!r} that {converted.dtype} cannot hold")
    elif np.isnan(converted).any():
        raise ValueError(f"has NaN in {name!r}")
    elif (np.isposinf if "mask" in name.lower() else np.isinf)(converted).any():  # A mask hides by minus infinity.
        raise ValueError(f"has an infinite value in {name!r}")
    return converted


def _check_not_empty(feed: Feed) -> None:
    """A decoder's cache is empty at the first token, beside inputs that are not."""
    for name, array in feed.items():
        is_cache = array.ndim > 2 and len(array) > 0 and any(other.size for other in feed.values())
        if not array.size and not is_cache:
            raise ValueError(f"is empty: {name} has the shape {list(array.shape)}")
