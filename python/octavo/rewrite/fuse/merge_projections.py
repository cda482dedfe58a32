"""Projections of one input become one product, which quantizes the input once."""

from dataclasses import replace

import onnx_ir as ir

from octavo.format.epilogue import MAX_CHAINS, MAX_OPERANDS, STORE, Step
from octavo.graph.editor import Editor, like
from octavo.graph.queries import attributes_of, is_constant, operand, sole_consumer, source
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.drafts import FIRST_OPERAND, PROJECTIONS, Chain, chains_of, is_new, operands_of, with_chains


def _left_side(node: ir.Node) -> list[ir.Value | None]:
    return [operand(node, i) for i in range(FIRST_OPERAND[node.op_type])]


def _are_siblings(a: ir.Node, b: ir.Node | None) -> bool:
    return (
        b is not None
        and is_new(b, a.op_type)
        and b.graph is a.graph
        and _left_side(a) == _left_side(b)
        and attributes_of(a) == attributes_of(b)
    )


def _merge(
    editor: Editor, anchor: ir.Node, chains: list[Chain], operands: list[ir.Value], members: list[ir.Node]
) -> None:
    results = [value for member in members for value in member.outputs]
    merged = editor.before(anchor).ours(
        anchor.op_type, [*_left_side(anchor), *operands], [like(value) for value in results], **attributes_of(anchor)
    )
    with_chains(merged, *chains).name = anchor.name
    merged.meta["merged"] = anchor.meta.get("merged", False)
    for old, new in zip(results, merged.outputs, strict=True):
        editor.replace(old, new)


def merge_gate(editor: Editor, node: ir.Node) -> bool:
    """In a gated feed-forward layer one projection only multiplies the other, so it need never reach memory."""
    if not is_new(node, *PROJECTIONS) or len(chains_of(node)) != 1:
        return False
    (chain,), operands = chains_of(node), operands_of(node)
    reading = [i for i, step in enumerate(chain.steps) if step.reads_operand]
    for index, value in zip(reading, operands, strict=False):
        gate = value.producer()
        if (
            gate is None
            or chain.steps[index].name != "mul"
            or not _are_siblings(node, gate)
            or sole_consumer(value) is not node
        ):
            continue
        rest = [*operands_of(gate), *(other for other in operands if other is not value)]
        gates = chains_of(gate)
        if (
            len(gates) != 1
            or gates[0].store != STORE
            or dims_of(value) != dims_of(node.outputs[0])
            or gates[0].columns != chain.columns
            or len(rest) > MAX_OPERANDS
        ):
            continue
        steps = [Step("gated") if i == index else step for i, step in enumerate(chain.steps)]
        _merge(editor, node, [replace(gates[0], store=Step("gate")), replace(chain, steps=steps)], rest, [node])
        return True
    return False


def merge_projections(editor: Editor, node: ir.Node) -> bool:
    """Merges later projections into this one's place. Those that wait for another tensor stay where they are."""
    if not is_new(node, *PROJECTIONS) or not all(map(is_constant, operands_of(node))):
        return False
    node.meta["merged"] = True
    members, chains, operands = [node], list(chains_of(node)), operands_of(node)
    for other in source(node).consumers():
        if other.meta.get("merged") or not _are_siblings(node, other) or not all(map(is_constant, operands_of(other))):
            continue
        if (
            len(chains) + len(chains_of(other)) <= MAX_CHAINS
            and len(operands) + len(operands_of(other)) <= MAX_OPERANDS
        ):
            members.append(other)
            chains += chains_of(other)
            operands += operands_of(other)
    if len(members) == 1:
        return False
    _merge(editor, node, chains, operands, members)
    return True
