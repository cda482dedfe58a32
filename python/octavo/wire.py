"""Protobuf's wire format, for the code that must work without importing protobuf."""

from collections.abc import Iterator
from typing import BinaryIO

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_HEADER = 15  # A tag and a 64-bit number.


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def header(number: int, length: int) -> bytes:
    """What precedes a field of `length` bytes."""
    return _varint(number << 3 | _DELIMITED) + _varint(length)


def field(number: int, value: bytes | int) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    return header(number, len(value)) + value


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    for byte in data[at:]:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
        if byte < 128:
            return number, at
    raise ValueError("a number does not end")


def fields(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, start and end of each string or message within a message. Their contents are not read."""
    while start < end:
        file.seek(start)
        data = file.read(_LONGEST_HEADER)
        if len(data) > 1 and (data[0] | data[1]) < 128 and data[0] & 7 == _DELIMITED:  # The common case, quickly.
            tag, length, used = data[0], data[1], 2
        else:
            tag, used = _read_varint(data, 0)
            if tag & 7 in _FIXED_BYTES:
                start += used + _FIXED_BYTES[tag & 7]
                continue
            if tag & 7 not in (_VARINT, _DELIMITED) or tag < 8:
                raise ValueError("a field has no known type")
            length, used = _read_varint(data, used)
        start += used
        if tag & 7 == _DELIMITED:
            if start + length > end:
                raise ValueError("a field is cut short")
            yield tag >> 3, start, start + length
            start += length
