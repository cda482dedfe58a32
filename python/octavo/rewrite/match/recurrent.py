"""Reads a recurrent layer's weights as two matrices, each with a column for every direction, gate and unit."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import constant, follows_from_constants, operand, source
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.recurrent import DYNAMIC_LSTM, Cell
from octavo.rewrite.match.weights import Weight, made_once, make_weight, read_weight

_MISFIT = Reason("its weights do not fit its attributes", Remedy.FIX_MODEL)
_NOT_CONSTANT = Reason("its weights are not constant", Remedy.STORE_CONSTANTS)


@dataclass(frozen=True)
class RecurrentWeights:
    of_inputs: Weight | Array  # It may be float32.
    of_state: Weight


def _as_matrix(weight: Weight) -> Weight | Reason:
    """[directions, columns, depth] becomes [depth, directions * columns]."""
    if weight.block and weight.block_axis != 2:
        return Reason("the weight's blocks do not run along the sum", Remedy.REQUANTIZE_BLOCKS)
    if not weight.block and weight.scale.shape[2] * weight.zero.shape[2] > 1:
        return Reason("the weight's scales vary along the axis that is summed", Remedy.REQUANTIZE)

    def joined(array: Array) -> Array:
        return np.broadcast_to(array, (*weight.codes.shape[:2], array.shape[2])).reshape(-1, array.shape[2]).T

    return replace(
        weight, codes=joined(weight.codes), scale=joined(weight.scale), zero=joined(weight.zero), block_axis=0
    )


def _dynamic_weight(codes: ir.Value, scale: ir.Value, zero: ir.Value) -> Weight | Reason:
    """Its codes are [directions, depth, columns], with a grid for each direction or for each of its columns."""
    whole, scales, zeros = make_weight(codes, np.ones(1, np.float32), None, 0), constant(scale), constant(zero)
    if isinstance(whole, Reason):
        return whole
    if scales is None or zeros is None:
        return _NOT_CONSTANT
    shape = whole.codes.shape
    if len(shape) != 3 or not whole.codes.size or not {scales.shape, zeros.shape} <= {shape[:1], shape[::2]}:
        return _MISFIT
    if zeros.dtype != whole.codes.dtype:
        return _MISFIT
    return Weight(whole.codes.transpose(0, 2, 1), scales.reshape(shape[0], -1, 1), zeros.reshape(shape[0], -1, 1))


def _read(node: ir.Node, index: int, cell: Cell) -> Weight | Array | Reason:
    value = source(node, index)
    found: Weight | Array | Reason | None
    if node.op_type == DYNAMIC_LSTM:
        scale, zero = source(node, 6 + 2 * index), source(node, 7 + 2 * index)
        found = made_once(value, (scale, zero), lambda: _dynamic_weight(value, scale, zero))
    else:
        found = read_weight(value) or constant(value, keep=True)
    if found is None:
        is_computed = follows_from_constants(operand(node, index))
        return Reason("its weights are not quantized", Remedy.QUANTIZE) if is_computed else _NOT_CONSTANT
    if isinstance(found, Reason):
        return found
    shape = found.codes.shape if isinstance(found, Weight) else found.shape
    if shape[:-1] != (cell.directions, cell.gates * cell.units) or not shape[2]:
        return _MISFIT
    return found.derive(_as_matrix) if isinstance(found, Weight) else found.reshape(-1, shape[2]).T


def read_recurrent_weights(node: ir.Node, cell: Cell) -> RecurrentWeights | Reason:
    of_state = _read(node, 2, cell)
    if not isinstance(of_state, Weight):
        return of_state if isinstance(of_state, Reason) else Reason("its weights are not quantized", Remedy.QUANTIZE)
    of_inputs = _read(node, 1, cell)
    if isinstance(of_inputs, Reason):
        return of_inputs
    if len(of_state.codes) != cell.units:
        return _MISFIT
    return RecurrentWeights(of_inputs if isinstance(of_inputs, Weight) else of_inputs.astype(np.float32), of_state)
