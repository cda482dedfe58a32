"""Signed activations become unsigned, by moving their zero points up by 128.

Our operators pass unsigned codes, and onnxruntime fuses what stays its own only if that has unsigned ones too.
"""

import numpy as np
import onnx_ir as ir

from octavo.packing import Array
from octavo.rewrite.editor import Editor
from octavo.rewrite.graph import INT8, UINT8, constant, is_constant, kind, operand, present, source

# They give codes of their first input, and take no other input of its type but for Clip's bounds.
_CARRIERS = {
    "Clip",
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "MaxPool",
    "Reshape",
    "Slice",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}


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


def normalize_signs(editor: Editor, node: ir.Node) -> bool:
    if kind(node) != "QuantizeLinear" or node.outputs[0].dtype != INT8 or is_constant(source(node)):
        return False
    readers = _readers(node.outputs[0])
    if readers is None or not _has_constant_grid(node):
        return False
    node.attributes.pop("output_dtype", None)
    for reader in node, *readers:
        if kind(reader) in {"QuantizeLinear", "DequantizeLinear"}:
            _move_zero_point(editor, reader)
        elif kind(reader) == "Clip":
            for index in 1, 2:
                if (bound := constant(operand(reader, index))) is not None:
                    editor.set_input(reader, index, _moved_up(bound))
        for output in reader.outputs:
            if output.dtype == INT8:
                output.type = ir.TensorType(UINT8)
    return True
