"""Convolutions that take in what is joined before them, or join their own phases."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.format.operators import SCHEMAS
from octavo.format.packing import Int8Matrix
from octavo.graph.editor import Builder, Editor, Operand, like
from octavo.graph.queries import (
    FLOAT,
    UINT8,
    attribute,
    constant,
    is_constant,
    named_inputs,
    scalar,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import Symbol, dims_of, rank_of
from octavo.rewrite.drafts import Draft, drafts_of, is_new, operand_names, operands_of, with_drafts


def _private_maker(value: ir.Value, op_type: str) -> ir.Node | None:
    node = value.producer()
    return node if is_new(node, op_type) and sole_consumer(value) else None


def _parts(x: ir.Value) -> dict[str, ir.Value] | None:
    """The inputs of the Concat that joins channels into `x` for one reader."""
    concat = _private_maker(x, "Concat")
    if concat is None or attribute(concat, "axis") not in {-1, (rank_of(x) or 0) - 1}:
        return None
    inputs = named_inputs(concat)
    widths = [(dims_of(value) or (0,))[-1] for name, value in inputs.items() if name.startswith("x")]
    return inputs if all(isinstance(width, int) and width > 0 for width in widths) else None


def join_inputs(editor: Editor, node: ir.Node) -> bool:
    """A pointwise convolution takes in the Concat before it, and a prologue between them."""
    if not is_new(node, "Conv") or "x_scale" not in (inputs := named_inputs(node)):
        return False
    (draft,), prologue = drafts_of(node), _private_maker(source(node), "Elementwise")
    if draft.convolution is None or not draft.convolution.is_pointwise or len(draft.convolution.window.kernel) > 2:
        return False
    drafts, operands = [replace(draft, convolution=None)], operands_of(node)
    if prologue and _fits_before(prologue, node):
        drafts, operands = [*drafts_of(prologue), *drafts], operands_of(prologue) + operands
        inputs = named_inputs(prologue)
    parts = _parts(inputs["x"])
    if parts is None and len(drafts) == 1:
        return False
    given = (parts or {"x0": inputs["x"]}) | {"x_scale": inputs["x_scale"], "x_zero": inputs["x_zero"]}
    given |= dict(zip(operand_names(node), operands, strict=False))
    editor.substitute(
        node, with_drafts(editor.before(node).ours("PointwiseConv", given, [like(node.outputs[0])]), *drafts)
    )
    return True


def _fits_before(prologue: ir.Node, conv: ir.Node) -> bool:
    """It must go from codes to the very grid on which the convolution reads them."""
    store, inputs, operands = drafts_of(prologue)[0].store, named_inputs(conv), operands_of(prologue)
    grid = tuple(scalar(inputs[name]) for name in ("x_scale", "x_zero"))
    has_room = len(operands) + len(operands_of(conv)) <= len(operand_names(conv))
    is_from_codes = "x_scale" in named_inputs(prologue) and all(map(is_constant, operands))
    return is_from_codes and has_room and store.name == "quantize" and store.constants[:2] == grid


def _repeated(build: Builder, x: ir.Value, times: int) -> ir.Value:
    """Its channels, one copy after another."""
    if times == 1:
        return x
    names = SCHEMAS["Concat"].numbered("x")
    copies = min(times, len(names) - 1)
    parts = [_repeated(build, x, times // copies)] * copies
    parts += [_repeated(build, x, times % copies)] if times % copies else []
    return build.ours("Concat", dict(zip(names, parts, strict=False)), [(x.dtype, None)], axis=-1).outputs[0]


def join_phases(editor: Editor, node: ir.Node) -> bool:
    if not is_new(node, "ConvTranspose"):
        return False
    (draft,), result = drafts_of(node), node.outputs[0]
    conv, matrix, dims = draft.convolution, draft.weight, dims_of(result)
    assert conv is not None and isinstance(matrix, Int8Matrix) and dims is not None
    if not conv.has_narrow_phases or source(node).dtype not in {FLOAT, UINT8}:
        return False
    phases, inputs = math.prod(conv.window.strides), dict[str, Operand](named_inputs(node))
    readers = [step for step in (*draft.steps, draft.store) if step.reads_operand]
    for name, step, value in zip(operand_names(node), readers, operands_of(node), strict=False):
        if step is not draft.store:  # That one reads a table.
            if (row := constant(value)) is None or math.prod(row.shape[:-1]) != 1:
                return False
            inputs[name] = np.tile(np.broadcast_to(row.reshape(-1), conv.columns), phases)
    plain, joined, attributes = conv.with_joined_phases(matrix)
    build = editor.before(node)
    if plain.channels > conv.channels:
        inputs["x"] = _repeated(build, source(node), phases)
    side_by_side = build.ours(
        plain.op_type, inputs, [(result.dtype, [dims[0], *(Symbol() for _ in dims[2:]), plain.columns])]
    )
    bias = None if draft.bias is None else np.tile(draft.bias, phases)
    with_drafts(side_by_side, Draft(joined, bias, draft.steps, draft.store, plain)).name = node.name
    interleave = build.ours("Interleave", {"x": side_by_side.outputs[0]}, [like(result)], **attributes)
    editor.replace(result, interleave.outputs[0])
    return True
