"""Finds a stack of transformer layers, and which of its tokens the rest of the model reads."""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from octavo.format.operators import SCHEMAS
from octavo.graph.heavy_nodes import is_heavy
from octavo.graph.queries import (
    FLOAT,
    attribute,
    constant,
    follows_from_constants,
    integers,
    kind,
    named_inputs,
    operand,
    present,
    producer,
    source,
    subgraphs,
    walk,
)
from octavo.graph.shapes.dims import Symbol, dims_of, rank_of
from octavo.rewrite.drafts import PROJECTIONS, is_new
from octavo.rewrite.padding.tokenwise import PACKABLE, Tokenwise, find_tokenwise

MOST_PLACES = 8
_MOST_WEIGHTS = len(SCHEMAS["KeptTokens"].numbered("weights"))
_MOST_NODES_BETWEEN = 16  # A projection and its attention.


@dataclass
class Stack:
    """Nodes that can run on packed tokens, from the projections of one attention layer on."""

    x: ir.Value  # The first projections' input, [batch, tokens, width].
    nodes: dict[ir.Node, Tokenwise] = field(default_factory=dict)  # In order.
    axes: dict[ir.Value, int] = field(default_factory=dict)  # The token axis of each of their outputs.
    shapes: list[ir.Node] = field(default_factory=list)  # Shape nodes that read those.
    places: set[int] = field(default_factory=set)  # Positions that are read in every sequence.
    pickers: set[ir.Node] = field(default_factory=set)  # The nodes that read them.
    weights: dict[ir.Value, bool] = field(default_factory=dict)  # A token is read where one is not 0; or is, if False.
    gives_padding: bool = False  # Whether padded positions are among the graph's outputs.
    obstacle: ir.Node | None = None  # A node that may read any position.

    @property
    def layers(self) -> list[ir.Node]:
        return [node for node in self.nodes if is_new(node, "Attention")]


def _projections_before(attention: ir.Node) -> set[ir.Node]:
    frontier, found = {named_inputs(attention)[name] for name in "qkv"}, set[ir.Node]()
    for _ in range(_MOST_NODES_BETWEEN):
        makers = {node for value in frontier if (node := value.producer()) and node.graph is attention.graph}
        found |= {node for node in makers if is_new(node, *PROJECTIONS) and rank_of(node.outputs[0]) == 3}
        light = (node for node in makers if not is_heavy(node) and kind(node) != "Shape")
        frontier = {value for node in light for value in present(node.inputs) if value.dtype == FLOAT}
    return found


def reads(node: ir.Node) -> Iterable[ir.Value]:
    """Its inputs, and those of the nodes in its bodies."""
    inner = (each for body in subgraphs(node) for each in walk(body))
    return (value for each in (node, *inner) for value in present(each.inputs))


class StackFinder:
    def __init__(self, attention: ir.Node, positions: Mapping[ir.Node, int]) -> None:
        self._attention, self._positions = attention, positions
        self._starts = sorted(_projections_before(attention), key=positions.__getitem__)

    def find(self) -> Stack | None:
        if len({source(node) for node in self._starts}) != 1:
            return None
        stack, seen = Stack(source(self._starts[0])), set(self._starts)
        pending = [(self._positions[node], node) for node in self._starts]
        while pending and stack.obstacle is None:
            _, node = heapq.heappop(pending)
            if not self._take(stack, node):
                stack.obstacle = None if _is_harmless(stack, node) else node
                continue
            for value in node.outputs:
                stack.gives_padding |= value.is_graph_output() and not _is_weighted(stack, value)
                for reader in (each for each in value.consumers() if each not in seen):
                    seen.add(reader)
                    heapq.heappush(pending, (self._positions[reader], reader))
        leaving = (value for value in stack.axes if value.is_graph_output() and value.dtype not in PACKABLE)
        stack.obstacle = stack.obstacle or next((value.producer() for value in leaving), None)
        return stack if stack.obstacle or self._attention in stack.nodes else None

    def _take(self, stack: Stack, node: ir.Node) -> bool:
        found = find_tokenwise(node, stack.axes) if node.graph is self._attention.graph else None
        if found is None or any(self.follows(stack, x) for x in present(node.inputs) if x not in stack.axes):
            return False
        stack.nodes[node] = found
        stack.axes.update(dict.fromkeys(node.outputs, found.axis))
        return True

    def follows(self, stack: Stack, value: ir.Value, through_sizes: bool = False) -> bool:
        """Whether a value is computed from the stack's tokens, or else from sizes that only the packing will tell."""
        start, pending, visited = self._positions[self._starts[0]], [value], set[ir.Value]()
        while pending:
            value = pending.pop()
            node = value.producer()
            if value in stack.axes:
                return True
            if node is None or value in visited or self._positions.get(node, -1) < start:
                continue
            visited.add(value)
            if node not in stack.shapes or (through_sizes and not has_sizes_of_x(stack, source(node))):
                pending.extend(reads(node))
        return False


def has_sizes_of_x(stack: Stack, value: ir.Value) -> bool:
    dims = dims_of(value) or ()
    return (dims[0], dims[stack.axes[value]]) == (dims_of(stack.x) or ())[:2]


def _is_harmless(stack: Stack, node: ir.Node) -> bool:
    """Whether a node outside the stack reads known positions only. If so, they are recorded."""
    packed = [value for value in present(node.inputs) if value in stack.axes]
    if not packed or node.graph is not packed[0].graph:
        return False
    x, dims = packed[0], dims_of(packed[0]) or ()
    if kind(node) == "Shape":
        stack.shapes.append(node)
        return not any(isinstance(size, Symbol) for axis, size in enumerate(dims) if axis not in {0, stack.axes[x]})
    if any(value.dtype not in PACKABLE for value in packed):
        return False
    if all(_is_weighted(stack, value) for value in packed):
        return True
    if kind(node) == "Where" and len(packed) == 1 and x is not node.inputs[0]:
        return _add_weights(stack, source(node), x, x is node.inputs[1])
    places = _places_read(node, stack.axes[x], len(dims)) if packed == [node.inputs[0]] else None
    if places is None or len(stack.places | places) > MOST_PLACES:
        return False
    stack.places |= places
    stack.pickers.add(node)
    return True


def _is_weighted(stack: Stack, value: ir.Value) -> bool:
    """Whether it is multiplied by a mask, so that it is 0 wherever that is. If so, the mask is recorded."""
    product = producer(value, "Mul")
    masks = [x for x in present(product.inputs) if x not in stack.axes] if product else []
    return len(masks) == 1 and not follows_from_constants(masks[0]) and _add_weights(stack, masks[0], value, True)


def _add_weights(stack: Stack, mask: ir.Value, tokens: ir.Value, reads_where_set: bool) -> bool:
    # A Cast may turn a number into 0, but never 0 into another number.
    while node := producer(mask, "Expand", *["Cast"] * reads_where_set):
        mask = source(node)
    if stack.axes[tokens] != 1 or rank_of(mask) != rank_of(tokens) or mask.dtype is None:
        return False
    return stack.weights.setdefault(mask, reads_where_set) == reads_where_set and len(stack.weights) <= _MOST_WEIGHTS


def _places_read(node: ir.Node, axis: int, rank: int) -> set[int] | None:
    """Counted from the end, if negative."""
    if kind(node) == "Gather" and attribute(node, "axis", 0) % rank == axis:
        indices = constant(operand(node, 1))
        return (
            None if indices is None or indices.size > MOST_PLACES else {*map(int, indices.clip(-(2**30), 2**30).flat)}
        )
    if kind(node) != "Slice" or not (starts := integers(node, "starts", 1)) or not (ends := integers(node, "ends", 2)):
        return None
    cut = [each % rank for each in integers(node, "axes", 3) or ()]
    if axis not in cut or (operand(node, 4) is not None and set(integers(node, "steps", 4) or [0]) != {1}):
        return None
    start, end = starts[cut.index(axis)], ends[cut.index(axis)]
    if 0 <= start <= end <= MOST_PLACES:
        return set(range(start, end))
    return set(range(start, 0)) if -MOST_PLACES <= start < 0 else None
