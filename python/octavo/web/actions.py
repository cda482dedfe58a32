"""Decides who can compute each node: one of our operators, the walker, or only onnxruntime-web.

The *walker* is the JavaScript that runs a plan's actions in order. A *crossing* is one call from it to onnxruntime-web.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import onnx_ir as ir

from octavo import _native
from octavo.graph.queries import DOMAIN, attribute, is_constant, kind, present, source
from octavo.graph.shapes.dims import Dim, Symbol, dims_of
from octavo.graph.shapes.size_values import CONTENT, INTEGERS
from octavo.web import light
from octavo.web.container import TYPE_NAMES

_VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


@dataclass(eq=False)
class Action:
    """How one node is computed.

    An "operator" runs in WebAssembly, and a "foreign" node in onnxruntime-web. The walker itself does the other two:
    a "view" gives its input other dims, and "sizes" are integers that follow from dims.
    """

    kind: Literal["operator", "view", "sizes", "foreign"]
    node: ir.Node
    inputs: list[ir.Value | None]
    fields: dict[str, Any] = field(default_factory=dict)
    runs_anywhere: bool = False  # onnxruntime-web can run the node too, from the same inputs.
    is_fixed: bool = False  # Its results follow from constants.


def find_actions(graph: ir.Graph) -> list[Action]:
    """One for each node, in order. Some may turn out not to be needed."""
    sizes = _SizeSources()
    for value in graph.inputs:
        sizes.offer(value)
    actions = []
    after_ours, walker_holds, foreign, fixed = (set[ir.Value]() for _ in range(4))
    for node in graph:
        varying = {value for value in present(node.inputs) if not is_constant(value) and value not in fixed}
        follows_ours = not after_ours.isdisjoint(varying)
        action = _as_ours(node) or sizes.compute(node, follows_ours) or _as_view(node) or _as_shape(node)
        # A node that reads only onnxruntime-web's results stays there, where it may be fused. That adds no crossing.
        continues = varying <= foreign and any(len(value.uses()) == 1 for value in varying)
        if action is None and not continues:
            action = _as_light(node)
        actions.append(action := action or Action("foreign", node, list(node.inputs)))
        if action.kind == "foreign":
            foreign.update(node.outputs)
        if not varying and (action.runs_anywhere or kind(node) == "DequantizeLinear"):
            action.is_fixed = True
            fixed.update(node.outputs)
        if follows_ours or node.domain == DOMAIN:
            after_ours.update(node.outputs)
        if node.domain == DOMAIN or (action.kind == "view" and action.inputs[0] in walker_holds):
            walker_holds.update(node.outputs)
            for value in node.outputs:
                sizes.offer(value)
    return actions


def _as_ours(node: ir.Node) -> Action | None:
    if node.domain != DOMAIN:
        return None
    return Action("operator", node, list(node.inputs), {"op": node.op_type, "attributes": node.attributes.values()})


def _as_light(node: ir.Node) -> Action | None:
    if (found := light.spell(node)) is None:
        return None
    fields = {"op": found.op, "attributes": [*found.attributes, ir.AttrInt64("format", _native.FORMAT)]}
    return Action("operator", node, found.inputs, fields, runs_anywhere=True)


def _as_shape(node: ir.Node) -> Action | None:
    if kind(node) != "Shape" or (dims := dims_of(source(node))) is None or node.outputs[0].dtype is None:
        return None
    axes = range(len(dims))[attribute(node, "start", 0) : attribute(node, "end")]
    fields = {"dims": [len(axes)], "items": [{"factor": "1", "axes": [[0, axis]]} for axis in axes]}
    return Action("sizes", node, [source(node)], fields, runs_anywhere=True)


def _as_view(node: ir.Node) -> Action | None:
    name = kind(node)
    if not (name in _VIEWS or (name == "Transpose" and _moves_nothing(node))):
        return None
    if not isinstance(source(node).type, ir.TensorType) or source(node).dtype not in TYPE_NAMES:
        return None
    if source(node).dtype == ir.DataType.STRING and is_constant(source(node)):
        return None
    known = ("allowzero", "axes", "axis", "perm", "shape")
    fields = {key: attribute(node, key) for key in known if key in node.attributes}
    return Action("view", node, list(node.inputs), {"op": name, **fields}, runs_anywhere=True)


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
