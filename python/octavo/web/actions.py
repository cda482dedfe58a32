"""Decides who can compute each node: one of our operators, the plan's walker itself, or only onnxruntime-web."""

from dataclasses import dataclass, field
from typing import Any, Literal

import onnx_ir as ir

from octavo.graph.queries import DOMAIN, FLOAT, INT8, UINT8, attribute, is_constant, kind, operand, present, source
from octavo.graph.shapes.dims import Dim, Symbol, dims_of
from octavo.graph.shapes.size_values import CONTENT, INTEGERS

_VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


@dataclass(eq=False)
class Action:
    """An operator is ours. A view gives its input other dims. Sizes are a few integers that follow from dims."""

    kind: Literal["operator", "view", "sizes", "foreign"]
    node: ir.Node
    inputs: list[ir.Value | None]
    fields: dict[str, Any] = field(default_factory=dict)


def find_actions(graph: ir.Graph) -> list[Action]:
    """One for each node, in order. Some may turn out not to be needed."""
    sizes = _SizeSources()
    for value in graph.inputs:
        sizes.offer(value)
    actions, after_ours, walker_holds = [], set[ir.Value](), set[ir.Value]()
    for node in graph:
        follows_ours = not after_ours.isdisjoint(present(node.inputs))
        action = _as_operator(node, walker_holds) or sizes.compute(node, follows_ours) or _as_view(node)
        actions.append(action := action or Action("foreign", node, list(node.inputs)))
        if follows_ours or action.kind == "operator":
            after_ours.update(node.outputs)
        if action.kind == "operator" or (action.kind == "view" and action.inputs[0] in walker_holds):
            walker_holds.update(node.outputs)
            for value in node.outputs:
                sizes.offer(value)
    return actions


def _as_operator(node: ir.Node, walker_holds: set[ir.Value]) -> Action | None:
    if node.domain == DOMAIN:
        return Action("operator", node, list(node.inputs), {"op": node.op_type, "attributes": node.attributes.values()})
    # The rewriter leaves a model's first and last quantizer alone. Here, they could cost onnxruntime-web's download.
    if kind(node) == "QuantizeLinear":
        floats, codes = source(node), node.outputs[0]
        is_beside_ours = all(use.node.domain == DOMAIN for use in codes.uses()) and floats.is_graph_input()
    elif kind(node) == "DequantizeLinear":
        codes, floats = source(node), node.outputs[0]
        is_beside_ours = codes in walker_holds
    else:
        return None
    scale, zero = source(node, 1), operand(node, 2)
    is_plain = dims_of(scale) == dims_of(zero) == () and {scale.dtype, floats.dtype} == {FLOAT}
    if not (is_beside_ours and is_plain and codes.dtype in {UINT8, INT8}):
        return None
    fields = {"op": node.op_type.removesuffix("Linear"), "attributes": [ir.AttrInt64("format", 1)]}
    return Action("operator", node, list(node.inputs), fields)


def _as_view(node: ir.Node) -> Action | None:
    name = kind(node)
    if not (name in _VIEWS or (name == "Transpose" and _moves_nothing(node))):
        return None
    if is_constant(source(node)) or not isinstance(source(node).type, ir.TensorType):
        return None
    known = ("allowzero", "axes", "axis", "perm", "shape")
    fields = {key: attribute(node, key) for key in known if key in node.attributes}
    return Action("view", node, list(node.inputs), {"op": name, **fields})


def _moves_nothing(transpose: ir.Node) -> bool:
    dims, order = dims_of(source(transpose)), attribute(transpose, "perm")
    if dims is None or order is None:
        return False
    long_axes = [axis for axis in order if dims[axis] != 1]
    return long_axes == sorted(long_axes)


class _SizeSources:
    """For each symbolic size, the first tensor in the walker's hands that has it."""

    def __init__(self) -> None:
        self._axes: dict[Symbol, tuple[ir.Value, int]] = {}

    def offer(self, value: ir.Value) -> None:
        for axis, dim in enumerate(dims_of(value) or ()):
            if isinstance(dim, Symbol):
                self._axes.setdefault(dim, (value, axis))

    def compute(self, node: ir.Node, follows_ours: bool) -> Action | None:
        """The rewriter has traced the arithmetic that feeds a Reshape, so the walker needs only its result."""
        content = CONTENT[node.outputs[0]] if len(node.outputs) == 1 else None
        if content is None or node.outputs[0].dtype not in INTEGERS:
            return None
        terms = [self._factorize(dim) for dim in content.flat]
        if any(symbol not in self._axes for _, symbols in terms for symbol in symbols):
            return None
        inputs = list(dict.fromkeys(self._axes[symbol][0] for _, symbols in terms for symbol in symbols))
        if not follows_ours and not all(value.is_graph_input() for value in inputs):
            return None  # Waiting for one of our operators could add a crossing.
        items = [
            {"factor": str(factor), "axes": [[inputs.index(v), axis] for v, axis in map(self._axes.__getitem__, found)]}
            for factor, found in terms
        ]
        return Action("sizes", node, list(inputs), {"dims": content.shape, "items": items})

    def _factorize(self, dim: Dim) -> tuple[int, tuple[Symbol, ...]]:
        if not isinstance(dim, Symbol):
            return int(dim), ()
        return (1, (dim,)) if dim in self._axes or not dim.factors else (dim.coefficient, dim.factors)
