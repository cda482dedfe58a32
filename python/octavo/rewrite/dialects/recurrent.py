"""LSTM, GRU and DynamicQuantizeLSTM become one MatMul for the inputs of all frames, and then Octavo's recurrence.

The MatMul is in the Q/DQ form like any other, so later stages choose how it rounds its input.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array, Int8Matrix, pack_bias
from octavo.graph.editor import Operand
from octavo.graph.queries import FLOAT, FLOAT16, MICROSOFT, attribute, is_used, operand, sole_consumer, source
from octavo.graph.reasons import NOT_FLOAT, Reason, Remedy
from octavo.graph.recurrent import DYNAMIC_LSTM, Cell, read_cell
from octavo.graph.rounding_marks import KEEPS_FLOATS, copy_mark, mark_of
from octavo.graph.shapes.dims import Symbol, dims_of
from octavo.rewrite.dialects.spelling import Speller, Spelling
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.match.quantized import float_constant, read_activation
from octavo.rewrite.match.recurrent import read_recurrent_weights
from octavo.rewrite.match.weights import Weight

_STRICT = Reason("strict leaves the rounding of its state to onnxruntime", Remedy.DROP_STRICT)
_Y_AXES = (0, 1, 2)  # Of the frames, the directions and the sequences, in ONNX.


def _gate_matrices(weight: Weight, gates: int) -> tuple[Int8Matrix, ...] | Reason:
    matrix = weight.matrix()
    if isinstance(matrix, Reason):
        return matrix
    units = matrix.shape[1] // gates
    return tuple(matrix.columns(slice(gate * units, (gate + 1) * units)) for gate in range(gates))


def _read_biases(node: ir.Node, cell: Cell) -> tuple[Array, Array] | tuple[None, None] | Reason:
    """That of the inputs and that of the state, each as [directions * gates, units]."""
    if operand(node, 3) is None:
        return None, None
    both = float_constant(operand(node, 3))
    if both is None:
        return Reason("its bias is not constant", Remedy.STORE_CONSTANTS)
    if both.shape != (cell.directions, 2 * cell.gates * cell.units):
        return Reason("its bias does not fit its weights", Remedy.FIX_MODEL)
    first, second = (half.reshape(-1, cell.units) for half in np.split(both, 2, axis=1))
    return first, second


def _project(speller: Speller, weight: Weight | Array, bias: Array | None) -> ir.Value:
    node, temporary = speller.node, speller.temporary
    x = speller.build.cast(source(node), FLOAT)
    right: Operand
    if isinstance(weight, Weight):
        right = speller.dequantized(weight, 0 if weight.block else 1)
        if node.op_type == DYNAMIC_LSTM or mark_of(node):
            x = temporary.op("DequantizeLinear", *temporary.node("DynamicQuantizeLinear", x, outputs=3).outputs)
    else:
        right = weight
    product = copy_mark(node, temporary.node("MatMul", x, right))
    product.name = speller.editor.fresh_name(f"{node.name}/inputs")
    return product.outputs[0] if bias is None else speller.build.op("Add", product.outputs[0], bias.reshape(-1))


def _y_and_its_axes(node: ir.Node) -> tuple[ir.Value, tuple[int, ...]]:
    """Exporters move the directions behind the batch. The operator can write its result so."""
    transpose = sole_consumer(node.outputs[0], "Transpose")
    perm = [] if transpose is None else list(attribute(transpose, "perm", ()))
    if transpose is None or sorted(perm) != [0, 1, 2, 3] or perm[3] != 3:
        return node.outputs[0], _Y_AXES
    return transpose.outputs[0], tuple(map(perm.index, _Y_AXES))


def _why_not_rounded(speller: Speller) -> Reason | None:
    x = source(speller.node)
    if speller.editor.strict:
        return _STRICT
    if x.dtype not in {FLOAT, FLOAT16}:
        return NOT_FLOAT
    codes = read_activation(x)
    return replace(codes, is_hazard=False) if isinstance(codes, Reason) else KEEPS_FLOATS[speller.node]


def _spell(speller: Speller) -> Spelling:
    node, build = speller.node, speller.build
    cell = read_cell(node)
    if isinstance(cell, str):
        return Reason(cell, Remedy.NONE)
    weights = read_recurrent_weights(node, cell)
    if isinstance(weights, Reason):
        return weights
    matrices, biases = weights.of_state.derive(_gate_matrices, cell.directions * cell.gates), _read_biases(node, cell)
    if isinstance(matrices, Reason):
        return matrices
    if isinstance(biases, Reason):
        return biases
    if reason := _why_not_rounded(speller):
        return reason
    x = source(node)
    frames, batch, _ = dims_of(x) or (Symbol(), Symbol(), Symbol())
    inputs: dict[str, Operand] = {"gates": _project(speller, weights.of_inputs, biases[0]), "lengths": operand(node, 4)}
    inputs["bias"] = None if biases[1] is None else pack_bias(list(biases[1]), [cell.units] * len(matrices))
    for index, name in enumerate(cell.states, 5):
        inputs[f"initial_{name}"] = (state := operand(node, index)) and build.cast(state, FLOAT)
    y, y_axes = _y_and_its_axes(node)
    y_dims = [(frames, cell.directions, batch)[y_axes.index(axis)] for axis in _Y_AXES]
    outputs = [(FLOAT, [*y_dims, cell.units]), *[(FLOAT, [cell.directions, batch, cell.units])] * len(cell.states)]
    ours = build.ours(cell.op_type, inputs, outputs, **cell.attributes(), y_axes=y_axes)
    speller.named(with_drafts(ours, Draft(matrices=matrices, has_epilogue=False)))
    pairs = zip((y, *node.outputs[1:]), ours.outputs, strict=False)
    return {old: build.cast(new, x.dtype) for old, new in pairs if is_used(old)}


EXPANSIONS = dict.fromkeys(("GRU", "LSTM", f"{MICROSOFT}.{DYNAMIC_LSTM}"), _spell)
