"""Inputs for a model: the user's, and for the rest seeded inventions of the kind that their names and types suggest."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.files import caches
from octavo.files.feeds import Feed, declared_sizes, fits_declaration, format_declaration

Shape = tuple[int, ...]

_TOKENS, _IMAGE_SIDE, _SAMPLE_RATE = 128, 224, 16000
_SAFE_VOCABULARY = 100
_PIPER_SCALES = (0.667, 1.0, 0.8)  # Noise, length and phoneme-width noise.


def _declared(value: ir.Value) -> list[int | str]:
    return declared_sizes(value) or []


def _bind(value: ir.Value, shape: Shape, sizes: dict[str, int]) -> None:
    """Checks a shape against the declaration, and gives its sizes to the dimensions' names."""
    if not fits_declaration(value, shape):
        raise ValueError(f"input {value.name!r}: expected the shape {format_declaration(value)}, not {list(shape)}")
    for dim, size in zip(_declared(value), shape, strict=False):
        if dim and isinstance(dim, str):
            sizes.setdefault(dim, size)


def _default_size(value: ir.Value, axis: int) -> int:
    declared = _declared(value)
    label, name = str(declared[axis] or "").lower(), (value.name or "").lower()
    is_float = value.dtype is not None and value.dtype.is_floating_point()
    if "batch" in label or (axis == 0 and "seq" not in label and (len(declared) > 1 or not is_float)):
        return 1
    if axis == len(declared) - 1 and caches.is_cache(value) and (depth := caches.head_depth(value)):
        return depth
    if axis == len(declared) - 2 and caches.is_cache(value) and (room := caches.fixed_room(value)):
        return room
    if "past" in label and "+" not in label:
        return 0  # An empty cache agrees with a mask as long as the tokens.
    if len(declared) == 4 and "seq" not in label and "mask" not in name:
        return 3 if "channel" in label or (axis == 1 and declared[3] not in (1, 3)) else _IMAGE_SIDE
    if is_float and any(word in name + label for word in ("audio", "wav", "input_values", "samples")):
        return _SAMPLE_RATE
    return _TOKENS


def _vocabulary(value: ir.Value, depth: int = 3) -> int | None:
    """The rows of the table that this value indexes."""
    for node, index in value.uses():
        if node.op_type.startswith("Gather") and index == 1 and (table := node.inputs[0]) is not None:
            if (maker := table.producer()) is not None and maker.op_type == "DequantizeLinear":
                table = maker.inputs[0] or table
            if table.const_value is not None and isinstance(rows := table.const_value.shape[0], int):
                return rows
        passes_on = index == 0 and node.op_type in {"Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
        if depth and passes_on and (found := _vocabulary(node.outputs[0], depth - 1)):
            return found
    return None


def _invent(value: ir.Value, dtype: ir.DataType, shape: Shape, tokens: int, rng: np.random.Generator) -> NDArray[Any]:
    name = (value.name or "").lower()
    if dtype == ir.DataType.STRING:
        return np.full(shape, "text", object)
    if "mask" in name or name == "speed":
        return np.ones(shape)
    if dtype.is_floating_point():
        return np.array(_PIPER_SCALES) if name == "scales" and shape == (3,) else rng.standard_normal(shape)
    if dtype == ir.DataType.BOOL or name == "sid" or any(word in name for word in ("type", "segment", "speaker")):
        return np.zeros(shape)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if "len" in name and len(shape) <= 1:
        return np.full(shape, tokens)
    if name in {"sr", "sample_rate"}:
        return np.full(shape, _SAMPLE_RATE)
    if dtype.itemsize == 1:
        return np.asarray(rng.integers(int(dtype.min), int(dtype.max), shape, endpoint=True))
    return np.asarray(rng.integers(0, _vocabulary(value) or _SAFE_VOCABULARY, shape))


def _converted(name: str, array: NDArray[Any], dtype: ir.DataType | None) -> NDArray[Any]:
    if dtype is None or dtype == ir.DataType.STRING:
        return array
    if not np.can_cast(array.dtype, dtype.numpy(), "same_kind"):
        raise ValueError(f"input {name!r}: expected {dtype.numpy()}, not {array.dtype}")
    converted = array.astype(dtype.numpy(), copy=False)
    if dtype.is_integer() and not np.array_equal(converted, array):
        raise ValueError(f"input {name!r}: expected values that fit in {converted.dtype}")
    return converted


def _follow_cache(feed: Feed, invented: Mapping[str, ir.Value], inputs: Sequence[ir.Value], sized: Set[str]) -> None:
    """A decoder's invented mask, positions and choice of a branch agree with the length of its cache."""
    new = next((array for name, array in feed.items() if caches.is_token_input(name) and array.ndim > 1), None)
    if new is None or not any(map(caches.is_cache, inputs)):
        return
    past, tokens = caches.cached_tokens(feed, inputs), new.shape[1]
    for name, value in invented.items():
        array, last = feed[name], (_declared(value) or [0])[-1]
        is_free = isinstance(last, str) and not {name, last} & sized
        if caches.covers_all_tokens(name) and array.ndim == 2 and is_free:
            feed[name] = np.ones((len(array), past + tokens), array.dtype)
        elif name in {"position_ids", "cache_position"} and array.ndim:
            places = np.arange(past, past + (tokens if is_free else array.shape[-1]), dtype=array.dtype)
            feed[name] = np.tile(places, (*array.shape[:-1], 1))
        elif name == caches.USES_CACHE:
            feed[name] = np.full_like(array, past > 0)


def make_feed(
    model: ir.Model, shapes: Sequence[tuple[str, Shape]] = (), given: Mapping[str, NDArray[Any]] | None = None
) -> Feed:
    """Each of `shapes` names an input, a dimension, or with an empty name the first input."""
    known = {value.name or "": value for value in model.graph.inputs}
    required = {name: value for name, value in known.items() if not value.is_initializer()}
    dimensions = sorted({dim for value in required.values() for dim in _declared(value) if isinstance(dim, str)} - {""})
    feed: Feed = {}
    chosen: dict[str, Shape] = {}
    sizes: dict[str, int] = {}
    for name, array in (given or {}).items():
        if name not in known:
            raise ValueError(f"the model has no input {name!r}; expected one of: {', '.join(required)}")
        feed[name] = _converted(name, np.asarray(array), known[name].dtype)
        _bind(known[name], feed[name].shape, sizes)
    for label, shape in shapes:
        name = label or next(iter(required), "")
        if name in feed:
            raise ValueError(f"input {name!r}: expected either an array or a shape, not both")
        if name in required:
            _bind(required[name], shape, sizes)
            chosen[name] = shape
        elif name in dimensions and len(shape) == 1:
            sizes[name] = shape[0]
        else:
            raise ValueError(
                f"--shape {name}: expected an input ({', '.join(required)}), "
                f"or a dimension with one size ({', '.join(dimensions) or 'the model names none'})"
            )
    rng, tokens = np.random.default_rng(0), _TOKENS
    for name, value in required.items():
        if name not in feed:
            if not isinstance(value.type, ir.TensorType) or (value.shape is None and name not in chosen):
                raise ValueError(f"input {name!r} declares no tensor shape; expected --shape or --inputs to give it")
            shape = chosen.get(name) or tuple(
                dim if isinstance(dim, int) else sizes.get(dim, _default_size(value, axis))
                for axis, dim in enumerate(_declared(value))
            )
            dtype = value.type.dtype
            feed[name] = np.array(_invent(value, dtype, shape, tokens, rng), dtype.numpy(), order="C")
        if feed[name].ndim == 2 and feed[name].dtype.kind == "i":
            tokens = feed[name].shape[1]
    invented = {name: value for name, value in required.items() if name not in (given or {})}
    _follow_cache(feed, invented, list(required.values()), {*chosen, *(label for label, _ in shapes)})
    return feed
