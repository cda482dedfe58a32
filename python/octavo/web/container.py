"""The bytes of a plan: a fixed header, a JSON description, the weights, and the ONNX graphs."""

import json
import struct
import zlib
from typing import Any

import onnx_ir as ir

from octavo.errors import ModelError

MAGIC = b"OCTAVOWB"
VERSION = 2
ALIGNMENT = 64
_MOST_BYTES = 2**31 - 2**24  # The module's memory ends at 2 GB, and so does an ArrayBuffer in some browsers.

# The types that onnxruntime-web's Tensor has.
TYPE_NAMES = {ir.DataType.FLOAT: "float32", ir.DataType.DOUBLE: "float64"} | {
    ir.DataType[name.upper()]: name
    for name in ("bool", "float16", "string", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
}


class Section:
    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, data: bytes) -> dict[str, int]:
        """Returns where it lies in the section."""
        offset = len(self.data)
        self.data += data + bytes(-len(data) % ALIGNMENT)
        return {"offset": offset, "bytes": len(data)}


def assemble(description: dict[str, Any], weights: Section, graphs: Section) -> bytes:
    text = json.dumps(description, separators=(",", ":")).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    sections = (text, weights.data, graphs.data)
    if (size := sum(map(len, sections))) > _MOST_BYTES:
        raise ModelError(f"its plan would take {size / 2**30:.1f} GB, and WebAssembly holds less than 2")
    checked = b"".join([struct.pack("<3I36x", *map(len, sections)), *sections])
    return MAGIC + struct.pack("<2I", VERSION, zlib.adler32(checked)) + checked
