"""Reads the one form that every dialect is normalized to: float operators between quantizers."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx_ir as ir

from octavo.format.epilogue import Step
from octavo.format.packing import Array
from octavo.graph.queries import (
    FLOAT,
    FLOAT16,
    INT8,
    UINT8,
    attribute,
    constant,
    follows_from_constants,
    is_constant,
    kind,
    operand,
    present,
    producer,
    source,
)
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.shapes.dims import fixed_dims
from octavo.graph.shapes.evaluate import evaluate

CODES = {UINT8, INT8}
GRID_IS_FED = Reason("the activation's scale or zero point is not constant", Remedy.STORE_CONSTANTS)


@dataclass(frozen=True)
class Grid:
    """One scale and zero point for a tensor. Codes count as unsigned: a signed grid is moved up by 128."""

    scale: float
    zero: int
    low: int = 0
    high: int = 255

    def step(self, name: str) -> Step:
        return Step(name, (self.scale, self.zero, self.low, self.high))

    @classmethod
    def of(cls, step: Step) -> Self:
        scale, *codes = step.constants
        return cls(scale, *map(int, codes))

    def clamped(self, low: float, high: float) -> Self:
        """Rounding keeps order, so a clamp before it is a clamp of the codes after it."""
        with np.errstate(over="ignore"):
            ends = np.rint(np.array([min(low, high), high], np.float32) / np.float32(self.scale)) + self.zero
        first, last = np.clip(ends, self.low, self.high)
        return replace(self, low=int(first), high=int(last))

    def operands(self, dtype: ir.DataType | None = UINT8) -> tuple[np.generic, np.generic]:
        return np.float32(self.scale), np.int8(self.zero - 128) if dtype == INT8 else np.uint8(self.zero)


@dataclass(frozen=True)
class Codes:
    """A statically quantized activation."""

    value: ir.Value
    grid: Grid


@dataclass(frozen=True)
class DynamicCodes:
    """An activation that a DynamicQuantizeLinear quantizes."""

    quantizer: ir.Node


@dataclass(frozen=True)
class FedCodes:
    """An activation on one grid, which the graph computes or is fed."""

    dequantizer: ir.Node


Quantized = Codes | DynamicCodes | FedCodes


def make_grid(scale_value: ir.Value | None, zero_value: ir.Value | None, dtype: ir.DataType | None) -> Grid | Reason:
    scale, zero = constant(scale_value), np.zeros(1) if zero_value is None else constant(zero_value)
    if dtype not in CODES:
        name = dtype.name.lower() if dtype else "of unknown type"
        return Reason(f"the activation is {name}, not 8-bit", Remedy.REQUANTIZE, is_hazard=True)
    if scale is None or zero is None:
        return GRID_IS_FED
    if scale.size != 1 or zero.size != 1:
        return Reason("the activation has a scale for each channel", Remedy.REQUANTIZE, is_hazard=True)
    # The kernels multiply by the scale's reciprocal, so that must be an ordinary number too.
    if not 1e-30 < float(scale.item()) < 1e30:
        return Reason(f"the activation's scale is {float(scale.item()):g}", Remedy.RECALIBRATE, is_hazard=True)
    return Grid(float(scale.item()), int(zero.item()) + 128 * (dtype == INT8))


def grid_of(node: ir.Node) -> Grid | Reason:
    """Of a QuantizeLinear or a DequantizeLinear."""
    if attribute(node, "block_size", 0):
        return Reason("the activation has a scale for each block", Remedy.REQUANTIZE, is_hazard=True)
    codes = node.outputs[0] if kind(node) == "QuantizeLinear" else source(node)
    return make_grid(node.inputs[1], operand(node, 2), codes.dtype)


def read_activation(value: ir.Value) -> Quantized | Reason | None:
    """None for a plain float."""
    dequantizer = producer(value, "DequantizeLinear")
    if dequantizer is None:
        return None
    quantizer = producer(source(dequantizer), "DynamicQuantizeLinear")
    if quantizer is not None and tuple(dequantizer.inputs) == tuple(quantizer.outputs):
        return DynamicCodes(quantizer)
    if _is_one_fed_grid(dequantizer):
        return FedCodes(dequantizer)
    grid = grid_of(dequantizer)
    return Codes(source(dequantizer), grid) if isinstance(grid, Grid) else grid


def _is_one_fed_grid(node: ir.Node) -> bool:
    grid = present(node.inputs[1:])
    is_usual = source(node).dtype in CODES and {node.outputs[0].dtype, grid[0].dtype} == {FLOAT}
    is_one_grid = not attribute(node, "block_size", 0) and all(fixed_dims(x) == () for x in grid)
    return is_usual and is_one_grid and not all(map(is_constant, grid))


def unsigned_codes(value: ir.Value | None) -> Codes | None:
    """What a float32 value was dequantized from, if that is unsigned and on one grid."""
    codes = None if value is None or value.dtype != FLOAT else read_activation(value)
    return codes if isinstance(codes, Codes) and codes.value.dtype == UINT8 else None


def unsigned_grid(node: ir.Node | None) -> Grid | None:
    """The grid of a QuantizeLinear from float32 to unsigned codes."""
    if node is None or kind(node) != "QuantizeLinear" or source(node).dtype != FLOAT or node.outputs[0].dtype != UINT8:
        return None
    grid = grid_of(node)
    return grid if isinstance(grid, Grid) else None


def float_constant(value: ir.Value | None, most_elements: int = 1 << 20) -> Array | None:
    """A float constant as float32, whether it is stored as one or is dequantized from one."""
    dims = fixed_dims(value)
    if value is None or value.dtype not in {FLOAT, FLOAT16} or dims is None or math.prod(dims) > most_elements:
        return None
    array = constant(value)
    dequantizer = producer(value, "DequantizeLinear")
    if dequantizer is not None and all(map(is_constant, present(dequantizer.inputs))):
        dtype = source(dequantizer).dtype
        array = (
            evaluate(dequantizer, [constant(x) for x in dequantizer.inputs]) if dtype and dtype.is_integer() else None
        )
    return None if array is None else array.astype(np.float32, copy=False)


def has_four_bits(codes: ir.Value) -> bool:
    return codes.dtype in {ir.DataType.INT4, ir.DataType.UINT4} and not follows_from_constants(codes)


def has_blocks(node: ir.Node) -> bool:
    return bool(attribute(node, "block_size", 0)) and not follows_from_constants(source(node))
