"""Checks on the arguments of `octavo.kernels`. Every error names the argument."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from octavo.format.packing import Array

CODES = (np.uint8, np.int8)


def _typed(name: str, value: object, dtypes: tuple[DTypeLike, ...]) -> Array:
    if not isinstance(value, np.ndarray | np.generic) or value.dtype not in dtypes:
        wanted = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise TypeError(f"{name} must be an array of {wanted}, not {getattr(value, 'dtype', type(value).__name__)}")
    return np.asarray(value)


def checked(name: str, value: object, *dtypes: DTypeLike) -> Array:
    """The array, copied if it is not dense. Nothing is converted: that would hide a slow or a lossy call."""
    array = _typed(name, value, dtypes)
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def floats(name: str, value: object) -> Array:
    return checked(name, value, np.float32)


def matrix(name: str, value: object, *dtypes: DTypeLike) -> Array:
    array = _typed(name, value, dtypes)
    if array.ndim != 2:
        raise ValueError(f"{name} must have shape [K, N], not {list(array.shape)}")
    return array


def scales(name: str, value: ArrayLike) -> Array:
    """float32, or Python's own numbers."""
    return floats(name, np.array(value, np.float32) if isinstance(value, float | int | list) else value)


def codes_like(name: str, value: ArrayLike | None, dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> Array:
    """Zero points of the codes' own dtype. A Python int, or None for 0, is repeated to `shape`."""
    if dtype not in CODES:
        raise TypeError(f"{name} must be uint8 or int8, not {dtype}")
    if value is not None and not isinstance(value, int):
        return checked(name, value, dtype)
    if not np.iinfo(dtype).min <= (value or 0) <= np.iinfo(dtype).max:
        raise ValueError(f"{name} is {value}, which is outside the range of {dtype}")
    return np.full(shape, value or 0, dtype)


def per_column(name: str, array: Array, columns: int) -> Array:
    if array.size != 1 and array.shape not in {(columns,), (1, columns)}:
        raise ValueError(f"{name} must be one value or have shape [{columns}], not {list(array.shape)}")
    return np.broadcast_to(array.reshape(-1), columns)


def fitting(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    if array.ndim > len(shape) or any(a not in {1, b} for a, b in zip(array.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"{name} has shape {list(array.shape)}, which does not broadcast to {list(shape)}")
    return array


def integer(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or abs(int(value)) >= 2**62:
        raise TypeError(f"{name} must be an integer of ordinary size, not {value!r}")
    return int(value)


def integers(name: str, values: object, default: tuple[int, ...]) -> tuple[int, ...]:
    if values is None:
        return default
    if np.ndim(array := np.asarray(values)) != 1:
        raise TypeError(f"{name} must be a sequence of {len(default)} integers, not {values!r}")
    return tuple(integer(f"each of {name}", value) for value in array.tolist())
