"""The ways by which onnxruntime may bring two nodes together, and how to keep them apart."""

from collections.abc import Mapping
from itertools import islice

import onnx_ir as ir

from octavo.graph.annotations import IS_NEW
from octavo.graph.editor import Editor
from octavo.graph.queries import follows_from_constants, kind, present, producer, sole_consumer, source
from octavo.rewrite.drafts import is_new

# A mover only moves elements. onnxruntime copies quantizers through these, forwards and backwards.
_MOVERS = {"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
# onnxruntime removes these where it finds that they do nothing, and turns others of them into movers.
_MAY_VANISH = {
    *("Add", "Cast", "CastLike", "Clip", "Concat", "Div", "Dropout", "Expand", "Flatten", "Gather", "Identity", "Mul"),
    *("Pad", "Relu", "Split", "Sub", "Where"),
}
_LONGEST_SEARCH = 64


def separate(editor: Editor, node: ir.Node, index: int = 0) -> None:
    """Puts a node before this one that does nothing to floats, which onnxruntime does not know."""
    editor.set_input(node, index, editor.before(node).op("Sum", source(node, index)))


def before_movers(value: ir.Value) -> ir.Value:
    while mover := producer(value, *_MOVERS, "Flatten"):
        value = source(mover)
    return value


def reaches_ours(value: ir.Value) -> bool:
    """Whether onnxruntime might find only movers, and at least one, between one of our nodes and this value."""
    has_moved = False
    for _ in range(_LONGEST_SEARCH):
        node = value.producer()
        if node is None or is_new(node):
            return node is not None and has_moved
        if kind(node) == "If":  # One whose condition turns out to be constant is replaced by a branch.
            return True
        flowing = [x for x in present(node.inputs) if not follows_from_constants(x)]
        if kind(node) not in _MOVERS and (kind(node) not in _MAY_VANISH or len(flowing) != 1):
            return False
        has_moved |= kind(node) in {*_MOVERS, "Flatten", "Gather", "Split"}
        value = source(node) if kind(node) in _MOVERS else flowing[0]
    return True


def reaches_a_fork(value: ir.Value, has_new_reader: bool) -> bool:
    """Whether at most movers lie between this value and one with several readers, as the rewriter has left them."""
    for _ in range(_LONGEST_SEARCH):
        movers = [node for node in value.consumers() if kind(node) in _MOVERS]
        if movers and sole_consumer(value) is None and (has_new_reader or any(IS_NEW[node] for node in movers)):
            return True
        if (mover := producer(value, *_MOVERS)) is None:
            return False
        value = source(mover)
    return True


def reaches_a_body(value: ir.Value, results: Mapping[ir.Value, ir.Value]) -> bool:
    """Whether onnxruntime might find only movers between this value and one that a body reads from outside.

    `results` has the output of each If for those of its branches, since it may be replaced by one of them.
    """
    pending = [(value, False)]
    for _ in range(_LONGEST_SEARCH):
        if not pending:
            return False
        current, has_moved = pending.pop()
        pending += [(results[current], has_moved)] if current in results else []
        for node, index in current.uses():
            if node.graph is not current.graph and has_moved:
                return True
            if node.graph is current.graph and _may_pass_on(node, index):
                pending += [(output, True) for output in node.outputs]
    return True


def _may_pass_on(node: ir.Node, index: int) -> bool:
    if kind(node) in _MOVERS:
        return index == 0
    return kind(node) in _MAY_VANISH and sum(not follows_from_constants(x) for x in present(node.inputs)) == 1


def quantizers_after(value: ir.Value) -> list[ir.Node]:
    """Those that read it, or would once onnxruntime has removed the clamps between."""
    readers = list(value.consumers())
    for node in islice(readers, _LONGEST_SEARCH):  # The list grows on the way.
        readers += node.outputs[0].consumers() if kind(node) in {"Clip", "Relu"} else ()
    return [node for node in readers if kind(node) == "QuantizeLinear"]
