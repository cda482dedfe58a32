"""A node's epilogue takes in the nodes that follow it, for as long as nothing else reads the values between."""

import math

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import BlockMatrix
from octavo.format.epilogue import STORE, Step
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.editor import Editor
from octavo.graph.queries import (
    FLOAT,
    MICROSOFT,
    UINT8,
    is_constant,
    kind,
    named_inputs,
    operand,
    other_operand,
    producer,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import describe, dims_of, fits_into, rank_of
from octavo.rewrite.drafts import PROJECTIONS, add_operand, drafts_of, has_room, is_new, operands_of
from octavo.rewrite.match.activations import Activation, match_activation
from octavo.rewrite.match.quantized import Grid, float_constant, grid_of, unsigned_codes, unsigned_grid
from octavo.rewrite.match.tables import IDENTITY, find_tables


def fuse_epilogue(editor: Editor, node: ir.Node) -> bool:
    if not is_new(node) or len(drafts_of(node)) != 1 or node.op_type == "GatherColumns":  # That has only a weight.
        return False
    if not drafts_of(node)[0].has_epilogue:
        return False
    epilogue, changed = Epilogue(editor, node), False
    while epilogue.grow():
        changed = True
    return changed


class Epilogue:
    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self.editor, self.node, self.draft = editor, node, drafts_of(node)[0]
        self.result = node.outputs[0]

    def grow(self) -> bool:
        if self.draft.store == STORE:
            self.part_bias_from_gelu()
            takers = self.take_activation, self.take_slopes, self.take_arithmetic, self.take_quantize, self.take_reshape
            return any(take() for take in takers) or self.take_activation_past_reshape()
        return self.draft.store.name == "quantize" and (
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

    def can_read(self, other: ir.Value, beside: ir.Value) -> bool:
        """Narrow phases are computed side by side, where only a constant row lines up with them."""
        if self.draft.convolution and self.draft.convolution.has_narrow_phases:
            array = float_constant(other)
            if array is None or math.prod(array.shape[:-1]) != 1:
                return False
        return fits_into(other, beside)

    def part_bias_from_gelu(self) -> None:
        """onnxruntime's optimizer fuses the two. Apart, each is taken in."""
        gelu = sole_consumer(self.result, f"{MICROSOFT}.BiasGelu", f"{MICROSOFT}.FastGelu")
        bias = None if gelu is None else float_constant(operand(gelu, 1))
        if gelu is None or bias is None or self.draft.weight is None or bias.shape != (self.draft.columns,):
            return
        if has_room(self.node, 2, operands=1):
            build, plain = self.editor.before(gelu), "Gelu" if gelu.op_type == "BiasGelu" else "FastGelu"
            self.editor.substitute(
                gelu, build.node(plain, build.op("Add", self.result, gelu.inputs[1]), domain=MICROSOFT)
            )

    def take_activation(self) -> bool:
        activation = match_activation(self.result)
        if activation is None or not has_room(self.node, len(activation.steps)):
            return False
        self.draft.steps += activation.steps
        return self.give(activation.result)

    def take_activation_past_reshape(self) -> bool:
        reshape = sole_consumer(self.result, "Reshape")
        activation = None if reshape is None else match_activation(reshape.outputs[0])
        if reshape is None or activation is None or not has_room(self.node, len(activation.steps)):
            return False
        self.draft.steps += activation.steps
        self.editor.replace(activation.result, reshape.outputs[0])
        return True

    def take_slopes(self) -> bool:
        consumer = sole_consumer(self.result, "PRelu")
        if (
            consumer is None
            or source(consumer) is not self.result
            or not self.can_read(source(consumer, 1), self.result)
        ):
            return False
        slopes = source(consumer, 1)
        array = float_constant(slopes)
        is_scalar = array is not None and array.size == 1
        if not has_room(self.node, 1, operands=not is_scalar):
            return False
        if array is not None and is_scalar:
            self.draft.steps.append(Step("leaky_relu", (array.item(),)))
        else:
            self.draft.steps.append(Step("prelu"))
            add_operand(self.editor, self.node, slopes if array is None or is_constant(slopes) else array)
        return self.give(consumer.outputs[0])

    def take_arithmetic(self) -> bool:
        consumer = sole_consumer(self.result, "Add", "Sub", "Mul", "Div")
        if consumer is None or not has_room(self.node, 1):
            return False
        other = other_operand(consumer, self.result)
        array = float_constant(other)
        is_row = (
            array is not None
            and array.ndim <= 1
            and self.draft.weight is not None
            and array.size in {1, self.draft.columns}
        )
        if not (is_row or self.can_read(other, self.result)):
            return False
        if array is not None and self.take_constant(consumer, array):
            return self.give(consumer.outputs[0])
        if kind(consumer) not in {"Add", "Mul"} or not has_room(self.node, 1, operands=1):
            return False
        codes = unsigned_codes(other) if kind(consumer) == "Add" and array is None else None
        self.draft.steps.append(
            Step("add_codes", (codes.grid.scale, codes.grid.zero)) if codes else Step(kind(consumer).lower())
        )
        add_operand(
            self.editor, self.node, codes.value if codes else other if array is None or is_constant(other) else array
        )
        return self.give(consumer.outputs[0])

    def take_constant(self, consumer: ir.Node, array: Array) -> bool:
        """A scalar or a row folds into the bias and the scales where it can, and a scalar is a step where it cannot."""
        name, draft, on_left = kind(consumer), self.draft, consumer.inputs[0] is not self.result
        if math.prod(array.shape[:-1]) != 1 or (name == "Div" and (on_left or not _has_ordinary_reciprocal(array))):
            return False
        row, one, zero = array.reshape(-1), np.ones(1, np.float32), np.zeros(1, np.float32)
        factor: Array
        if name in {"Add", "Sub"}:
            factor, offset = (-one, row) if name == "Sub" and on_left else (one, row if name == "Add" else -row)
        else:
            factor, offset = row if name == "Mul" else 1 / row, zero
        fits = (
            draft.weight is not None and not draft.steps and row.size in {1, draft.columns} and np.isfinite(row).all()
        )
        # A projection's float weight may be huge, and shared by layers with other factors.
        if fits and (factor is one or isinstance(draft.weight, Int8Matrix | BlockMatrix) or draft.convolution):
            if isinstance(draft.weight, Int8Matrix | BlockMatrix):
                draft.weight = draft.weight.scaled(factor)
            elif draft.weight is not None and factor is not one:
                draft.weight = draft.weight * factor
            if draft.bias is not None or offset is not zero:
                draft.bias = np.broadcast_to(
                    (zero if draft.bias is None else draft.bias) * factor + offset, draft.columns
                )
        elif row.size == 1:
            last = draft.steps[-1] if draft.steps else STORE
            only_scales = last.name == "affine" and last.constants[1] == 0
            slope = draft.steps.pop().constants[0] if only_scales and factor is one else factor.item()
            draft.steps.append(Step("affine", (slope, offset.item())))
        else:
            return False
        return True

    def take_quantize(self) -> bool:
        consumer = sole_consumer(self.result, "QuantizeLinear")
        grid = unsigned_grid(consumer)
        if consumer is None or grid is None:
            return False
        steps = self.draft.steps
        while steps and steps[-1].name in {"relu", "clip"}:
            grid = grid.clamped(*(steps.pop().constants or (0, math.inf)))
        self.draft.store = grid.step("quantize")
        return self.give(consumer.outputs[0])

    def take_table(self) -> bool:
        table = next((t for t in find_tables(self.result) if t.takes_all and t.result.dtype == UINT8), None)
        if table is None:
            return False
        grid = Grid.of(self.draft.store)
        reached = table.entries[grid.low : grid.high + 1]
        low, high = int(reached[0]), int(reached[-1])
        if low <= high and np.array_equal(reached, IDENTITY[grid.low : grid.high + 1].clip(low, high)):
            self.draft.store = Grid(grid.scale, grid.zero, low, high).step("quantize")
        elif has_room(self.node, 0, operands=1):
            self.draft.store = grid.step("quantize_table")
            add_operand(self.editor, self.node, table.entries)
        else:
            return False
        return self.give(table.result)

    def continue_in_float(self) -> bool:
        """Codes that are only dequantized again need not be stored, if the node can take in what reads them next."""
        dequantizer = sole_consumer(self.result, "DequantizeLinear")
        grid = Grid.of(self.draft.store)
        if dequantizer is None or grid_of(dequantizer) != Grid(grid.scale, grid.zero):
            return False
        value = dequantizer.outputs[0]
        activation = match_activation(value) or Activation([], value)
        consumer = sole_consumer(activation.result, "Add", "Mul", "PRelu")
        if consumer is None or value.dtype != FLOAT or not has_room(self.node, 2 + len(activation.steps), operands=1):
            return False
        other = other_operand(consumer, activation.result)
        if not self.can_read(other, activation.result) or (kind(consumer) == "PRelu" and other is source(consumer)):
            return False
        # A product of two 8-bit tensors has no step, and is better left to an operator of its own.
        if kind(consumer) == "Mul" and float_constant(other) is None:
            return False
        self.draft.steps.append(grid.step("round"))
        self.draft.store = STORE
        return self.give(value)

    def take_reshape(self) -> bool:
        """Exporters flatten the leading axes for a Gemm and restore them after it. The product needs neither."""
        if self.node.op_type not in PROJECTIONS:
            return False
        inputs = named_inputs(self.node)
        after, before = sole_consumer(self.result, "Reshape"), producer(inputs["x"], "Reshape", "Flatten")
        if after is None or before is None:
            return False
        per_row_grid = bool(rank_of(inputs.get("x_scale")))
        if per_row_grid or any((rank_of(value) or 0) != 1 for value in operands_of(self.node)):
            return False
        outer, flat, wanted = dims_of(source(before)), dims_of(before.outputs[0]), dims_of(after.outputs[0])
        if not outer or not flat or not wanted or wanted[-1] != self.draft.columns:
            return False
        sizes = [size for size in (*wanted[:-1], flat[-1]) if isinstance(size, int) and size > 0]
        if (*wanted[:-1], flat[-1]) == outer:
            self.editor.set_input(self.node, "x", source(before))
        elif len(sizes) == len(wanted):
            self.editor.set_input(self.node, "x", self.editor.before(self.node).reshape(source(before), *sizes))
        else:
            return False
        return self.give(after.outputs[0])


def _has_ordinary_reciprocal(array: Array) -> bool:
    return bool(((np.abs(array) > 1e-30) & (np.abs(array) < 1e30)).all())
