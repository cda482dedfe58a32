"""Checks on the arguments of `octavo.kernels`. Every error names the argument."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from octavo.format.epilogue import Step
from octavo.format.packing import Array, Int8Matrix

CODES = (np.uint8, np.int8)


class Tensor(Protocol):
    """An array of NumPy, PyTorch or another library that has DLPack."""

    def __dlpack__(self, /, *, stream: None = None) -> Any: ...


Floats = NDArray[np.float32]
Codes = NDArray[np.uint8] | NDArray[np.int8]
Quantized = tuple[Tensor, ArrayLike, ArrayLike | None]  # Codes, scale and zero point.
Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hard_swish"]


def as_numpy(name: str, value: Any) -> Any:
    """A NumPy view of any library's array. Any other value is returned as it is."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        return value
    try:  # PyTorch exports no parameter until it is detached.
        return np.from_dlpack(value.detach() if getattr(value, "requires_grad", False) else value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a dense array on the CPU, of a dtype that NumPy has: {error}") from error


def _typed(name: str, value: object, dtypes: tuple[DTypeLike, ...]) -> Array:
    array = as_numpy(name, value)
    if not isinstance(array, np.ndarray) or array.dtype not in dtypes:
        wanted = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise TypeError(f"{name} must be an array of {wanted}, not {getattr(array, 'dtype', type(array).__name__)}")
    return array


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
    """Takes a float32 array, a Python number or a list of numbers."""
    if not isinstance(value, float | int | list):
        return floats(name, value)
    try:
        return np.array(value, np.float32)
    except (OverflowError, TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a number or a list of numbers: {error}") from error


def finite(name: str, array: Array) -> Array:
    if array.size == 0 or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold at least one value, and only finite ones")
    return array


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


def quantized_parts(name: str, parts: tuple[Any, ...]) -> tuple[Array, Array, Array]:
    if len(parts) != 3:
        raise TypeError(
            f"{name} must be an array, or a tuple of codes, scale and zero point, not of {len(parts)} items"
        )
    codes, scale = checked(name, parts[0], *CODES), scales(f"{name}_scale", parts[1])
    by_row = scale.shape == (*codes.shape[:-1], 1)
    return codes, scale, codes_like(f"{name}_zero_point", parts[2], codes.dtype, scale.shape if by_row else ())


def int8_matrix(codes: Array, scale: ArrayLike, zero_point: ArrayLike | None) -> Int8Matrix:
    depth, columns = codes.shape
    zero = per_column("zero_point", codes_like("zero_point", zero_point, codes.dtype), columns)
    weights = Int8Matrix.of(codes, per_column("scale", scales("scale", scale), columns), zero)
    if weights.can_overflow():
        raise ValueError(f"weight sums {depth} products for each result, which could overflow 32 bits")
    return weights


def destination(out: Tensor | None) -> Array | None:
    if out is None:
        return None
    if not isinstance(array := as_numpy("out", out), np.ndarray) or isinstance(out, np.generic):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if not array.flags.writeable or getattr(out, "requires_grad", False):
        raise ValueError("out must be writable, and must not require a gradient")
    return array


def deliver(result: Array, out: Array | None) -> Array:
    """Copies the result into `out`, unless it was computed there."""
    if out is None or result is out:
        return result
    if out.dtype != result.dtype:
        raise TypeError(f"out must be an array of {result.dtype}, not {out.dtype}")
    if out.shape != result.shape:
        raise ValueError(f"out must have shape {list(result.shape)}, not {list(out.shape)}")
    out[...] = result
    return out


def activation_steps(activation: Activation | None) -> list[Step]:
    if activation is None:
        return []
    if not isinstance(activation, str) or activation not in get_args(Activation):
        raise ValueError(f"activation must be None or one of {', '.join(get_args(Activation))}, not {activation!r}")
    return [Step(activation)]


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.integer | np.bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def number(name: str, value: object) -> float:
    array = as_numpy(name, value)
    plain = array.item() if isinstance(array, np.ndarray) and array.size == 1 else array
    if not isinstance(plain, float | int) or (isinstance(plain, int) and abs(plain) >= 2**62):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(plain)


def integer(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or abs(int(value)) >= 2**62:
        raise TypeError(f"{name} must be an integer of ordinary size, not {value!r}")
    return int(value)


def integers(name: str, values: object, default: tuple[int, ...]) -> tuple[int, ...]:
    if values is None:
        return default
    if isinstance(array := as_numpy(name, values), np.ndarray):
        array = array.tolist()
    if not isinstance(array, Sequence):
        raise TypeError(f"{name} must be a sequence of {len(default)} integers, not {values!r}")
    return tuple(integer(f"each of {name}", value) for value in array)
