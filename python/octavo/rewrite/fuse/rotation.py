"""The rotary embedding as torch exports it, x * cos + Concat(-second half of x, first half of x) * sin, is one node."""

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


def _is_half(value: ir.Value, x: ir.Value, which: int) -> bool:
    """Whether it is the first (0) or the second half of x's last axis."""
    node, dims = producer(value, "Slice", "Split"), dims_of(x) or (None,)
    if node is None or source(node) is not x or not isinstance(depth := dims[-1], int) or depth % 2:
        return False
    if kind(node) == "Split":
        is_last = attribute(node, "axis", 0) in {-1, len(dims) - 1}
        return is_last and node.outputs[which:][:1] == (value,) and _widths(node) == [depth // 2] * 2
    starts, ends = integers(node, "starts", 1), integers(node, "ends", 2)
    is_forwards = operand(node, 4) is None or integers(node, "steps", 4) == [1]
    if not (starts and ends and is_forwards) or integers(node, "axes", 3) not in ([-1], [len(dims) - 1]):
        return False
    return range(depth)[starts[0] : ends[0]] == range(which * depth // 2, (which + 1) * depth // 2)


def _widths(node: ir.Node) -> list[object]:
    return [(dims_of(value) or (None,))[-1] for value in node.outputs]


def _turning_nodes(value: ir.Value, x: ir.Value) -> list[ir.Node] | None:
    """Those that make `value`, if it is the halves of x exchanged, with the new first one negated."""
    concat = producer(value, "Concat")
    if concat is None or len(concat.inputs) != 2 or attribute(concat, "axis") not in {-1, (rank_of(x) or 0) - 1}:
        return None
    negation, first = producer(source(concat), "Neg"), source(concat, 1)
    if negation is None or not (_is_half(source(negation), x, 1) and _is_half(first, x, 0)):
        return None
    return [concat, negation, *filter(None, (first.producer(), source(negation).producer()))]


def _match(node: ir.Node) -> dict[str, ir.Value] | None:
    for a, b in both_orders(node):
        straight, turned = producer(a, "Mul"), producer(b, "Mul")
        if straight is None or turned is None:
            return None
        for x, cos in both_orders(straight):
            for halves, sin in both_orders(turned):
                if (nodes := _turning_nodes(halves, x)) and is_private(
                    [*nodes, straight, turned, node], node.outputs[0]
                ):
                    is_apart = not {cos.producer(), sin.producer()} & {*nodes, straight, turned}
                    return {"x": x, "cos": cos, "sin": sin} if is_apart else None
    return None


def fuse_rotation(editor: Editor, node: ir.Node) -> bool:
    inputs = _match(node) if kind(node) == "Add" and node.outputs[0].dtype == FLOAT else None
    if inputs is None:
        return False
    # Between two Transposes that undo each other, it is cheaper to transpose the tables, which all heads share.
    before, after = producer(inputs["x"], "Transpose"), sole_consumer(node.outputs[0], "Transpose")
    swap = [0, 2, 1, 3]
    swaps = [each for each in (before, after) if each is not None and list(attribute(each, "perm", ())) == swap]
    if len(swaps) == 2 and all(rank_of(value) == 4 for value in inputs.values()):
        tables = {name: editor.before(node).op("Transpose", inputs[name], perm=swap) for name in ("cos", "sin")}
        inputs, node = {"x": source(swaps[0]), **tables}, swaps[1]
    editor.substitute(node, editor.before(node).ours("Rotate", inputs, [like(node.outputs[0])]))
    return True
