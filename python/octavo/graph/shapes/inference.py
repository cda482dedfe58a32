"""Types and dims of a node's outputs, from those of its inputs, and whether rules may read the node at all.

ONNX infers one node at a time, with our symbols standing in for names, and rules.py sharpens the answer. Shapes that
the model declares for inner values are not used: they are often left over from the sample that it was traced on.
"""

import onnx
import onnx_ir as ir

from octavo.format.operators import MAX_RANK
from octavo.graph.annotations import FAILS_INFERENCE, IS_FOLDABLE, IS_OPAQUE
from octavo.graph.contrib import is_contrib, unknown_part
from octavo.graph.noise import RANDOM
from octavo.graph.queries import (
    FLOAT,
    SMALL,
    UINT8,
    attribute,
    follows_from_constants,
    is_constant,
    kind,
    operand,
    opset,
    present,
    subgraphs,
)
from octavo.graph.reasons import Reason, Remedy, refuse
from octavo.graph.shapes.contrib_rules import infer_contrib
from octavo.graph.shapes.dims import Dim, Dims, Symbol, describe, dims_of, rank_of
from octavo.graph.shapes.rules import RULES, SIZES_AGREE
from octavo.graph.shapes.size_values import CONTENT, trace_content
from octavo.text import squeezed

# onnxruntime keeps a DequantizeLinear for its integer fusions, even that of a constant.
_NEVER_FOLDED = {*RANDOM, "DequantizeLinear", "Dropout"}
_QUANTIZER_ATTRIBUTES = {"axis", "block_size", "output_dtype", "saturate"}
_OLDEST_OPSET = 7  # Before it, broadcasting had other rules.


def describe_inputs(graph: ir.Graph, is_main: bool) -> None:
    """onnxruntime checks the model's feeds against fixed sizes, but not a subgraph's."""
    for value in graph.inputs:
        if value.shape is not None and isinstance(value.type, ir.TensorType):
            fixed = [size if is_main and isinstance(size, int) and size >= 0 else Symbol() for size in value.shape]
            describe(value, None, fixed)


def make_opaque(node: ir.Node, reason: Reason) -> None:
    """The node is left as it is, for onnxruntime to run or to refuse."""
    IS_OPAQUE[node] = True
    refuse(node, reason)


def infer(node: ir.Node) -> None:
    bodies = subgraphs(node)
    if not any(value.name for value in node.outputs):
        make_opaque(node, Reason("it has no output", Remedy.FIX_MODEL))
    elif kind(node) in {"QuantizeLinear", "DequantizeLinear"}:
        _infer_quantizer(node)
    elif bodies:
        _infer_control_flow(node, bodies)
    elif is_contrib(node):
        infer_contrib(node)
    elif not node.domain:
        _infer_standard(node)
    if is_contrib(node) and (part := unknown_part(node)):
        make_opaque(node, Reason(f"it has {part} that Octavo does not know", Remedy.UPGRADE))
    if (rank := max((rank_of(value) or 0 for value in (*node.inputs, *node.outputs)), default=0)) > MAX_RANK:
        make_opaque(node, Reason(f"it has {rank} axes, and Octavo handles {MAX_RANK}", Remedy.NONE))
    if not node.domain and not bodies and node.op_type not in _NEVER_FOLDED:
        IS_FOLDABLE[node] = all(map(follows_from_constants, present(node.inputs)))


def _infer_quantizer(node: ir.Node) -> None:
    """By hand, which is quicker, and serves the contrib operators of the same names too."""
    x, scale, zero = (operand(node, i) for i in range(3))
    if x is None or scale is None or len(node.outputs) != 1 or len(node.inputs) > 3:
        return make_opaque(node, Reason("its inputs or outputs are not those of a quantizer", Remedy.FIX_MODEL))
    default = scale.dtype if node.op_type == "DequantizeLinear" else UINT8 if zero is None else zero.dtype
    chosen = attribute(node, "output_dtype", 0)
    describe(node.outputs[0], ir.DataType(chosen) if chosen else default, dims_of(x))
    if x.type is None and zero is not None and node.op_type == "DequantizeLinear":
        describe(x, zero.dtype, dims_of(x))
    if any(item.value for name, item in node.attributes.items() if name not in _QUANTIZER_ATTRIBUTES):
        make_opaque(node, Reason("it has an attribute that Octavo does not know", Remedy.UPGRADE))
    return None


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
    needed = [node.inputs[0], *(value for body in bodies for value in body.outputs)]
    IS_FOLDABLE[node] = all(map(follows_from_constants, needed))


def _infer_standard(node: ir.Node) -> None:
    if opset(node) < _OLDEST_OPSET:
        return make_opaque(node, Reason(f"the model's opset is older than {_OLDEST_OPSET}", Remedy.EXPORT_NEWER_OPSET))
    if not onnx.defs.has(node.op_type, opset(node)):
        return make_opaque(node, Reason(f"ONNX has no such operator in opset {opset(node)}", Remedy.UPGRADE))
    if opset(node) < 11 and node.op_type in {"Flatten", "Squeeze", "Unsqueeze"}:
        _count_axes_from_the_front(node)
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
            if node.op_type == "Cast":
                describe(node.outputs[0], ir.DataType(attribute(node, "to")), dims_of(inputs[0]))
            return None
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        FAILS_INFERENCE[node] = isinstance(error, onnx.shape_inference.InferenceError)
        return make_opaque(node, Reason(f"ONNX refuses it: {squeezed(error)[:120]}", Remedy.FIX_MODEL))
    for value in node.outputs:
        result = results.get(value.name or "")
        if result is not None and result.HasField("tensor_type") and result.tensor_type.elem_type:
            dims = _read_dims(result, symbols) if node.op_type in SIZES_AGREE else _only_rank(node, result)
            describe(value, ir.DataType(result.tensor_type.elem_type), dims)
    return _sharpen(node)


def _count_axes_from_the_front(node: ir.Node) -> None:
    """onnxruntime's kernels take negative axes in any opset, but ONNX infers wrongly from them before 11."""
    if (rank := rank_of(operand(node, 0))) is None:
        return
    if axes := list(attribute(node, "axes", ())):
        rank += len(axes) if node.op_type == "Unsqueeze" else 0
        node.attributes["axes"] = ir.AttrInt64s("axes", sorted(axis + rank if axis < 0 else axis for axis in axes))
    elif (axis := attribute(node, "axis", 0)) < 0:
        node.attributes["axis"] = ir.AttrInt64("axis", axis + rank)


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
            describe(value, dtype, dims_of(value))


def _sharpen(node: ir.Node) -> None:
    first = node.outputs[0]
    if (rule := RULES.get(node.op_type)) and (dims := rule(node)) is not None:
        describe(first, None, dims)
    if (content := trace_content(node)) is not None and content.ndim <= 1:
        CONTENT[describe(first, None, content.shape)] = content


def _type_proto(value: ir.Value, symbols: dict[str, Symbol]) -> onnx.TypeProto:
    dims = dims_of(value)
    symbols.update({repr(dim): dim for dim in dims or () if isinstance(dim, Symbol)})
    shape = None if dims is None else [dim if isinstance(dim, int) else repr(dim) for dim in dims]
    return onnx.helper.make_tensor_type_proto(int(value.dtype or 0), shape)


def _only_rank(node: ir.Node, result: onnx.TypeProto) -> Dims | None:
    """For the operators that have a rule of ours, ONNX's inference may even stop before the last axis."""
    if node.op_type in RULES or not result.tensor_type.HasField("shape"):
        return None
    return tuple(Symbol() for _ in result.tensor_type.shape.dim)


def _read_dims(result: onnx.TypeProto, symbols: dict[str, Symbol]) -> Dims | None:
    def read(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        return (
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else symbols.get(dim.dim_param) or Symbol()
        )

    return tuple(map(read, result.tensor_type.shape.dim)) if result.tensor_type.HasField("shape") else None
