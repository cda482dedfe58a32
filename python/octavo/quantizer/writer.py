"""Writes a plan into a copy of the model. It is standard ONNX, except that 4 bits may use MatMulNBits."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from octavo.format import rounding
from octavo.format.packing import Array
from octavo.graph.queries import FLOAT, MICROSOFT, attribute, constant, operand, source
from octavo.graph.rounding_marks import Mark, set_mark
from octavo.quantizer.layers import OP_TYPES, Layer
from octavo.quantizer.recipe import Form, Recipe
from octavo.quantizer.static import Grid
from octavo.quantizer.weights import Weights

OPSET = 11  # DynamicQuantizeLinear
BLOCKED_OPSET = 21  # DequantizeLinear with blocks


def quantized_copy(
    model: ir.Model,
    recipes: Iterable[tuple[Layer, Recipe]],
    weights: Weights,
    portable: bool,
    grids: Mapping[str, Grid],
    equalized_grids: Mapping[str, Grid],
) -> ir.Model:
    """`grids` are for tensors, by name, and `equalized_grids` for the inputs of static layers that have factors."""
    copy = model.clone()
    nodes = {node.name: node for node in copy.graph.all_nodes()}
    writer = _Writer(copy, weights, portable, grids, equalized_grids)
    writer.round_between_layers()
    for layer, recipe in recipes:
        writer.replace(replace(layer, node=nodes[layer.name]), recipe)
    if grids:  # A layer may share the rounded tensor of a later node.
        copy.graph.sort()
    common.RemoveUnusedNodesPass()(copy)
    return copy


def _mark(recipe: Recipe) -> Mark:
    return Mark.BY_ROW_WITHOUT_OUTLIERS if recipe.separates_outliers else Mark.BY_ROW


class _Writer:
    def __init__(
        self,
        model: ir.Model,
        weights: Weights,
        portable: bool,
        grids: Mapping[str, Grid],
        equalized_grids: Mapping[str, Grid],
    ) -> None:
        self._model, self._weights, self._portable = model, weights, portable
        self._grids, self._equalized_grids = grids, equalized_grids
        taken = {name for graph in model.graphs() for name in (*graph.initializers, *(x.name for x in graph.inputs))}
        taken |= {name for node in model.graph.all_nodes() for name in (node.name, *(x.name for x in node.outputs))}
        self._names = (name for index in itertools.count() if (name := f"quantized_{index}") not in taken)
        self._nodes: list[ir.Node] = []
        self._made: dict[tuple[object, ...], list[ir.Value]] = {}

    def round_between_layers(self) -> None:
        """Every reader of a tensor that has a grid gets it rounded, except layers, whose recipes decide."""
        graph = self._model.graph
        for node in list(graph):
            for index, x in enumerate(() if node.op_type in OP_TYPES else node.inputs):
                if x is not None and x.name in self._grids:
                    self._nodes = []
                    node.replace_input_with(index, self._on_grid(x, self._grids[x.name or ""]))
                    graph.insert_before(node, self._nodes)

    def replace(self, layer: Layer, recipe: Recipe) -> None:
        node, self._nodes = layer.node, []
        if layer.state is not None:
            return self._change_recurrent(layer, layer.state, recipe)
        old, new = node.outputs[0], self._table(layer, recipe) if layer.is_table else self._layer(layer, recipe)
        graph = node.graph
        assert graph is not None
        graph.insert_before(node, self._nodes)
        new.name, new.type, new.shape, new.doc_string = old.name, old.type, old.shape, old.doc_string
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        return graph.remove(node, safe=True)

    def _change_recurrent(self, layer: Layer, state: Layer, recipe: Recipe) -> None:
        """ONNX has no integer form of it, so the node stays, and reads dequantized weights."""
        node = layer.node
        inputs = {2: self._dequantized(state, Recipe(Form.WEIGHTS))}
        if recipe.form != Form.STATE:
            inputs |= {0: self._input(layer, recipe), 1: self._dequantized(layer, replace(recipe, form=Form.WEIGHTS))}
            set_mark(node, _mark(recipe))
        if (correction := self._weights.correction(layer, recipe)) is not None:
            addend = correction.astype(np.float32).reshape(*layer.stack, -1)
            addend, bias = np.pad(addend, [(0, 0), (0, addend.shape[1])]), operand(node, 3)
            inputs[3] = self._constant(addend) if bias is None else self._op("Add", bias, self._constant(addend))
        node.resize_inputs(max(len(node.inputs), max(inputs) + 1))
        for index, value in inputs.items():
            node.replace_input_with(index, value)
        node.prepend(self._nodes)

    def _constant(
        self, array: Array | np.generic, dtype: ir.DataType | None = None, graph: ir.Graph | None = None
    ) -> ir.Value:
        """By default in the main graph, where every body can share it."""
        name = next(self._names)
        tensor = ir.Tensor(np.asarray(array, order="C"), dtype, name=name)
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=tensor.shape, const_value=tensor)
        (self._model.graph if graph is None else graph).register_initializer(value)
        return value

    def _once(self, key: tuple[object, ...], make: Callable[[], Iterable[ir.Value]]) -> list[ir.Value]:
        if key not in self._made:
            self._made[key] = list(make())
        return self._made[key]

    def _stored(self, layer: Layer, recipe: Recipe, arrays: Callable[[], Iterable[Array]]) -> list[ir.Value]:
        return self._once((recipe.form, *Weights.key(layer, recipe)), lambda: map(self._constant, arrays()))

    def _op(self, op_type: str, *inputs: ir.Value, name: str = "", outputs: int = 1, **attributes: Any) -> ir.Value:
        results = [ir.Value(name=next(self._names)) for _ in range(outputs)]
        domain = MICROSOFT if op_type == "MatMulNBits" else ""
        self._model.opset_imports.setdefault(domain, 1)
        self._nodes.append(
            ir.node(op_type, inputs, attributes, domain=domain, outputs=results, name=name or results[0].name)
        )
        return results[0]

    def _times(self, x: ir.Value, factor: float) -> ir.Value:
        return x if factor == 1 else self._op("Mul", x, self._constant(np.float32(factor)))

    def _on_grid(self, x: ir.Value, grid: Grid) -> ir.Value:
        def make() -> list[ir.Value]:
            scale, zero = self._constant(grid.scale), self._constant(grid.zero)
            return [self._op("DequantizeLinear", self._op("QuantizeLinear", x, scale, zero), scale, zero)]

        return self._once(("rounded", x.name), make)[0]

    def _eight_bits(self, layer: Layer, recipe: Recipe) -> tuple[Array, Array]:
        rounded = self._weights.rounded(layer, recipe)
        assert not isinstance(rounded, rounding.Blocks)
        return rounded

    def _table(self, layer: Layer, recipe: Recipe) -> ir.Value:
        codes, scale = self._stored(layer, recipe, lambda: self._eight_bits(layer, recipe))
        indices = source(layer.node, 1)
        rows = self._op("Cast", self._op("Gather", codes, indices, name=layer.name), to=FLOAT)
        return self._op("Mul", rows, self._op("Gather", scale, indices))

    def _layer(self, layer: Layer, recipe: Recipe) -> ir.Value:
        node, x = layer.node, self._input(layer, recipe)
        bias, alpha = self._bias(layer, recipe), attribute(node, "alpha", 1)
        attributes: dict[str, Any] = dict(node.attributes) if layer.is_convolution else {}
        if recipe.form in {Form.BY_ROW, Form.BY_SAMPLE}:
            result = self._integer(layer, recipe, x, attributes)
        elif recipe.form == Form.FOUR_BITS:
            result = self._four_bits(layer, recipe, x)
        elif layer.is_convolution:
            operands = self._dequantized(layer, recipe), *filter(None, [bias])
            return self._op(node.op_type, x, *operands, name=layer.name, **attributes)
        else:
            result = self._op("MatMul", x, self._dequantized(layer, recipe), name=layer.name)
        if bias is not None and layer.is_convolution:
            shape = [-1] + [1] * (layer.weight.ndim - 2)
            if (array := constant(bias)) is not None:
                bias = self._constant(array.reshape(shape))
            else:
                bias = self._op("Reshape", bias, self._constant(np.array(shape, np.int64)))
        result = self._times(result, alpha)
        return result if bias is None else self._op("Add", result, bias)

    def _input(self, layer: Layer, recipe: Recipe) -> ir.Value:
        x, factors = source(layer.node), recipe.factors
        if factors is not None:
            inverse, given = (1 / factors).reshape(-1, *[1] * (layer.weight.ndim - 2)), x
            key = "equalized", x, layer.node.graph, inverse.shape, inverse.tobytes()
            (x,) = self._once(key, lambda: [self._op("Mul", given, self._constant(inverse))])
        if recipe.form == Form.STATIC:
            x = self._on_grid(x, self._grids[x.name or ""] if factors is None else self._equalized_grids[layer.name])
        return self._op("Transpose", x, perm=[1, 0]) if attribute(layer.node, "transA") else x

    def _bias(self, layer: Layer, recipe: Recipe) -> ir.Value | None:
        """The layer's bias, with the correction for the weights' error."""
        node, correction = layer.node, self._weights.correction(layer, recipe)
        beta = attribute(node, "beta", 1)
        bias = operand(node, 2) if beta else None
        if correction is None or not correction.any():
            return bias and self._times(bias, beta)
        correction = correction * np.float32(attribute(node, "alpha", 1))
        if bias is not None and (array := constant(bias)) is not None:
            return self._constant(array * np.float32(beta) + correction)
        addend = self._constant(correction)
        return addend if bias is None else self._op("Add", self._times(bias, beta), addend)

    def _integer(self, layer: Layer, recipe: Recipe, x: ir.Value, attributes: dict[str, Any]) -> ir.Value:
        def arrays() -> tuple[Array, ...]:
            codes, scale = self._eight_bits(layer, recipe)
            # Unsigned, since onnxruntime's products with signed weights saturate on a CPU without VNNI.
            return codes.view(np.uint8) ^ 128, scale.reshape(-1, *[1] * (codes.ndim - 2)), np.array(128, np.uint8)

        def quantize() -> Iterable[ir.Value]:
            self._op("DynamicQuantizeLinear", x, outputs=3)
            return self._nodes[-1].outputs

        codes, scale, zero = self._stored(layer, recipe, arrays)
        x_codes, x_scale, x_zero = self._once(("codes", x, layer.node.graph), quantize)
        op_type = "MatMulInteger" if layer.is_product else "ConvInteger"
        sums = self._op(op_type, x_codes, codes, x_zero, zero, name=layer.name, **attributes)
        if recipe.form == Form.BY_ROW:
            set_mark(self._nodes[-1], _mark(recipe))
        return self._op("Mul", self._op("Cast", sums, to=FLOAT), self._op("Mul", x_scale, scale))

    def _dequantized(self, layer: Layer, recipe: Recipe) -> ir.Value:
        codes, scale = self._eight_bits(layer, recipe)
        if recipe.form == Form.WEIGHTS:  # This spelling needs no later opset, and other runtimes fold it.
            stored, factor = self._stored(layer, recipe, lambda: map(layer.as_stored, (codes, scale)))
            return self._op("Mul", self._op("Cast", stored, to=FLOAT), factor)
        zero = np.zeros(scale.size, np.int8)
        if self._portable:  # Unsigned, as above.
            codes, zero = codes.view(np.uint8) ^ 128, zero.view(np.uint8) ^ 128
        stored_parts = self._stored(layer, recipe, lambda: (codes, scale.reshape(-1), zero))
        return self._op("DequantizeLinear", *stored_parts, axis=layer.scale_axis)

    def _four_bits(self, layer: Layer, recipe: Recipe, x: ir.Value) -> ir.Value:
        blocks = self._weights.rounded(layer, recipe)
        assert isinstance(blocks, rounding.Blocks)
        (depth, columns), size = layer.weight.shape, self._weights.block_size
        scale, zero = blocks.scale[:, 0], blocks.zero[:, 0]
        if not self._portable:
            weights = self._stored(
                layer,
                recipe,
                lambda: (rounding.nibbles(blocks.codes.transpose(2, 0, 1)), scale.T, rounding.nibbles(zero.T)),
            )
            return self._op("MatMulNBits", x, *weights, name=layer.name, K=depth, N=columns, bits=4, block_size=size)

        def make() -> list[ir.Value]:
            """In the layer's own graph: onnxruntime refuses a body that dequantizes 4-bit weights from outside it."""
            codes, uint4 = blocks.codes.reshape(-1, columns), ir.DataType.UINT4
            typed = (codes, uint4), (scale, FLOAT), (zero, uint4)
            return [self._constant(array, dtype, layer.node.graph) for array, dtype in typed]

        if missing := -depth % size:  # OpenVINO takes only whole blocks.
            pads, fill, axes = map(self._constant, (np.array([0, missing]), np.zeros((), np.float32), np.array([-1])))
            x = self._op("Pad", x, pads, fill, axes)
        parts = self._once((recipe.form, layer.node.graph, *Weights.key(layer, recipe)), make)
        return self._op("MatMul", x, self._op("DequantizeLinear", *parts, axis=0, block_size=size), name=layer.name)
