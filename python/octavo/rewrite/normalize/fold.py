"""Computes the constants that rules need to read: shapes, scales, and weights that the graph rearranges or quantizes.

A result must have the bits that onnxruntime's kernel gives. All else is left for onnxruntime to fold.
"""

import math

import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import INT8, UINT8, constant, is_constant, kind, present, scalar, walk
from octavo.graph.shapes.dims import Symbol, fixed_dims
from octavo.graph.shapes.evaluate import APPROXIMATED, EVALUATORS, MOVERS, evaluate
from octavo.graph.shapes.size_values import CONTENT

NUMPY_TYPES = {
    ir.DataType[name]
    for name in ("BOOL", "DOUBLE", "FLOAT", "FLOAT16", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16")
}
_FREE_BYTES = 256  # No more than the node itself takes.
_MOST_GROWN_BYTES = 16384  # A constant may grow to this. Larger ones are small in the file for a reason.
_MOST_COMPUTED_BYTES = 2**22  # Beyond this, only what moves or quantizes a weight is worth the time.
_SPARE_BYTES = 2**24


class Folder:
    """All results together take at most four times the bytes of the model's constants, and a little more."""

    def __init__(self, model: ir.Model) -> None:
        tensors = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
        tensors += [node.attributes.get_tensor("value") for node in walk(model.graph) if kind(node) == "Constant"]
        stored = sum(tensor.nbytes for tensor in tensors if tensor is not None and tensor.dtype in NUMPY_TYPES)
        self._budget = 4 * stored + _SPARE_BYTES

    def fold(self, node: ir.Node) -> Array | None:
        """The node's one output, if it is a constant worth having."""
        name, output = kind(node), node.outputs[0]
        if output.dtype is None or output.dtype not in NUMPY_TYPES:
            return None
        content = CONTENT[output]
        if content is not None and not any(isinstance(x, Symbol) for x in content.flat):
            return content.astype(output.dtype.numpy())
        # A DequantizeLinear is what marks its constant as quantized.
        if name not in EVALUATORS or name in APPROXIMATED or name == "DequantizeLinear":
            return None
        inputs = present(node.inputs)
        if not all(is_constant(value) and value.dtype in NUMPY_TYPES for value in inputs):
            return None
        dims = fixed_dims(output)
        if dims is None or (name == "Pow" and scalar(inputs[1]) == 3):  # onnxruntime cubes by two roundings.
            return None
        if name == "Cast" and inputs[0].dtype in {INT8, UINT8} and len(dims) > 1:
            return None  # With the Mul that scales it, this marks a weight as quantized.
        size = math.prod(dims) * int(output.dtype.itemsize)
        given = sum(value.const_value.nbytes for value in set(inputs) if value.const_value is not None)
        is_costly = name not in MOVERS and name != "QuantizeLinear" and size > _MOST_COMPUTED_BYTES
        if is_costly or size > max(given, _MOST_GROWN_BYTES) or size > max(self._budget, _FREE_BYTES):
            return None
        self._budget -= size
        return evaluate(node, [constant(value, keep=name in MOVERS) for value in node.inputs])
