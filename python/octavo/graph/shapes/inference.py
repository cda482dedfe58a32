"""Types and dims of a node's outputs, from those of its inputs.

ONNX infers one node at a time, with our symbols standing in for names, and shape_rules.py sharpens the answer. Shapes
that the model declares for inner values are not used: they are often left over from the sample that it was traced on.
"""

import onnx
import onnx_ir as ir

from octavo.graph.queries import (
    FLOAT,
    MICROSOFT,
    SMALL,
    UINT8,
    attribute,
    is_constant,
    kind,
    operand,
    opset,
    present,
    source,
    subgraphs,
)
from octavo.graph.shapes.dims import Dim, Dims, Symbol, describe, dims_of, rank_of
from octavo.graph.shapes.rules import RULES
from octavo.graph.shapes.size_values import trace_content

_MOST_AXES = 12  # As in csrc/base/tensor.h.


def describe_inputs(graph: ir.Graph, is_main: bool) -> None:
    """onnxruntime checks the model's feeds against fixed sizes, but not a subgraph's."""
    for value in graph.inputs:
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            fixed = [size if is_main and isinstance(size, int) and size >= 0 else Symbol() for size in value.shape]
            describe(value, None, fixed)


def infer(node: ir.Node) -> None:
    name = kind(node)
    if name in {"QuantizeLinear", "DequantizeLinear"}:
        _infer_quantizer(node)
    elif bodies := subgraphs(node):
        _infer_control_flow(node, bodies)
    elif not node.domain:
        _infer_standard(node)
    elif node.domain == MICROSOFT and node.inputs and node.inputs[0] is not None and node.outputs:
        _infer_contrib(node)
    if (rank := max((rank_of(value) or 0 for value in (*node.inputs, *node.outputs)), default=0)) > _MOST_AXES:
        node.meta.update({"opaque": True, "reason": f"it has {rank} axes, and Octavo handles {_MOST_AXES}"})


def _infer_quantizer(node: ir.Node) -> None:
    """By hand, since normalizers write per-axis ones into models of any opset."""
    x, scale, zero = (operand(node, i) for i in range(3))
    if x is None or scale is None or len(node.outputs) != 1 or len(node.inputs) > 3:
        node.meta["opaque"] = True
        return
    default = scale.dtype if node.op_type == "DequantizeLinear" else UINT8 if zero is None else zero.dtype
    chosen = attribute(node, "output_dtype", 0)
    describe(node.outputs[0], ir.DataType(chosen) if chosen else default, dims_of(x))


def _infer_control_flow(node: ir.Node, bodies: list[ir.Graph]) -> None:
    if kind(node) != "If" or any(len(body.outputs) != len(node.outputs) for body in bodies):
        return
    for index, output in enumerate(node.outputs):
        results = [body.outputs[index] for body in bodies]
        if not all(isinstance(result.type, ir.TensorType) for result in results):
            continue
        a, b = dims_of(results[0]), dims_of(results[-1])
        alike = a is not None and b is not None and len(a) == len(b)
        dims = [x if x == y else Symbol() for x, y in zip(a or (), b or (), strict=True)] if alike else None
        describe(output, results[0].dtype, dims)


def _infer_contrib(node: ir.Node) -> None:
    """The contrib operators that stay in transformers. Other ones' outputs have the types that the model declares."""
    x = source(node)
    dims = dims_of(x)
    if node.op_type in {"BiasGelu", "FastGelu", "Gelu", "QLinearSoftmax", "QuickGelu", "RotaryEmbedding"}:
        describe(node.outputs[0], x.dtype, dims)
    elif node.op_type in {"Attention", "GroupQueryAttention", "MultiHeadAttention"}:
        describe(node.outputs[0], x.dtype, dims and (*dims[:2], Symbol()))
    elif node.op_type in {"EmbedLayerNormalization", "QEmbedLayerNormalization"} and (table := operand(node, 2)):
        width = dims_of(table)
        describe(
            node.outputs[0], FLOAT if node.op_type[0] == "Q" else table.dtype, dims and width and (*dims, width[-1])
        )
        for lengths in node.outputs[1:2]:
            describe(lengths, ir.DataType.INT32, dims and dims[:1])


def _infer_standard(node: ir.Node) -> None:
    if not onnx.defs.has(node.op_type, opset(node)):
        node.meta["opaque"] = True
        return
    symbols: dict[str, Symbol] = {}
    inputs = present(node.inputs)
    schema = onnx.defs.get_schema(node.op_type, opset(node))
    proto = ir.serde.serialize_node(node)
    if any(value.type is None for value in inputs):
        _deduce_input_types(node, schema)
    try:
        if all(isinstance(value.type, ir.TensorType) for value in inputs):
            types = {value.name or "": _type_proto(value, symbols) for value in inputs}
            small = [v for v in inputs if is_constant(v) and v.const_value is not None and v.const_value.size <= SMALL]
            data = {v.name or "": ir.serde.serialize_tensor(v.const_value) for v in small if v.const_value is not None}
            results = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
        else:
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset(node)}
            onnx.checker.check_node(proto, context)
            return
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        # It is left as it is, for onnxruntime to run or to refuse.
        node.meta["opaque"] = True
        return
    for value in node.outputs:
        result = results.get(value.name or "")
        if result is not None and result.HasField("tensor_type") and result.tensor_type.elem_type:
            describe(value, ir.DataType(result.tensor_type.elem_type), _read_dims(result, symbols))
    _sharpen(node)


def _deduce_input_types(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    """After an operator that we do not know, a value's type can still follow from what reads it."""
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    pairs = [
        (value, formal.type_str)
        for value, formal in zip(node.inputs, schema.inputs, strict=False)
        if value is not None and formal.is_homogeneous
    ]
    known = {name: value.dtype for value, name in pairs if isinstance(value.type, ir.TensorType)}
    for value, name in pairs:
        if value.type is None and (dtype := FLOAT if allowed.get(name) == ["tensor(float)"] else known.get(name)):
            value.dtype = dtype


def _sharpen(node: ir.Node) -> None:
    first = node.outputs[0]
    if (rule := RULES.get(node.op_type)) and (dims := rule(node)) is not None:
        describe(first, None, dims)
    if (content := trace_content(node)) is not None and content.ndim <= 1:
        describe(first, None, content.shape).meta["content"] = content


def _type_proto(value: ir.Value, symbols: dict[str, Symbol]) -> onnx.TypeProto:
    dims = dims_of(value)
    symbols.update({repr(dim): dim for dim in dims or () if isinstance(dim, Symbol)})
    shape = None if dims is None else [dim if isinstance(dim, int) else repr(dim) for dim in dims]
    return onnx.helper.make_tensor_type_proto(int(value.dtype or 0), shape)


def _read_dims(result: onnx.TypeProto, symbols: dict[str, Symbol]) -> Dims | None:
    def read(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        return (
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else symbols.get(dim.dim_param) or Symbol()
        )

    return tuple(map(read, result.tensor_type.shape.dim)) if result.tensor_type.HasField("shape") else None
