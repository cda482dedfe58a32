"""Which heavy node became which, across a rewrite. Nodes are renamed and merged, but most tensors keep their names."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator

import onnx_ir as ir

from octavo.graph.heavy_nodes import is_heavy


def _breadth_first(start: Iterable[ir.Value], follow: Callable[[ir.Value], Iterable[ir.Value]]) -> Iterator[ir.Value]:
    pending = deque(start)
    seen = set(pending)
    while pending:
        yield (value := pending.popleft())
        for other in follow(value):
            if other not in seen:
                seen.add(other)
                pending.append(other)


def _forward(value: ir.Value) -> list[ir.Value]:
    """Sizes that are read off a tensor do not carry its contents on."""
    return [output for node in value.consumers() if node.op_type != "Shape" for output in node.outputs]


def _backward(value: ir.Value) -> list[ir.Value]:
    node = value.producer()
    return [] if node is None or node.op_type == "Shape" else [other for other in node.inputs if other is not None]


def next_named(node: ir.Node, names: Container[str | None]) -> ir.Value | None:
    """The first tensor at or after this node's outputs that has one of these names."""
    return next((value for value in _breadth_first(node.outputs, _forward) if value.name in names), None)


def last_heavy(value: ir.Value) -> ir.Node | None:
    makers = (other.producer() for other in _breadth_first([value], _backward))
    return next((node for node in makers if node is not None and is_heavy(node)), None)


def nearest_before(value: ir.Value, among: Container[ir.Value]) -> list[ir.Value]:
    """Those of `among` that feed this value with none of them in between."""
    reached = _breadth_first(_backward(value), lambda other: [] if other in among else _backward(other))
    return [other for other in reached if other in among]


def counterparts(model: ir.Model, other: ir.Model) -> dict[str, str]:
    """For each heavy node of `model`, the name of the heavy node of `other` that does the same work."""
    heavy = {node.name or "" for node in other.graph.all_nodes() if is_heavy(node)}
    values = {value.name: value for node in other.graph.all_nodes() for value in node.outputs}
    found = {}
    for node in filter(is_heavy, model.graph.all_nodes()):
        name = node.name or ""
        # onnxruntime appends to a node's name when it fuses it, and names a blocked Conv after its output.
        stem = name.split("_token_")[0].split("/MatMulScaleFusion")[0].split("/MatmulTransposeFusion")[0]
        if name in heavy or stem in heavy:
            found[name] = name if name in heavy else stem
            continue
        shared = values.get(stem.removesuffix("_nchwc")) if stem.endswith("_nchwc") else None
        if shared is None and (value := next_named(node, values)) is not None:
            shared = values[value.name]
        if shared is not None and (match := last_heavy(shared)) is not None:
            found[name] = match.name or ""
    return found
