"""Projections of one input become one product, which quantizes the input once."""

from dataclasses import replace

import onnx_ir as ir

from octavo.format.epilogue import STORE, Step
from octavo.format.operators import MAX_PROJECTIONS
from octavo.graph.annotations import Annotation
from octavo.graph.editor import Editor, like
from octavo.graph.queries import attributes_of, is_constant, named_inputs, sole_consumer, source
from octavo.graph.reasons import REASON
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.drafts import PROJECTIONS, Draft, drafts_of, is_new, operand_names, operands_of, with_drafts

# The sweep has passed this projection, so it stays where it is: what lies between may read its result.
_IS_PLACED = Annotation[ir.Node, bool]("is placed", False)


def _left_side(node: ir.Node) -> dict[str, ir.Value]:
    """The activation, with any scale and zero point. The weights are still in the drafts."""
    return {name: value for name, value in named_inputs(node).items() if name not in operand_names(node)}


def _are_siblings(a: ir.Node, b: ir.Node | None) -> bool:
    return (
        b is not None
        and is_new(b, a.op_type)
        and b.graph is a.graph
        and _left_side(a) == _left_side(b)
        and attributes_of(a) == attributes_of(b)
    )


def _merge(
    editor: Editor, anchor: ir.Node, drafts: list[Draft], operands: list[ir.Value], members: list[ir.Node]
) -> None:
    results = [value for member in members for value in member.outputs]
    inputs = _left_side(anchor) | dict(zip(operand_names(anchor), operands, strict=False))
    merged = editor.before(anchor).ours(anchor.op_type, inputs, [*map(like, results)], **attributes_of(anchor))
    with_drafts(merged, *drafts).name = anchor.name
    _IS_PLACED[merged], REASON[merged] = _IS_PLACED[anchor], REASON[anchor]
    for old, new in zip(results, merged.outputs, strict=True):
        editor.replace(old, new)


def merge_gate(editor: Editor, node: ir.Node) -> bool:
    """In a gated feed-forward layer one projection only multiplies the other, so it need never reach memory."""
    if not is_new(node, *PROJECTIONS) or len(drafts_of(node)) != 1:
        return False
    (draft,), operands = drafts_of(node), operands_of(node)
    reading = [i for i, step in enumerate(draft.steps) if step.reads_operand]
    for index, value in zip(reading, operands, strict=False):
        gate = value.producer()
        if (
            gate is None
            or draft.steps[index].name != "mul"
            or not _are_siblings(node, gate)
            or sole_consumer(value) is not node
        ):
            continue
        rest = [*operands_of(gate), *(other for other in operands if other is not value)]
        gates = drafts_of(gate)
        if (
            len(gates) != 1
            or gates[0].store != STORE
            or dims_of(value) != dims_of(node.outputs[0])
            or gates[0].columns != draft.columns
            or len(rest) > len(operand_names(node))
        ):
            continue
        steps = [Step("gated") if i == index else step for i, step in enumerate(draft.steps)]
        _merge(editor, node, [replace(gates[0], store=Step("gate")), replace(draft, steps=steps)], rest, [node])
        return True
    return False


def merge_projections(editor: Editor, node: ir.Node) -> bool:
    """Merges later projections into this one's place. Those that wait for another tensor stay where they are."""
    if not is_new(node, *PROJECTIONS) or not all(map(is_constant, operands_of(node))):
        return False
    _IS_PLACED[node] = True
    members, drafts, operands = [node], list(drafts_of(node)), operands_of(node)
    for other in source(node).consumers():
        if _IS_PLACED[other] or not _are_siblings(node, other) or not all(map(is_constant, operands_of(other))):
            continue
        if len(drafts) == MAX_PROJECTIONS:
            break
        has_room = len(operands) + len(operands_of(other)) <= len(operand_names(node))
        if has_room and len(drafts) + len(drafts_of(other)) <= MAX_PROJECTIONS:
            members.append(other)
            drafts += drafts_of(other)
            operands += operands_of(other)
    if len(members) == 1:
        return False
    _merge(editor, node, drafts, operands, members)
    return True
