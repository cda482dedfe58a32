"""Replaces layers by the quantized forms that need no calibration."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.format.packing import Array
from octavo.graph.queries import FLOAT, MICROSOFT, attribute, operand, source
from octavo.quantizer import rounding
from octavo.quantizer.layers import Layer

OPSET = 11  # DynamicQuantizeLinear
BLOCKED_OPSET = 21  # DequantizeLinear with blocks


def quantize_layers(
    model: ir.Model, layers: Iterable[Layer], block_size: int | None = None, portable: bool = False
) -> None:
    """In place. With a `block_size`, products get 4-bit weights; everything else always gets 8."""
    writer = _Writer(model, block_size, portable)
    for layer in layers:
        writer.replace(layer)
    common.RemoveUnusedNodesPass()(model)


class _Writer:
    def __init__(self, model: ir.Model, block_size: int | None, portable: bool) -> None:
        self._model, self._block_size, self._portable = model, block_size, portable
        taken = {name for graph in model.graphs() for name in (*graph.initializers, *(x.name for x in graph.inputs))}
        taken |= {name for node in model.graph.all_nodes() for name in (node.name, *(x.name for x in node.outputs))}
        self._names = (name for index in itertools.count() if (name := f"quantized_{index}") not in taken)
        self._nodes: list[ir.Node] = []
        self._weights: dict[tuple[object, ...], list[ir.Value]] = {}
        self._activations: dict[tuple[ir.Value, ir.Graph | None], ir.Node] = {}

    def replace(self, layer: Layer) -> None:
        node, self._nodes = layer.node, []
        form = {"Gather": self._table, "Conv": self._convolution}.get(node.op_type, self._product)
        old, new = node.outputs[0], form(layer)
        graph = node.graph
        assert graph is not None
        graph.insert_before(node, self._nodes)
        new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        graph.remove(node, safe=True)

    def _constant(self, array: Array, dtype: ir.DataType | None = None) -> ir.Value:
        """In the main graph, where every subgraph can share it."""
        name = next(self._names)
        tensor = ir.Tensor(np.asarray(array, order="C"), dtype, name=name)
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=tensor.shape, const_value=tensor)
        self._model.graph.register_initializer(value)
        return value

    def _shared(self, layer: Layer, make: Callable[[], list[ir.Value]]) -> list[ir.Value]:
        if layer.identity not in self._weights:
            self._weights[layer.identity] = make()
        return self._weights[layer.identity]

    def _op(self, op_type: str, *inputs: ir.Value, name: str = "", outputs: int = 1, **attributes: Any) -> ir.Value:
        results = [ir.Value(name=next(self._names)) for _ in range(outputs)]
        domain = MICROSOFT if op_type == "MatMulNBits" else ""
        self._model.opset_imports.setdefault(domain, 1)
        self._nodes.append(
            ir.node(op_type, inputs, attributes, domain=domain, outputs=results, name=name or results[0].name)
        )
        return results[0]

    def _times(self, x: ir.Value, factor: float) -> ir.Value:
        return x if factor == 1 else self._op("Mul", x, self._constant(np.array(factor, np.float32)))

    def _table(self, layer: Layer) -> ir.Value:
        codes, scale = self._shared(layer, lambda: [self._constant(x) for x in rounding.symmetric(layer.weight, 0)])
        indices = source(layer.node, 1)
        rows = self._op("Cast", self._op("Gather", codes, indices, name=layer.name), to=FLOAT)
        return self._op("Mul", rows, self._op("Gather", scale, indices))

    def _convolution(self, layer: Layer) -> ir.Value:
        result = self._integer("ConvInteger", layer, source(layer.node), 0, dict(layer.node.attributes))
        if (bias := operand(layer.node, 2)) is None:
            return result
        shape = [-1] + [1] * (layer.weight.ndim - 2)
        if bias.const_value is not None:
            return self._op("Add", result, self._constant(bias.const_value.numpy().reshape(shape)))
        return self._op("Add", result, self._op("Reshape", bias, self._constant(np.array(shape, np.int64))))

    def _product(self, layer: Layer) -> ir.Value:
        node = layer.node
        x = self._op("Transpose", source(node), perm=[1, 0]) if attribute(node, "transA") else source(node)
        if self._block_size is None:
            result = self._integer("MatMulInteger", layer, x, 1, {})
        else:
            result = (self._blocked if self._portable else self._n_bits)(layer, x, self._block_size)
        result = self._times(result, attribute(node, "alpha", 1))
        bias, beta = operand(node, 2), attribute(node, "beta", 1)
        return result if bias is None or not beta else self._op("Add", result, self._times(bias, beta))

    def _integer(self, op_type: str, layer: Layer, x: ir.Value, axis: int, attributes: dict[str, Any]) -> ir.Value:
        def make() -> list[ir.Value]:
            codes, scale = rounding.symmetric(layer.weight, axis)
            # Unsigned, since onnxruntime's products with signed weights saturate on a CPU without VNNI.
            arrays = codes.view(np.uint8) ^ 128, scale.reshape(-1, *[1] * (codes.ndim - 2)), np.array(128, np.uint8)
            return [self._constant(array) for array in arrays]

        codes, scale, zero = self._shared(layer, make)
        key = x, layer.node.graph
        if key not in self._activations:
            self._op("DynamicQuantizeLinear", x, outputs=3)
            self._activations[key] = self._nodes[-1]
        x_codes, x_scale, x_zero = self._activations[key].outputs
        sums = self._op(op_type, x_codes, codes, x_zero, zero, name=layer.name, **attributes)
        return self._op("Mul", self._op("Cast", sums, to=FLOAT), self._op("Mul", x_scale, scale))

    def _n_bits(self, layer: Layer, x: ir.Value, block_size: int) -> ir.Value:
        def make() -> list[ir.Value]:
            codes, scale, zero = rounding.blockwise(layer.weight, block_size)
            arrays = rounding.nibbles(codes.transpose(2, 0, 1)), scale.T, rounding.nibbles(zero.T)
            return [self._constant(array) for array in arrays]

        k, n = layer.weight.shape
        weights = self._shared(layer, make)
        return self._op("MatMulNBits", x, *weights, name=layer.name, K=k, N=n, bits=4, block_size=block_size)

    def _blocked(self, layer: Layer, x: ir.Value, block_size: int) -> ir.Value:
        def make() -> list[ir.Value]:
            codes, scale, zero = rounding.blockwise(layer.weight, block_size)
            codes = codes.reshape(-1, codes.shape[-1])[: len(layer.weight)]
            uint4 = ir.DataType.UINT4
            return [self._constant(codes, uint4), self._constant(scale), self._constant(zero, uint4)]

        weight = self._op("DequantizeLinear", *self._shared(layer, make), axis=0, block_size=block_size)
        return self._op("MatMul", x, weight, name=layer.name)
