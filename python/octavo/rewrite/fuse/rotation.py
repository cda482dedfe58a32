"""The rotary embedding as torch exports it, x * cos + Concat(-second half of x, first half of x) * sin, is one node.

Some models turn neighbours in place of halves, and some turn only the start of each head.
"""

from itertools import product
from typing import NamedTuple

import onnx_ir as ir

from octavo.graph.editor import Editor, like
from octavo.graph.queries import (
    FLOAT,
    attribute,
    both_orders,
    integers,
    is_private,
    kind,
    operand,
    producer,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import dims_of, rank_of


class _Rotation(NamedTuple):
    inputs: dict[str, ir.Value]
    interleaved: bool


def _cut(value: ir.Value) -> tuple[ir.Value, range] | None:
    """The tensor from whose last axis this value is cut, and the places that it takes."""
    node = producer(value, "Slice", "Split")
    dims = dims_of(source(node)) if node else None
    if node is None or not dims or not isinstance(depth := dims[-1], int):
        return None
    if kind(node) == "Split":
        widths = [width for part in node.outputs if isinstance(width := (dims_of(part) or (None,))[-1], int)]
        if attribute(node, "axis", 0) not in {-1, len(dims) - 1} or len(widths) != len(node.outputs):
            return None
        index = node.outputs.index(value)
        return source(node), range(sum(widths[:index]), sum(widths[: index + 1]))
    starts, ends = integers(node, "starts", 1), integers(node, "ends", 2)
    steps = integers(node, "steps", 4) if operand(node, 4) else [1]
    if not (starts and ends and steps and steps[0] > 0) or integers(node, "axes", 3) not in ([-1], [len(dims) - 1]):
        return None
    return source(node), range(depth)[starts[0] : ends[0] : steps[0]]


def _parts_on_last_axis(node: ir.Node | None) -> list[ir.Value] | None:
    if node is None or kind(node) != "Concat" or len(node.inputs) != 2:
        return None
    is_last = attribute(node, "axis") in {-1, (rank_of(node.outputs[0]) or 0) - 1}
    return [source(node), source(node, 1)] if is_last else None


def _turning_nodes(value: ir.Value, x: ir.Value, interleaved: bool) -> list[ir.Node] | None:
    """Those that make `value`, if it is x with the members of each pair exchanged, and the new first one negated."""
    dims, values = dims_of(x), [value]
    if not dims or not isinstance(depth := dims[-1], int) or depth % 2 or dims_of(value) != dims:
        return None
    if interleaved:  # They are stacked along a new last axis, which is then flattened.
        if (flatten := producer(value, "Reshape")) is None:
            return None
        values.append(source(flatten))
    if (parts := _parts_on_last_axis(values[-1].producer())) is None:
        return None
    if interleaved:
        values += parts
        stacked = [producer(part, "Unsqueeze") for part in parts if dims_of(part) == (*dims[:-1], depth // 2, 1)]
        parts = [source(node) for node in stacked if node]
    if len(parts) != 2 or (negation := producer(parts[0], "Neg")) is None:
        return None
    places = range(depth)
    first, second = (places[::2], places[1::2]) if interleaved else (places[: depth // 2], places[depth // 2 :])
    if _cut(parts[1]) != (x, first) or _cut(source(negation)) != (x, second):
        return None
    return [node for each in (*values, *parts, source(negation)) if (node := each.producer())]


def _match(node: ir.Node) -> _Rotation | None:
    for a, b in both_orders(node):
        straight, turned = producer(a, "Mul"), producer(b, "Mul")
        if straight is None or turned is None:
            return None
        for (x, cos), (pairs, sin), interleaved in product(both_orders(straight), both_orders(turned), (False, True)):
            nodes = _turning_nodes(pairs, x, interleaved)
            if nodes and is_private([*nodes, straight, turned, node], node.outputs[0]):
                is_apart = not {cos.producer(), sin.producer()} & {*nodes, straight, turned}
                return _Rotation({"x": x, "cos": cos, "sin": sin}, interleaved) if is_apart else None
    return None


def _whole_head(start: ir.Value, result: ir.Value) -> tuple[ir.Value, int, ir.Node] | None:
    """If `start` is cut from a head whose rest joins `result` again: that head, the cut's width, and the Concat."""
    concat, cut = sole_consumer(result), _cut(start)
    parts = _parts_on_last_axis(concat)
    if concat is None or cut is None or parts is None or parts[0] is not result or dims_of(result) != dims_of(start):
        return None
    (head, places), depth = cut, (dims_of(cut[0]) or (0,))[-1]
    is_whole = isinstance(depth, int) and _cut(parts[1]) == (head, range(len(places), depth))
    return (head, len(places), concat) if is_whole and places and places == range(len(places)) else None


def fuse_rotation(editor: Editor, node: ir.Node) -> bool:
    rotation = _match(node) if kind(node) == "Add" and node.outputs[0].dtype == FLOAT else None
    if rotation is None:
        return False
    inputs, width = rotation.inputs, None
    if whole := _whole_head(inputs["x"], node.outputs[0]):
        inputs["x"], width, node = whole
    # Between two Transposes that undo each other, it is cheaper to transpose the tables, which all heads share.
    before, after = producer(inputs["x"], "Transpose"), sole_consumer(node.outputs[0], "Transpose")
    swap = [0, 2, 1, 3]
    swaps = [each for each in (before, after) if each is not None and list(attribute(each, "perm", ())) == swap]
    if len(swaps) == 2 and all(rank_of(value) == 4 for value in inputs.values()):
        tables = {name: editor.before(node).op("Transpose", inputs[name], perm=swap) for name in ("cos", "sin")}
        inputs, node = {"x": source(swaps[0]), **tables}, swaps[1]
    build, interleaved = editor.before(node), rotation.interleaved or None
    editor.substitute(node, build.ours("Rotate", inputs, [like(node.outputs[0])], width=width, interleaved=interleaved))
    return True
