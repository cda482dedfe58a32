"""Spells an ONNX node as one of the light operators in csrc/ops/light, which save the download of onnxruntime-web."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from octavo.format import epilogue
from octavo.graph.queries import FLOAT, INT8, UINT8, attribute, kind, present, source
from octavo.graph.shapes.dims import dims_of
from octavo.graph.shapes.size_values import INTEGERS

_BOOL = ir.DataType.BOOL
_CODES = {UINT8, INT8}
_NUMBERS = {FLOAT, *INTEGERS}
_ANY = {_BOOL, *_CODES, *_NUMBERS}
_MOST_PARTS = 16  # The inputs of onnx.Concat.


class Spelling(NamedTuple):
    op: str
    inputs: list[ir.Value | None]
    attributes: list[ir.Attr]


def _as_it_is(node: ir.Node) -> Spelling:
    return Spelling(f"onnx.{node.op_type}", list(node.inputs), list(node.attributes.values()))


def _constant(array: Any) -> ir.Value:
    return ir.Value(const_value=ir.tensor(np.asarray(array)))


def _with_lists_as_inputs(node: ir.Node, *names: str) -> Spelling:
    """Old opsets give them as attributes."""
    op, inputs, attributes = _as_it_is(node)
    inputs += [_constant(np.array(attribute(node, name), np.int64)) for name in names if name in node.attributes]
    return Spelling(op, inputs, [item for item in attributes if item.name not in names])


def _split(node: ir.Node) -> Spelling:
    op, inputs, attributes = _with_lists_as_inputs(node, "split")
    return Spelling(op, inputs, [*attributes, ir.AttrInt64("parts", len(node.outputs))])


def _mirrored(node: ir.Node) -> Spelling:
    return Spelling(f"onnx.{node.op_type.replace('Greater', 'Less')}", [*reversed(node.inputs)], [])


def _constant_of_shape(node: ir.Node) -> Spelling:
    given = attribute(node, "value")
    item = np.float32(0) if given is None else given.numpy().reshape(())
    return Spelling("onnx.Expand", [_constant(item), source(node)], [])


def _quantizer(node: ir.Node) -> Spelling | None:
    floats, codes = (source(node), node.outputs[0])[:: 1 if node.op_type == "QuantizeLinear" else -1]
    scale = source(node, 1)
    dims = dims_of(scale)
    if dims is None or len(dims) > 1 or {floats.dtype, scale.dtype} != {FLOAT} or codes.dtype not in _CODES:
        return None
    axis = [item for item in node.attributes.values() if item.name == "axis"]
    return Spelling(node.op_type.removesuffix("Linear"), list(node.inputs), axis)


def _activation(step: str, node: ir.Node) -> Spelling | None:
    if not dims_of(source(node)):
        return None
    slope = (attribute(node, "alpha", 0.01),) if step == "leaky_relu" else ()
    attributes = epilogue.encode([epilogue.Step(step, slope), epilogue.STORE])
    return Spelling("Elementwise", [source(node)], list(ir.convenience.convert_attributes(attributes)))


class _Rule(NamedTuple):
    types: Collection[ir.DataType]  # Of the first input.
    attributes: Collection[str] = ()
    spell: Callable[[ir.Node], Spelling | None] = _as_it_is


_RULES = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Equal", "Less", "LessOrEqual"), _Rule(_NUMBERS)),
    **dict.fromkeys(("Greater", "GreaterOrEqual"), _Rule(_NUMBERS, (), _mirrored)),
    **dict.fromkeys(("And", "Or", "Xor", "Where"), _Rule({_BOOL})),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _Rule(_ANY, {"axis"}, _quantizer)),
    "Cast": _Rule(_ANY, {"to"}),
    "Concat": _Rule(_ANY, {"axis"}, lambda node: _as_it_is(node) if len(node.inputs) <= _MOST_PARTS else None),
    "ConstantOfShape": _Rule(INTEGERS, {"value"}, _constant_of_shape),
    "Expand": _Rule(_ANY),
    "Gather": _Rule(_ANY, {"axis"}),
    "GatherND": _Rule(_ANY),
    "LeakyRelu": _Rule({FLOAT}, {"alpha"}, partial(_activation, "leaky_relu")),
    "Not": _Rule({_BOOL}, (), lambda node: Spelling("onnx.Xor", [source(node), _constant(True)], [])),
    "Range": _Rule(INTEGERS),
    "Relu": _Rule({FLOAT}, (), partial(_activation, "relu")),
    "Slice": _Rule(_ANY, {"starts", "ends", "axes"}, lambda n: _with_lists_as_inputs(n, "starts", "ends", "axes")),
    "Split": _Rule(_ANY, {"axis", "num_outputs", "split"}, _split),
    "Transpose": _Rule(_ANY, {"perm"}),
}
# At these values an attribute changes nothing. The last two concern only floats of 8 bits.
_IDLE = {"batch_dims": 0, "block_size": 0, "output_dtype": 0, "precision": 0, "saturate": 1, "round_mode": "up"}


def spell(node: ir.Node) -> Spelling | None:
    """None if no light operator does all that the node asks."""
    rule = _RULES.get(kind(node))
    if rule is None or not node.inputs or node.inputs[0] is None or _type_of(source(node)) not in rule.types:
        return None
    if any(_type_of(value) not in _ANY for value in present((*node.inputs, *node.outputs))):
        return None
    if any(name not in rule.attributes and _IDLE.get(name) != item.value for name, item in node.attributes.items()):
        return None
    return rule.spell(node)


def _type_of(value: ir.Value) -> ir.DataType | None:
    if value.const_value is not None:
        return value.const_value.dtype
    return value.dtype if isinstance(value.type, ir.TensorType) else None
