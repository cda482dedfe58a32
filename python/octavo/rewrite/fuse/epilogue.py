"""A product takes in the nodes that follow it, for as long as it is their only source of work."""

import math

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import BlockMatrix
from octavo.format.epilogue import STORE, Step
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.editor import Editor
from octavo.graph.queries import (
    FLOAT,
    UINT8,
    is_constant,
    kind,
    operand,
    other_operand,
    producer,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import describe, dims_of, fits_into, rank_of
from octavo.rewrite.drafts import PROJECTIONS, add_operand, chains_of, has_room, is_new, operands_of
from octavo.rewrite.match.activations import match_activation
from octavo.rewrite.match.quantized import Grid, float_constant, grid_of, unsigned_codes, unsigned_grid
from octavo.rewrite.match.tables import IDENTITY, find_tables


def fuse_epilogue(editor: Editor, node: ir.Node) -> bool:
    if not is_new(node) or len(chains_of(node)) != 1:
        return False
    epilogue, changed = Epilogue(editor, node), False
    while epilogue.grow():
        changed = True
    return changed


class Epilogue:
    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self.editor, self.node, self.chain = editor, node, chains_of(node)[0]
        self.result = node.outputs[0]

    def grow(self) -> bool:
        if self.chain.store == STORE:
            return self.take_activation() or self.take_arithmetic() or self.take_quantize() or self.take_reshape()
        return self.chain.store.name == "quantize" and (
            self.take_table() or self.continue_in_float() or self.take_reshape()
        )

    def give(self, value: ir.Value) -> bool:
        """The node now computes `value`, in the place of that value's producer, where all its operands exist."""
        last = value.producer()
        assert last is not None
        self.editor.move_before(self.node, last)
        self.result.name, self.result.shape = self.editor.fresh_name("value"), None
        self.result.type = ir.TensorType(value.dtype or FLOAT)
        describe(self.result, None, dims_of(value) or dims_of(self.result))
        self.editor.replace(value, self.result)
        return True

    def take_activation(self) -> bool:
        activation = match_activation(self.result)
        if activation is None or not has_room(self.node, len(activation.steps)):
            return False
        self.chain.steps += activation.steps
        return self.give(activation.result)

    def take_arithmetic(self) -> bool:
        consumer = sole_consumer(self.result, "Add", "Sub", "Mul", "Div")
        if consumer is None or not has_room(self.node, 1):
            return False
        other = other_operand(consumer, self.result)
        array = float_constant(other)
        is_row = (
            array is not None
            and array.ndim <= 1
            and self.chain.weight is not None
            and array.size in {1, self.chain.columns}
        )
        if not (is_row or fits_into(other, self.result)):
            return False
        if array is not None and self.take_constant(consumer, array):
            return self.give(consumer.outputs[0])
        if kind(consumer) not in {"Add", "Mul"} or not has_room(self.node, 1, operands=1):
            return False
        codes = unsigned_codes(other) if kind(consumer) == "Add" and array is None else None
        self.chain.steps.append(
            Step("add_codes", (codes.grid.scale, codes.grid.zero)) if codes else Step(kind(consumer).lower())
        )
        add_operand(
            self.editor, self.node, codes.value if codes else other if array is None or is_constant(other) else array
        )
        return self.give(consumer.outputs[0])

    def take_constant(self, consumer: ir.Node, array: Array) -> bool:
        """A scalar or a row folds into the bias and the scales where it can, and a scalar is a step where it cannot."""
        name, chain, on_left = kind(consumer), self.chain, consumer.inputs[0] is not self.result
        if math.prod(array.shape[:-1]) != 1 or (name == "Div" and (on_left or not _has_ordinary_reciprocal(array))):
            return False
        row, one, zero = array.reshape(-1), np.ones(1, np.float32), np.zeros(1, np.float32)
        factor: Array
        if name in {"Add", "Sub"}:
            factor, offset = (-one, row) if name == "Sub" and on_left else (one, row if name == "Add" else -row)
        else:
            factor, offset = row if name == "Mul" else 1 / row, zero
        fits = (
            chain.weight is not None and not chain.steps and row.size in {1, chain.columns} and np.isfinite(row).all()
        )
        if fits and (factor is one or isinstance(chain.weight, Int8Matrix | BlockMatrix)):
            if isinstance(chain.weight, Int8Matrix | BlockMatrix):
                chain.weight = chain.weight.scaled(factor)
            if chain.bias is not None or offset is not zero:
                chain.bias = np.broadcast_to(
                    (zero if chain.bias is None else chain.bias) * factor + offset, chain.columns
                )
        elif row.size == 1:
            chain.steps.append(Step("affine", (factor.item(), offset.item())))
        else:
            return False
        return True

    def take_quantize(self) -> bool:
        consumer = sole_consumer(self.result, "QuantizeLinear")
        grid = unsigned_grid(consumer)
        if consumer is None or grid is None:
            return False
        steps = self.chain.steps
        while steps and steps[-1].name in {"relu", "clip"}:
            grid = grid.clamped(*(steps.pop().constants or (0, math.inf)))
        self.chain.store = grid.step("quantize")
        return self.give(consumer.outputs[0])

    def take_table(self) -> bool:
        table = next((t for t in find_tables(self.result) if t.takes_all and t.result.dtype == UINT8), None)
        if table is None:
            return False
        grid = Grid.of(self.chain.store)
        reached = table.entries[grid.low : grid.high + 1]
        low, high = int(reached[0]), int(reached[-1])
        if low <= high and np.array_equal(reached, IDENTITY[grid.low : grid.high + 1].clip(low, high)):
            self.chain.store = Grid(grid.scale, grid.zero, low, high).step("quantize")
        elif has_room(self.node, 0, operands=1):
            self.chain.store = grid.step("quantize_table")
            add_operand(self.editor, self.node, table.entries)
        else:
            return False
        return self.give(table.result)

    def continue_in_float(self) -> bool:
        """Codes that are only dequantized again need not be stored, if the node can take in what reads them next."""
        dequantizer = sole_consumer(self.result, "DequantizeLinear")
        grid = Grid.of(self.chain.store)
        if (
            dequantizer is None
            or grid_of(dequantizer) != Grid(grid.scale, grid.zero)
            or not has_room(self.node, 2, operands=1)
        ):
            return False
        value = dequantizer.outputs[0]
        consumer = sole_consumer(value, "Add", "Mul")
        if consumer is None or value.dtype != FLOAT:
            return False
        other = other_operand(consumer, value)
        # A product of two 8-bit tensors has no step, and is better left to an operator of its own.
        if not fits_into(other, value) or (kind(consumer) == "Mul" and float_constant(other) is None):
            return False
        self.chain.steps.append(grid.step("round"))
        self.chain.store = STORE
        return self.give(value)

    def take_reshape(self) -> bool:
        """Exporters flatten the leading axes for a Gemm and restore them after it. The product needs neither."""
        after, before = sole_consumer(self.result, "Reshape"), producer(self.node.inputs[0], "Reshape", "Flatten")
        if after is None or before is None or self.node.op_type not in PROJECTIONS:
            return False
        per_row_grid = self.node.op_type == "Linear" and bool(rank_of(operand(self.node, 1)))
        if per_row_grid or any((rank_of(value) or 0) != 1 for value in operands_of(self.node)):
            return False
        outer, flat, wanted = dims_of(source(before)), dims_of(before.outputs[0]), dims_of(after.outputs[0])
        if not outer or not flat or not wanted or wanted[-1] != self.chain.columns:
            return False
        sizes = [size for size in (*wanted[:-1], flat[-1]) if isinstance(size, int) and size > 0]
        if (*wanted[:-1], flat[-1]) == outer:
            self.editor.set_input(self.node, 0, source(before))
        elif len(sizes) == len(wanted):
            self.editor.set_input(self.node, 0, self.editor.before(self.node).reshape(source(before), *sizes))
        else:
            return False
        return self.give(after.outputs[0])


def _has_ordinary_reciprocal(array: Array) -> bool:
    return bool(((np.abs(array) > 1e-30) & (np.abs(array) < 1e30)).all())
