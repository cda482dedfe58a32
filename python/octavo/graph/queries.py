"""Questions about a graph. Nothing here changes it."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.operators import SCHEMAS
from octavo.format.packing import Array
from octavo.graph import tensors
from octavo.graph.annotations import IS_FOLDABLE, IS_OPAQUE, Annotation

DOMAIN = "ai.octavo"
MICROSOFT = "com.microsoft"
FLOAT = ir.DataType.FLOAT
FLOAT16 = ir.DataType.FLOAT16
UINT8 = ir.DataType.UINT8
INT8 = ir.DataType.INT8

# Constants up to this many elements are cheap to keep, hash and hand to shape inference.
SMALL = 64

_ARRAY = Annotation[ir.Value, Array | None]("array", None, holds_weights=True)
_ALSO_IN_ONNX = {"QuantizeLinear", "DequantizeLinear", "Gelu"}


def kind(node: ir.Node | None) -> str:
    """The op type, prefixed with any domain but ONNX's. Contrib operators that mean the same count as ONNX's."""
    if node is None:
        return ""
    if IS_OPAQUE[node]:
        return "?"
    domain, op_type = node.domain, node.op_type
    return op_type if not domain or (domain == MICROSOFT and op_type in _ALSO_IN_ONNX) else f"{domain}.{op_type}"


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input."""
    return node.inputs[index] if index < len(node.inputs) else None


def source(node: ir.Node, index: int = 0) -> ir.Value:
    """A required input. Nodes that lack one are marked as opaque, and match nothing."""
    value = node.inputs[index]
    assert value is not None
    return value


def named_input(node: ir.Node, name: str) -> ir.Value | None:
    """An input of one of Octavo's nodes."""
    return operand(node, SCHEMAS[node.op_type].position(name))


def named_inputs(node: ir.Node) -> dict[str, ir.Value]:
    """The inputs that one of Octavo's nodes is given."""
    names = SCHEMAS[node.op_type].inputs
    return {name: value for name, value in zip(names, node.inputs, strict=False) if value is not None}


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: item.value for name, item in node.attributes.items()}


def opset(node: ir.Node) -> int:
    return node.version or 0


def is_constant(value: ir.Value | None) -> bool:
    """An initializer that is also an input is only a default, which a feed may replace."""
    return value is not None and value.const_value is not None and not value.is_graph_input()


def follows_from_constants(value: ir.Value | None) -> bool:
    """Whether it is a constant by the time that onnxruntime has opened the model."""
    maker = None if value is None else value.producer()
    return is_constant(value) if maker is None else IS_FOLDABLE[maker]


def constant(value: ir.Value | None, keep: bool = False) -> Array | None:
    """Reading may copy. With `keep`, later calls share that copy, as the layers that share a weight should."""
    if value is None or value.const_value is None or value.is_graph_input():
        return None
    array = _ARRAY[value]
    if array is None:
        array = tensors.read(value.const_value)
        if array.size <= SMALL:
            _ARRAY[value] = array = array.copy()  # A view would keep a file mapped.
        elif keep:
            _ARRAY[value] = array
    return array


def scalar(value: ir.Value | None, most_axes: int = 1) -> float | None:
    """A constant with one element, and too few axes to change the rank of what it is broadcast with."""
    if value is None or value.const_value is None or value.const_value.size != 1:
        return None
    array = constant(value)
    if array is None or array.ndim > most_axes or array.dtype.kind not in "biuf":
        return None
    return float(array.item())


def integers(node: ir.Node, name: str, index: int) -> list[int] | None:
    """A list that older opsets give as an attribute and newer ones as a constant input."""
    if name in node.attributes:
        return list(attribute(node, name))
    array = constant(operand(node, index))
    return None if array is None else [int(x) for x in array.reshape(-1)]


def producer(value: ir.Value | None, *kinds: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if kind(node) in kinds else None


def sole_consumer(value: ir.Value, *kinds: str) -> ir.Node | None:
    """The one node that reads a value, once, in the graph that makes it."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    node = next(iter(uses)).node
    return node if node.graph is value.graph and (not kinds or kind(node) in kinds) else None


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def other_operand(node: ir.Node, value: ir.Value) -> ir.Value:
    return source(node, 1 if node.inputs[0] is value else 0)


def both_orders(node: ir.Node) -> tuple[tuple[ir.Value, ir.Value], ...]:
    a, b = source(node, 0), source(node, 1)
    return (a, b), (b, a)


def is_private(nodes: Collection[ir.Node], result: ir.Value) -> bool:
    """Whether `result` is all that the rest of the model sees of these nodes, so that one node can replace them."""
    inside = set(nodes)
    hidden = (value for node in inside for value in node.outputs if value is not result)
    return all(node.graph is result.graph for node in inside) and all(
        not value.is_graph_output() and all(use.node in inside for use in value.uses()) for value in hidden
    )


def ancestors(result: ir.Value, within: Collection[ir.Value]) -> set[ir.Node]:
    """The nodes that compute `result`, as far back as their outputs are `within`."""
    found: set[ir.Node] = set()
    pending = [result]
    while pending:
        value = pending.pop()
        if value in within and (node := value.producer()) is not None and node not in found:
            found.add(node)
            pending.extend(present(node.inputs))
    return found


def present(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    return [value for value in values if value is not None]


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for item in node.attributes.values():
        if item.type == ir.AttributeType.GRAPH:
            found.append(item.as_graph())
        elif item.type == ir.AttributeType.GRAPHS:
            found.extend(item.as_graphs())
    return found


def walk(graph: ir.Graph) -> Iterator[ir.Node]:
    """Every node, each before those of its bodies. The graph may change on the way."""
    for node in graph:
        yield node
        if node.attributes and node.graph is not None:
            for body in subgraphs(node):
                yield from walk(body)


def is_close(a: float | None, b: float) -> bool:
    """Equal but for how an exporter rounded a mathematical constant: to float32, or to six digits."""
    return a is not None and bool(np.isclose(a, b, rtol=1e-6, atol=0))
