"""InstanceNorm and GroupNorm become GroupNorm. Exporters spell the latter as an InstanceNorm between two Reshapes."""

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.editor import Editor
from octavo.graph.queries import FLOAT, attribute, kind, other_operand, producer, sole_consumer, source
from octavo.graph.shapes.dims import Dims, dims_of
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.match.quantized import float_constant


def _per_channel(value: ir.Value, dims: Dims) -> Array | None:
    array = float_constant(value)
    if array is None or array.ndim > len(dims):
        return None
    shape = (1,) * (len(dims) - array.ndim) + array.shape
    return array.reshape(-1) if array.size == shape[1] and shape[1] in {1, dims[1]} else None


def _ungrouped(x: ir.Value, result: ir.Value, groups: int) -> tuple[ir.Value, ir.Value] | None:
    before, after = producer(x, "Reshape"), sole_consumer(result, "Reshape")
    if before is None or after is None:
        return None
    outer, inner = dims_of(source(before)), dims_of(x)
    if not outer or not inner or len(outer) < 2 or dims_of(after.outputs[0]) != outer or inner[0] != outer[0]:
        return None
    return (source(before), after.outputs[0]) if isinstance(outer[1], int) and outer[1] % groups == 0 else None


def fuse_group_norm(editor: Editor, node: ir.Node) -> bool:
    if kind(node) not in {"InstanceNormalization", "GroupNormalization"} or source(node).dtype != FLOAT:
        return False
    x, result = source(node), node.outputs[0]
    gain, bias = float_constant(node.inputs[1]), float_constant(node.inputs[2])
    if gain is None or bias is None or gain.ndim != 1 or gain.shape != bias.shape or gain.size == 0:
        return False
    groups = attribute(node, "num_groups", gain.size)
    if kind(node) == "InstanceNormalization":
        x, result = _ungrouped(x, result, groups) or (x, result)
    dims = dims_of(x) or ()
    channels = dims[1] if len(dims) > 1 and isinstance(dims[1], int) else gain.size
    if groups < 1 or channels % groups or gain.size not in {groups, channels}:
        return False
    gain, bias = (np.repeat(array, channels // array.size) for array in (gain, bias))
    while len(dims) > 1 and (consumer := sole_consumer(result, "Mul", "Add")):
        row = _per_channel(other_operand(consumer, result), dims)
        if row is None:
            break
        gain, bias = (gain * row, bias * row) if kind(consumer) == "Mul" else (gain, bias + row)
        result = consumer.outputs[0]
    fused = editor.before(node).ours(
        "GroupNorm",
        {"x": x, "gain": gain, "bias": bias},
        [(FLOAT, dims_of(x))],
        groups=groups,
        epsilon=attribute(node, "epsilon", 1e-5),
    )
    with_drafts(fused, Draft()).name = node.name or fused.name
    editor.replace(result, fused.outputs[0])
    return True
