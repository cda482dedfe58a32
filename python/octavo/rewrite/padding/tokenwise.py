"""Which nodes treat each token by itself, so that they give the same for a token wherever it stands.

A tensor of tokens has its batch on axis 0. Its tokens are on some later axis, which a Transpose may move.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from octavo.graph.queries import FLOAT, INT8, MICROSOFT, UINT8, attribute, integers, kind, named_inputs, opset
from octavo.graph.shapes.dims import dims_of, is_on_last_axis, rank_of
from octavo.graph.shapes.evaluate import ELEMENTWISE
from octavo.rewrite.drafts import PROJECTIONS, is_new
from octavo.rewrite.match.head_views import BATCH, TOKEN

PACKABLE = {FLOAT, UINT8, INT8, ir.DataType.BOOL}
# Not Where, which may put other values than zeros in the padding.
_ELEMENTWISE = {
    *ELEMENTWISE.keys() - {"Where"},
    *("Cos", "Identity", "Selu", "Sin", "Sum"),
    *(f"{MICROSOFT}.{name}" for name in ("BiasGelu", "FastGelu", "QuickGelu")),
}
_REDUCTIONS = {"ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum", "ReduceSumSquare"}


@dataclass(frozen=True)
class Tokenwise:
    axis: int  # Of the tokens, in the outputs.
    # The other inputs that differ from token to token or from sequence to sequence, and so must be packed too.
    others: list[int] = field(default_factory=list)


def find_tokenwise(node: ir.Node, axes: Mapping[ir.Value, int]) -> Tokenwise | None:
    """`axes` has the token axis of each value that is packed."""
    if is_new(node, "Attention"):
        return _attention(node, axes)
    given = {(axes[x], rank_of(x)) for x in node.inputs if x is not None and x in axes}
    (axis, rank), *rest = given or {(1, 3)}  # With none, it is a projection at which packing starts.
    if rest or rank is None or any(dims_of(value) is None for value in node.outputs):
        return None
    if _is_elementwise(node, axis, rank):
        return _with_broadcast(node, axes, axis) if rank_of(node.outputs[0]) == rank else None
    if node.inputs[0] not in axes or any(x in axes for x in node.inputs[1:]):
        return None
    if kind(node) == "Transpose":
        perm = list(attribute(node, "perm", ()))
        return Tokenwise(perm.index(axis)) if perm[:1] == [0] else None
    return Tokenwise(axis) if _keeps_tokens(node, axis, rank) else None


def _attention(node: ir.Node, axes: Mapping[ir.Value, int]) -> Tokenwise | None:
    """It mixes tokens, but knows the packing."""
    inputs = named_inputs(node)
    for name in "qkv":
        view = attribute(node, f"{name}_axes")
        if view[BATCH] != 0 or axes.get(inputs.pop(name)) != view[TOKEN]:
            return None
    if attribute(node, "rank") != 4 or any(value in axes for value in inputs.values()):
        return None
    return Tokenwise(1 if attribute(node, "tokens_first") else 2)


def _is_elementwise(node: ir.Node, axis: int, rank: int) -> bool:
    """As far as the batch and the tokens go: each input is broadcast along those."""
    if is_new(node, *PROJECTIONS):
        return axis < rank - 1
    if is_new(node, "Norm"):
        return bool(axis < rank - attribute(node, "axes"))
    if kind(node) == "Concat":
        return attribute(node, "axis") % rank not in {0, axis}
    if kind(node) in {"QuantizeLinear", "DequantizeLinear"}:
        return dims_of(node.inputs[1]) in {(), (1,)}
    return kind(node) in _ELEMENTWISE or is_new(node, "Combine", "Lookup")


def _with_broadcast(node: ir.Node, axes: Mapping[ir.Value, int], axis: int) -> Tokenwise | None:
    others, rank = [], rank_of(node.outputs[0]) or 0
    for index, value in enumerate(node.inputs):
        if value is None or value in axes:
            continue
        if (dims := dims_of(value)) is None:
            return None
        aligned = (1,) * (rank - len(dims)) + dims
        # A projection's input is packed even if it is one token, since its output must be.
        if (
            (aligned[0], aligned[axis]) != (1, 1)
            or kind(node) == "Concat"
            or (index == 0 and is_new(node, *PROJECTIONS))
        ):
            if value.dtype not in PACKABLE:
                return None
            others.append(index)
    return Tokenwise(axis, others)


def _keeps_tokens(node: ir.Node, axis: int, rank: int) -> bool:
    """For a node with one tensor input, and others that say what to do with it."""
    name, before, after = kind(node), dims_of(node.inputs[0]) or (), dims_of(node.outputs[0]) or ()
    if name in {"Reshape", "Squeeze", "Unsqueeze"}:
        return before[: axis + 1] == after[: axis + 1] and all(isinstance(n, int) and n for n in after[axis + 1 :])
    if name in {"Softmax", "LogSoftmax"}:
        return is_on_last_axis(node, opset(node)) and axis < rank - 1
    if name == "Split":
        return attribute(node, "axis", 0) % rank not in {0, axis}
    if name == "Slice":
        cut = integers(node, "axes", 3)
        return bool(cut) and not {0, axis} & {each % rank for each in cut or ()}
    if name == "Gather":
        return bool(attribute(node, "axis", 0) % rank > axis)
    reduced = integers(node, "axes", 1) if name in _REDUCTIONS else None
    return bool(reduced) and all(each % rank > axis for each in reduced or ())
