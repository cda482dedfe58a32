"""`.pdiparams`: nameless tensors, in the sorted order of their names. Their types and shapes overrule the graph's."""

import math
import struct

import numpy as np
from google.protobuf.message import DecodeError

from octavo.errors import ModelError
from octavo.format.packing import Array
from octavo.paddle.messages import DTYPES, decode

# A version, a count of sequence levels, another version, and the length of the description that follows.
_HEADER = struct.Struct("<IQII")


def parse_parameters(data: bytes, variables: dict[str, str]) -> dict[str, Array]:
    """Views of `data` by variable, given the variable of each parameter's name."""
    arrays, offset = {}, 0
    for name in sorted(variables):
        try:
            arrays[variables[name]], offset = _tensor(data, offset)
        except (struct.error, DecodeError, KeyError, ValueError) as error:
            raise ModelError(f"is cut short, damaged, or not this model's weights: cannot read {name!r}") from error
    if offset != len(data):
        raise ModelError(f"is not this model's weights: it holds more than the {len(variables)} tensors expected")
    return arrays


def _tensor(data: bytes, offset: int) -> tuple[Array, int]:
    *zeros, length = _HEADER.unpack_from(data, offset)
    start = offset + _HEADER.size + length
    if any(zeros) or length > 1024:
        raise ValueError("not a tensor's header")
    description = decode("Tensor", data[start - length : start])
    dtype, shape = np.dtype(DTYPES[description.dtype]), list(description.shape)
    end = start + math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or end > len(data):
        raise ValueError("the shape does not fit the file")
    return np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape), end
