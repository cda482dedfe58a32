"""Keeps onnxruntime from fusing what it would get wrong. It cannot see through a quantizer of ours."""

import onnx_ir as ir

from octavo.graph.editor import Editor, like
from octavo.graph.queries import FLOAT, attribute, is_constant, kind, producer, source
from octavo.rewrite.drafts import is_new
from octavo.rewrite.match.quantized import CODES, Grid, Refusal, grid_of

_MOVERS = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def shield(editor: Editor, value: ir.Value) -> bool:
    node = producer(value, "DequantizeLinear")
    if (
        node is None
        or source(node).dtype not in CODES
        or {value.dtype, source(node, 1).dtype} != {FLOAT}
        or attribute(node, "block_size", 0)
    ):
        return False
    editor.substitute(
        node, editor.before(node).ours("Dequantize", node.inputs, [like(value)], axis=attribute(node, "axis", 1))
    )
    return True


def guard_output_types(editor: Editor, node: ir.Node) -> bool:
    """onnxruntime copies a QuantizeLinear back through nodes that only rearrange. Where that reaches one of ours, it
    gives our output a new name and no type, and the session fails to open."""
    if kind(node) != "QuantizeLinear" or (mover := producer(source(node), *_MOVERS)) is None:
        return False
    while earlier := producer(source(mover), *_MOVERS):
        mover = earlier
    if not is_new(source(mover).producer()):
        return False
    build, result = editor.before(node), node.outputs[0]
    if isinstance(grid := grid_of(node), Grid):
        editor.substitute(node, build.ours("Quantize", [source(node), *grid.operands(result.dtype)], [like(result)]))
    else:
        editor.set_input(node, 0, build.op("Sum", source(node)))
    return True


def guard_bad_scales(editor: Editor, node: ir.Node) -> bool:
    """For the nodes that stay onnxruntime's beside a scale that is zero, negative or not finite."""
    if kind(node) == "DequantizeLinear":
        grid = grid_of(node)
        return (
            isinstance(grid, Refusal)
            and grid.is_hazard
            and not is_constant(source(node))
            and shield(editor, node.outputs[0])
        )
    if kind(node) != "QuantizeLinear" or not isinstance(grid := grid_of(node), Refusal) or not grid.is_hazard:
        return False
    maker = source(node).producer()
    return maker is not None and not maker.domain and any(shield(editor, x) for x in maker.inputs if x is not None)
