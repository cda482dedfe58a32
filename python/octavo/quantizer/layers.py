"""Finds the nodes whose float32 weights are worth quantizing."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import attribute, is_constant, kind, operand, producer

# A smaller table, such as one of positions, saves too little to be worth its error.
_LEAST_TABLE_SIZE = 2**18


@dataclass(frozen=True)
class Layer:
    name: str
    node: ir.Node
    weight: Array  # [K, N] for a product, [rows, width] for a table, and as stored for a convolution.
    identity: tuple[object, ...]  # Equal for the layers that can share one quantized weight.

    @property
    def is_table(self) -> bool:
        return self.node.op_type == "Gather"

    @property
    def is_depthwise(self) -> bool:
        return self.node.op_type == "Conv" and attribute(self.node, "group", 1) > 1 and self.weight.shape[1] == 1


def _weight(value: ir.Value | None) -> tuple[ir.Value, Array] | None:
    """Looks through the Identity and Transpose with which exporters tie weights."""
    path = []
    while (node := producer(value, "Identity", "Transpose")) is not None:
        path.append(node)
        value = operand(node, 0)
    if value is None or value.const_value is None or not is_constant(value):
        return None
    array = value.const_value.numpy()
    for node in reversed(path):
        if node.op_type == "Transpose":
            array = array.transpose(attribute(node, "perm"))
    return value, array


def _layer(node: ir.Node) -> Layer | None:
    if kind(node) not in {"Conv", "Gather", "Gemm", "MatMul"}:
        return None
    found = _weight(operand(node, 0 if node.op_type == "Gather" else 1))
    if found is None:
        return None
    value, weight = found
    if weight.dtype != np.float32 or not weight.size or (weight.ndim < 3 if kind(node) == "Conv" else weight.ndim != 2):
        return None
    if node.op_type == "Gather" and (attribute(node, "axis", 0) not in {0, -2} or weight.size < _LEAST_TABLE_SIZE):
        return None
    if not np.isfinite(weight).all():
        return None
    weight = weight.T if attribute(node, "transB") else weight
    return Layer(node.name or "", node, weight, (value, weight.strides, node.op_type == "Gather"))


def find_layers(model: ir.Model, depthwise: bool = False) -> list[Layer]:
    """A depthwise convolution does too little work to repay quantizing its input on the fly."""
    layers = (_layer(node) for node in model.graph.all_nodes())
    return [layer for layer in layers if layer is not None and (depthwise or not layer.is_depthwise)]
