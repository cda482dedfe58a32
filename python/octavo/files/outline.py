"""What can be learned about an ONNX model without importing onnx, and without reading its weights."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from octavo import wire

# The stamp is in the graph's metadata, so a session's get_modelmeta() gives what it gave for the original.
RELEASE_KEY, NODES_KEY, SUMMARY_KEY = "octavo.release", "octavo.nodes", "octavo.summary"

# Field numbers, from onnx.proto. For each kind of message, the fields that lead to nodes and tensors.
_PARTS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "initializer", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "sparse": {1: "initializer", 2: "tensor"},
    "initializer": {13: "external"},
    "tensor": {13: "external"},
    "external": {},
}
_GRAPH, _OPSET, _NODE, _METADATA = 7, 8, 1, 16
_OUTPUT, _OP_TYPE, _DOMAIN, _TENSOR_NAME, _KEY, _VALUE = 2, 4, 7, 8, 1, 2
_OUR_DOMAIN = "ai.octavo"
_WORTH_SEARCHING = 4096  # Bytes. Up to this size, searching a message for a word is faster than taking it apart.


class Outline(NamedTuple):
    is_onnx: bool = False
    has_our_nodes: bool = False
    release: str | None = None  # Of Octavo, if it wrote the model and no node was added or removed since.
    summary: str | None = None  # Of its heavy nodes. Only a model that went through the rewriter has one.

    @property
    def is_optimized(self) -> bool:
        return self.has_our_nodes or self.summary is not None

    @property
    def is_ours(self) -> bool:
        return self.has_our_nodes or self.release is not None


@contextmanager
def _reading(source: str | Path | bytes) -> Iterator[tuple[BinaryIO, int]]:
    """Stops quietly where the file stops making sense. Whoever parses it next has the better message."""
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file, suppress(ValueError):
        yield file, file.seek(0, io.SEEK_END)


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _texts(file: BinaryIO, start: int, end: int, *numbers: int) -> list[str]:
    found = {n: _read(file, first, last) for n, first, last in wire.fields(file, start, end) if n in numbers}
    return [found.get(number, b"").decode(errors="backslashreplace") for number in numbers]


def _messages(file: BinaryIO, size: int, word: bytes = b"") -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of every message, in bodies and functions too. Some that lack `word` are skipped."""
    pending = [("model", 0, size)]
    while pending:
        kind, start, end = pending.pop()
        for number, first, last in wire.fields(file, start, end):
            if (part := _PARTS[kind].get(number)) and (
                not word or last - first > _WORTH_SEARCHING or word in _read(file, first, last)
            ):
                yield part, first, last
                pending.append((part, first, last))


def _stamp(file: BinaryIO, start: int, end: int) -> dict[str, str]:
    nodes, stamp = 0, {}
    for number, first, last in wire.fields(file, start, end):
        nodes += number == _NODE
        if number == _METADATA:
            key, value = _texts(file, first, last, _KEY, _VALUE)
            stamp[key] = value
    # Other tools keep the metadata when they edit a graph, so the stamp counts only if the number of nodes still fits.
    return stamp if stamp.get(NODES_KEY) == str(nodes) else {}


def read_outline(source: str | Path | bytes) -> Outline:
    with _reading(source) as (file, size):
        parts = list(wire.fields(file, 0, size))
        graphs = [(start, end) for number, start, end in parts if number == _GRAPH]
        domains = [_texts(file, start, end, _KEY)[0] for number, start, end in parts if number == _OPSET]
        if graphs and domains:
            start, end = graphs[-1]
            # Metadata ends a graph, so most models need no walk over their nodes.
            stamped = NODES_KEY.encode() in _read(file, max(start, end - _WORTH_SEARCHING), end)
            stamp = _stamp(file, start, end) if stamped else {}
            # onnxruntime lists every registered domain in a model that it saves, so the list proves nothing.
            has_our_nodes = _OUR_DOMAIN in domains and any(
                kind == "node" and _texts(file, first, last, _DOMAIN) == [_OUR_DOMAIN]
                for kind, first, last in _messages(file, size, _OUR_DOMAIN.encode())
            )
            return Outline(True, has_our_nodes, stamp.get(RELEASE_KEY), stamp.get(SUMMARY_KEY))
    return Outline()


def data_locations(source: str | Path | bytes) -> list[str]:
    """The files that hold the model's external data, as it names them."""
    found = set()
    with _reading(source) as (file, size):
        for kind, start, end in _messages(file, size, b"location"):
            if kind == "external" and (entry := _texts(file, start, end, _KEY, _VALUE))[0] == "location":
                found.add(entry[1])
    return sorted(found)


def constant_names(source: str | Path | bytes) -> list[str]:
    """The names of initializers, and of the outputs of Constant nodes, which onnxruntime makes into initializers."""
    found = set()
    with _reading(source) as (file, size):
        if _read(file, 4, 8) == b"ORTM":
            # onnxruntime's own format is a flatbuffer. These are all of its short strings, the names among them.
            strings = re.findall(rb"[^\0]\0\0\0([^\0-\x1f]{1,255})(?=\0)", _read(file, 0, size))
            return sorted({text.decode(errors="backslashreplace") for text in strings})
        for kind, start, end in _messages(file, size):
            if kind == "initializer":
                found.add(_texts(file, start, end, _TENSOR_NAME)[0])
            elif kind == "node" and (node := _texts(file, start, end, _OP_TYPE, _OUTPUT))[0] == "Constant":
                found.add(node[1])
    return sorted(found)
