"""Statically quantized attention, lowered to MatMul, Combine, Softmax and MatMul, becomes one node with their bits."""

import onnx_ir as ir

from octavo.graph.editor import Editor, like
from octavo.graph.queries import UINT8, attribute, named_inputs, scalar, sole_consumer, source
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.drafts import Draft, drafts_of, is_new, operand_names, operands_of, with_drafts

# Probabilities add up to 1. With a scale above this, their product with the values fits in 32 bits at any length.
_FINEST_PROBABILITY = 1e-6


def _maker(value: ir.Value, op_type: str) -> ir.Node | None:
    """The node of ours that makes these codes for one reader."""
    node = value.producer()
    return node if is_new(node, op_type) and value.dtype == UINT8 and sole_consumer(value) else None


def _grid(node: ir.Node, name: str) -> list[float | None]:
    inputs = named_inputs(node)
    return [scalar(inputs.get(f"{name}_scale")), scalar(inputs.get(f"{name}_zero"))]


def fuse_static_attention(editor: Editor, node: ir.Node) -> bool:
    softmax = _maker(source(node), "Softmax") if is_new(node, "MatMul") and not attribute(node, "transpose_b") else None
    if softmax is None or "axis" in softmax.attributes:
        return False
    if drafts_of(softmax)[0].steps or drafts_of(softmax)[0].store.name != "quantize":
        return False
    masking, logits, mask = _maker(source(softmax), "Combine"), source(softmax), None
    grids: list[float | None] = [1, 0, 1, 0]
    if masking is not None and not attribute(masking, "multiply"):
        # The sum is the same either way round, but its rounding is not.
        logits, mask = named_inputs(masking)["a"], named_inputs(masking)["b"]
        grids = _grid(masking, "a") + _grid(masking, "b")
    scoring = _maker(logits, "MatMul")
    if scoring is None:
        return False
    inputs = {"q": source(scoring), "k": named_inputs(scoring)["b"], "v": named_inputs(node)["b"]}
    grids = [*_grid(scoring, "a"), *_grid(scoring, "b"), *grids, _grid(softmax, "x")[0], 0]
    grids += _grid(node, "a") + _grid(node, "b")
    rank = max(rank_of(value) or 5 for value in inputs.values())
    if rank > 4 or any(x.dtype != UINT8 for x in inputs.values()) or not all(n is not None and n >= 0 for n in grids):
        return False
    if mask is not None and (mask.dtype != UINT8 or dims_of(mask) is None or (rank_of(mask) or 0) > rank):
        return False
    parts = [scoring, *filter(None, [masking]), softmax, node]
    operands = [value for part in parts for value in operands_of(part)]
    if len(operands) > len(operand_names(node)) or (_grid(node, "a")[0] or 0) < _FINEST_PROBABILITY:
        return False

    drafts = [drafts_of(part)[0] for part in parts]
    if masking is None:
        drafts.insert(1, Draft(store=drafts_of(softmax)[0].store))  # It is never run.
    fused = editor.before(node).ours(
        "StaticAttention",
        {**inputs, "mask": mask, **dict(zip(operand_names(node), operands, strict=False))},
        [like(node.outputs[0])],
        grids=[float(number or 0) for number in grids],
        transpose_k=attribute(scoring, "transpose_b"),
    )
    editor.replace(node.outputs[0], with_drafts(fused, *drafts).outputs[0])
    fused.name = scoring.name
    return True
