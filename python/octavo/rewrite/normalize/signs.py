"""Signed activations become unsigned, by moving their zero points up by 128.

Our operators pass unsigned codes, and onnxruntime fuses what stays its own only if that has unsigned ones too.
"""

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.annotations import Annotation
from octavo.graph.editor import Editor
from octavo.graph.queries import (
    FLOAT,
    INT8,
    UINT8,
    constant,
    follows_from_constants,
    is_constant,
    kind,
    operand,
    present,
    producer,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.match.quantized import Grid, grid_of
from octavo.rewrite.match.tables import IDENTITY

# They give codes of their first input, and take no other input of its type but for Clip's bounds.
_CARRIERS = {
    *("Clip", "DepthToSpace", "Expand", "Flatten", "Gather", "MaxPool", "Reshape", "Slice", "SpaceToDepth", "Split"),
    *("Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
# This quantizer is now unsigned. onnxruntime alone would leave it signed: it only converts a pair with one reader.
SIGNED_IN_STOCK = Annotation[ir.Node, bool]("signed in stock", False)
_FLIPS_SIGN = Annotation[ir.Node, bool]("flips sign", False)


def _moved_up(codes: Array) -> Array:
    return (codes.astype(np.int16) + 128).astype(np.uint8)


def _has_constant_grid(node: ir.Node) -> bool:
    return all(map(is_constant, present(node.inputs[1:])))


def _readers(codes: ir.Value) -> list[ir.Node] | None:
    """Every node that these codes pass through or end in. None if any of them cares about the sign."""
    found, pending = [], [codes]
    while pending:
        value = pending.pop()
        if value.is_graph_output():
            return None
        for node, index in value.uses():
            name = kind(node)
            if name == "Shape":
                continue
            if index != 0 or name not in {*_CARRIERS, "DequantizeLinear"}:
                return None
            if name in {"Clip", "DequantizeLinear"} and not _has_constant_grid(node):
                return None
            found.append(node)
            pending += [output for output in node.outputs if output.dtype == INT8]
    return found


def _move_zero_point(editor: Editor, node: ir.Node) -> None:
    zero, scale = constant(operand(node, 2)), constant(node.inputs[1])
    assert scale is not None
    editor.set_input(node, 2, _moved_up(np.zeros(scale.shape, np.int8) if zero is None else zero))


def _flip(editor: Editor, anchor: ir.Node, codes: ir.Value, dtype: ir.DataType) -> ir.Value:
    table = (IDENTITY ^ 0x80).view(dtype.numpy())
    node = editor.before(anchor).ours("Lookup", {"x": codes, "table": table}, [(dtype, dims_of(codes))])
    _FLIPS_SIGN[node] = True
    return node.outputs[0]


def _dequantize_unsigned(editor: Editor, node: ir.Node) -> bool:
    """Signed codes that come from outside, or that others need as they are, get an unsigned copy."""
    codes, grid = source(node), grid_of(node)
    if codes.dtype != INT8 or not isinstance(grid, Grid) or follows_from_constants(codes) or producer(codes, "Gather"):
        return False
    maker = codes.producer()
    editor.set_input(
        node,
        0,
        source(maker) if maker is not None and _FLIPS_SIGN[maker] else _flip(editor, node, codes, UINT8),
    )
    _move_zero_point(editor, node)
    SIGNED_IN_STOCK[node] = True
    return True


def _quantize_unsigned(editor: Editor, node: ir.Node) -> bool:
    grid = grid_of(node)
    if not isinstance(grid, Grid) or source(node).dtype != FLOAT:
        return False
    codes = editor.before(node).op("QuantizeLinear", source(node), *grid.operands())
    editor.replace(node.outputs[0], _flip(editor, node, codes, INT8))
    return True


def normalize_signs(editor: Editor, node: ir.Node) -> bool:
    if kind(node) == "DequantizeLinear":
        return _dequantize_unsigned(editor, node)
    if kind(node) != "QuantizeLinear" or node.outputs[0].dtype != INT8:
        return False
    readers = _readers(node.outputs[0])
    if readers is None or not _has_constant_grid(node):
        return _quantize_unsigned(editor, node)
    node.attributes.pop("output_dtype", None)
    is_lone_pair = len(readers) == 1 and not node.domain and sole_consumer(readers[0].outputs[0]) is not None
    for reader in node, *readers:
        if kind(reader) in {"QuantizeLinear", "DequantizeLinear"}:
            _move_zero_point(editor, reader)
            SIGNED_IN_STOCK[reader] = not is_lone_pair
        elif kind(reader) == "Clip":
            for index in 1, 2:
                if (bound := constant(operand(reader, index))) is not None:
                    editor.set_input(reader, index, _moved_up(bound))
        for output in reader.outputs:
            if output.dtype == INT8:
                output.type = ir.TensorType(UINT8)
    return True
