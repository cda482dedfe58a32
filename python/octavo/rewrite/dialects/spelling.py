"""What every expansion works with. An expansion spells one node of a dialect out as nodes that later stages know."""

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Builder, Editor
from octavo.graph.queries import FLOAT
from octavo.graph.reasons import Reason
from octavo.rewrite.match.weights import WEIGHT, Weight

# The new value for each old one. Otherwise why the node cannot be spelled out, or None if it is of no interest.
Spelling = dict[ir.Value, ir.Value] | Reason | None


class Speller:
    """`build` makes nodes that may stay. Those of `temporary` would be slower than the original, or are not in the
    model's opset: if one of them is not lowered, the expansion is undone."""

    def __init__(self, editor: Editor, node: ir.Node, original: ir.Node) -> None:
        self.editor, self.node, self._original = editor, node, original
        self.move_before(node)

    def move_before(self, anchor: ir.Node) -> None:
        self.build, self.temporary = Builder(self.editor, anchor), Builder(self.editor, anchor, self._original)

    def named(self, node: ir.Node) -> ir.Value:
        """Gives the node that does the work the original's name, for reports. Returns its output."""
        node.name = self.node.name or node.name
        return node.outputs[0]

    def dequantized(self, weight: Weight, axis: int, dtype: ir.DataType | None = FLOAT) -> ir.Value:
        """A weight that has a scale for the tensor, for each index along `axis`, or for each of its blocks."""
        scale, zero = weight.scale, weight.zero
        if not weight.block:
            size = max(scale.size, zero.size)
            scale, zero = (np.broadcast_to(x.reshape(-1), size) for x in (scale, zero))
        inputs = (
            weight.codes,
            scale.astype((dtype or FLOAT).numpy(), copy=False),
            zero.astype(weight.codes.dtype, copy=False),
        )
        value = self.temporary.op("DequantizeLinear", *inputs, axis=axis, block_size=weight.block or None)
        WEIGHT[value] = weight
        return value
