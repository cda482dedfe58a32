"""Recognizes a mask that only hides later keys. The operator then needs no mask, and skips the hidden half."""

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import attribute, constant, kind, operand, scalar, source
from octavo.graph.shapes.dims import Dims, dims_of
from octavo.graph.shapes.evaluate import evaluate

_POINTWISE = {"Cast", "Equal", "Not", "Where", "Mul", "Sub"}


def _two_values(value: ir.Value, square: Dims, depth: int = 0) -> Array | None:
    """What a tensor holds up to its diagonal, and what beyond it, if that is all that it holds."""
    array, node = constant(value), value.producer()
    if array is not None:
        if array.size == 1:
            return array.reshape(1).repeat(2)
        if array.shape[-2:] != square or array.size != array.shape[-2] * array.shape[-1]:
            return None
        matrix = array.reshape(array.shape[-2:])
        if matrix.size == 0:
            return None
        corners, seen = matrix[0, [0, -1]], np.tril(np.ones(matrix.shape, bool))
        return corners if np.array_equal(matrix, np.where(seen, corners[0], corners[1])) else None
    if node is None or depth > 12:
        return None
    name = kind(node)
    if name == "ConstantOfShape":
        fill = attribute(node, "value")
        return np.zeros(2, np.float32) if fill is None else fill.numpy().reshape(1).repeat(2)
    if name == "Expand":
        return _two_values(source(node), square, depth + 1)
    if name == "Trilu":
        pair = _two_values(source(node), square, depth + 1)
        upper, diagonal = attribute(node, "upper", 1), 0 if operand(node, 1) is None else scalar(node.inputs[1])
        if pair is None or diagonal != upper or (dims_of(value) or ())[-2:] != square:
            return None
        return np.where([not upper, upper], pair, np.zeros_like(pair))
    if name in _POINTWISE and value.dtype is not None:
        pairs = [_two_values(source(node, i), square, depth + 1) for i in range(len(node.inputs))]
        return None if any(pair is None for pair in pairs) else evaluate(node, pairs)
    return None


def triangle_of(mask: ir.Value, scores: Dims) -> Array | None:
    """The mask's value for keys that a query may see and for later ones, if it is the same for every batch and head."""
    dims = dims_of(mask)
    if dims is None or dims[-2:] != scores[-2:] or any(size != 1 for size in dims[:-2]):
        return None
    return _two_values(mask, scores[-2:])
