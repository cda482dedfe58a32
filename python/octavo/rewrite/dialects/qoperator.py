"""The QOperator dialect becomes the Q/DQ form: each operator is its float twin between quantizers, by definition.

A node is only rewritten if the lowering will take it, since the float form would be slower than the original.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Editor
from octavo.graph.queries import FLOAT, MICROSOFT, attribute, constant, is_constant, kind, operand
from octavo.graph.shapes.dims import dims_of, is_on_last_axis, rank_of
from octavo.rewrite.dialects.dynamic import dequantized_weight, matmul_weight
from octavo.rewrite.lower.conv import read_convolution
from octavo.rewrite.lower.product import DEEPEST_EXACT_SUM, product_matrix
from octavo.rewrite.match.quantized import Grid, Refusal, make_grid
from octavo.rewrite.match.weights import Weight, make_weight

_ONE_INPUT = {"Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "ReduceMean", "Softmax"}


def expand_qoperator(editor: Editor, node: ir.Node) -> bool:
    name = kind(node).removeprefix(f"{MICROSOFT}.")
    twin = "Gemm" if name == "QGemm" else name.removeprefix("QLinear") if name.startswith("QLinear") else ""
    if twin not in {"Conv", "MatMul", "Gemm", "Add", "Mul", "Concat", *_ONE_INPUT} or len(node.outputs) != 1:
        return False
    if attribute(node, "channels_last", 0):
        return editor.refuse(node, "onnxruntime has already given it its own layout")
    if twin == "Softmax" and not is_on_last_axis(node, attribute(node, "opset", 1)):
        return False
    refusal = _Expansion(editor, node, twin).expand()
    return True if refusal is None else editor.refuse(node, refusal.reason)


class _Expansion:
    def __init__(self, editor: Editor, node: ir.Node, twin: str) -> None:
        self.editor, self.node, self.twin, self.build = editor, node, twin, editor.before(node)
        self.inputs = [operand(node, i) for i in range(max(9, len(node.inputs)))]

    def expand(self) -> Refusal | None:
        twin, given = self.twin, self.inputs
        is_product = twin in {"Conv", "MatMul", "Gemm"}
        has_weight = is_product and (twin == "Conv" or is_constant(given[3]))
        starts = (
            range(2, len(self.node.inputs), 3)
            if twin == "Concat"
            else [0]
            if twin in _ONE_INPUT or has_weight
            else [0, 3]
        )
        output = 0 if twin == "Concat" else 3 if twin in _ONE_INPUT else 7 if twin == "Gemm" else 6
        sides = [(operand(self.node, i), *self.pair(i + 1)) for i in starts]
        if not sides or sides[0][0] is None:
            return Refusal("it has no input")
        scale, zero = self.pair(output)
        dtype = sides[0][0].dtype if zero is None else zero.dtype
        target = None if twin == "Gemm" and scale is None else make_grid(scale, zero, dtype)
        grids = [make_grid(s, z, None if codes is None else codes.dtype) for codes, s, z in sides]
        weight = self.read_weight(sides[0][0]) if has_weight else self.check_activations() if is_product else None
        for found in (*grids, target, weight):
            if isinstance(found, Refusal):
                return found
        if any(s is None or s.dtype != FLOAT for _, s, _ in sides):
            return Refusal("its scales are not float32")
        bias = given[8] if twin == "Conv" else given[6] if twin == "Gemm" else None
        if bias is not None and (not is_constant(bias) or not isinstance(weight, Weight)):
            return Refusal("its bias or its weight is not constant")

        known = [grid for grid in grids if isinstance(grid, Grid)]
        floats: list[Any] = [
            self.build.op("DequantizeLinear", codes, *grid.operands(None if codes is None else codes.dtype))
            for (codes, _, _), grid in zip(sides, known, strict=True)
        ]
        if isinstance(weight, Weight):
            floats.append(dequantized_weight(self.build, weight, self.weight_axis))
            if (sums := constant(bias)) is not None:
                unit = weight.scale.reshape(-1).astype(np.float64) * known[0].scale * attribute(self.node, "alpha", 1.0)
                floats.append((sums * unit).astype(np.float32))
        y = self.float_twin(floats)
        self.editor.replace(
            self.node.outputs[0],
            self.build.op("QuantizeLinear", y, *target.operands(dtype)) if isinstance(target, Grid) else y,
        )
        return None

    def pair(self, index: int) -> tuple[ir.Value | None, ir.Value | None]:
        return operand(self.node, index), operand(self.node, index + 1)

    @property
    def weight_axis(self) -> int:
        return 0 if self.twin == "Conv" or attribute(self.node, "transB", 0) else -1

    def read_weight(self, x: ir.Value) -> Weight | Refusal:
        if self.twin == "MatMul":
            return matmul_weight(x, self.inputs[3], constant(self.inputs[4]), self.inputs[5])
        weight = make_weight(self.inputs[3], constant(self.inputs[4]), self.inputs[5], self.weight_axis)
        if isinstance(weight, Refusal):
            return weight
        if self.twin == "Conv":
            found: object = read_convolution(self.node, x, weight)
        else:
            found = product_matrix(weight.transposed() if self.weight_axis == 0 else weight)
        return found if isinstance(found, Refusal) else weight

    def check_activations(self) -> Refusal | None:
        a, b = dims_of(self.inputs[0]) or (), dims_of(self.inputs[3]) or ()
        if min(len(a), len(b)) < 2:
            return Refusal("an input may have fewer than two axes")
        depth = a[0 if attribute(self.node, "transA", 0) else -1]
        return Refusal("a sum could overflow 32 bits") if isinstance(depth, int) and depth > DEEPEST_EXACT_SUM else None

    def float_twin(self, floats: Sequence[Any]) -> ir.Value:
        attributes: dict[str, Any] = {
            name: item for name, item in self.node.attributes.items() if name != "channels_last"
        }
        if self.twin == "ReduceMean" and self.editor.model.opset_imports.get("", 18) >= 18 and "axes" in attributes:
            floats = [*floats, np.array(attributes.pop("axes").value, np.int64)]
        if self.twin == "Softmax":
            attributes = {"axis": (rank_of(floats[0]) or 0) - 1}
        twin = self.build.node(self.twin, *floats, **attributes)
        twin.name = self.node.name or twin.name
        return twin.outputs[0]
