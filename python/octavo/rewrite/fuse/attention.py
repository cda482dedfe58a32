"""MatMul, scale, masks, Softmax and MatMul become Attention, which reads q, k and v from before their Transposes."""

import math

import onnx_ir as ir

from octavo.graph.editor import Editor, like
from octavo.graph.queries import (
    FLOAT,
    attribute,
    is_constant,
    is_private,
    kind,
    opset,
    producer,
    scalar,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import Dims, dims_of, is_on_last_axis, rank_of
from octavo.rewrite.emit.attention import Scores, earliest_views, emit_attention
from octavo.rewrite.match.causal_masks import triangle_of
from octavo.rewrite.match.head_views import View, scalar_factor
from octavo.rewrite.match.weights import read_weight

_ABSORBS = -1e30  # A score added to this is lost in rounding, and its weight is 0 beside any ordinary score's.
_MOST_NODES_BETWEEN = 8  # The first product and the Softmax.


def _path_to_product(value: ir.Value, budget: int) -> list[tuple[ir.Node, int]] | None:
    """The nodes from a MatMul to `value`, each with the input through which the scores come."""
    node = value.producer()
    name = kind(node)
    if node is None or budget < 0:
        return None
    if name == "MatMul":
        return [(node, 0)]
    for index in {"Add": (0, 1), "Mul": (0, 1), "Div": (0,), "Where": (1, 2), "Reshape": (0,)}.get(name, ()):
        if (path := _path_to_product(source(node, index), budget - 1)) is not None:
            return [*path, (node, index)]
    return None


def _read_scores(path: list[tuple[ir.Node, int]]) -> Scores | None:
    scores = Scores()
    for node, index in path:
        name = kind(node)
        if name == "Add":
            if scores.mask is not None and scores.biases and not scores.fills_first:
                return None
            scores.fills_first = scores.mask is not None
            scores.biases.append(source(node, 1 - index))
        elif name == "Where":
            fill = scalar(node.inputs[3 - index], rank_of(source(node, index)) or 0)
            if scores.mask is not None or fill is None or math.isnan(fill):
                return None
            scores.mask, scores.fill, scores.fills_where_true = source(node), fill, index == 2
        elif name != "Reshape":
            scaled = scalar_factor(node)
            if scaled is None or scores.biases or scores.mask is not None:
                return None
            scores.scale *= scaled[1]
    return scores


def _recognize_causal(scores: Scores, dims: Dims) -> None:
    """Beside another mask, only minus infinity hides a key for certain: a row may be masked entirely."""
    alone = len(scores.biases) + (scores.mask is not None) == 1
    hidden = _ABSORBS if alone else -math.inf
    if (
        scores.mask is not None
        and scores.fill <= hidden
        and (pair := triangle_of(scores.mask, dims)) is not None
        and pair.tolist() == [not scores.fills_where_true, scores.fills_where_true]
    ):
        scores.mask, scores.causal = None, 1
    for bias in list(scores.biases) if scores.mask is None or scores.fills_first else ():
        if (pair := triangle_of(bias, dims)) is not None and pair[0] == 0 and pair[1] <= hidden:
            scores.biases.remove(bias)
            scores.causal = 1


class _Match:
    def __init__(self, softmax: ir.Node, path: list[tuple[ir.Node, int]], scores: Scores) -> None:
        self.scores, self.first = scores, path[0][0]
        self.nodes = [*(node for node, _ in path), softmax]
        self.masking = [node for node, _ in path if kind(node) in {"Add", "Where"}]
        self.result = softmax.outputs[0]

    def take(self, *nodes: ir.Node) -> None:
        self.nodes += nodes
        self.result = nodes[-1].outputs[0]

    def take_nan_guard(self) -> None:
        """Exporters of scaled_dot_product_attention give a row that is masked entirely the weights 0."""
        for node in self.result.consumers():
            test = producer(node.inputs[0], "IsNaN") if kind(node) == "Where" else None
            if test and source(test) is self.result is node.inputs[2] and scalar(node.inputs[1], 2) == 0:
                self.scores.zeroes_masked_rows = self.scores.zeroes_nan_rows = True
                return self.take(test, node)
        return None

    def find_views(self, second: ir.Node) -> list[View] | None:
        operands = source(self.first, 0), source(self.first, 1), source(second, 1)
        if not all(2 <= (rank_of(value) or 0) <= 4 for value in (*operands, self.result)):
            return None

        def views(merged: bool) -> list[View] | None:
            return earliest_views(
                *(View.of(value, transposed=i == 1, merged=merged) for i, value in enumerate(operands))
            )

        if (
            all(rank_of(value) == 3 for value in (*operands, self.result))
            and (lifted := views(True))
            and self.lift(lifted)
        ):
            return lifted
        return None if any(kind(node) == "Reshape" for node in self.nodes) else views(False)

    def lift(self, views: list[View]) -> bool:
        """Whether products over [batch * heads] can run on four axes: all must agree on how that axis splits."""
        split, flat, reshape = views[0].split, dims_of(self.first.outputs[0]), sole_consumer(self.result, "Reshape")
        if split is None or flat is None or reshape is None or any(view.split != split for view in views):
            return False
        for node in self.nodes:
            if kind(node) == "Reshape" and dims_of(node.outputs[0]) not in {flat, (*split, *flat[1:])}:
                return False
        if any(rank_of(node.outputs[0]) != 4 for node in self.masking):
            return False
        if dims_of(reshape.outputs[0]) != (*split, *(dims_of(self.result) or ())[1:]):
            return False
        self.take(reshape)
        return True


def fuse_attention(editor: Editor, node: ir.Node) -> bool:
    if kind(node) != "Softmax" or source(node).dtype != FLOAT or not is_on_last_axis(node, opset(node)):
        return False
    path = _path_to_product(source(node), _MOST_NODES_BETWEEN)
    scores = None if path is None else _read_scores(path[1:])
    if path is None or scores is None:
        return False
    match = _Match(node, path, scores)
    match.take_nan_guard()
    second = sole_consumer(match.result, "MatMul")
    if second is None or second.inputs[0] is not match.result:
        return False
    # A product with a weight is a layer, such as a router's or a classifier's, and has a faster operator.
    if any(is_constant(b) or read_weight(b) for b in (source(match.first, 1), source(second, 1))):
        return False
    match.take(second)
    views = match.find_views(second)
    if views is None:
        return False
    rank = rank_of(match.result) or 0
    transpose = sole_consumer(match.result, "Transpose")
    tokens_first = transpose is not None and list(attribute(transpose, "perm", ())) == {
        3: [1, 0, 2],
        4: [0, 2, 1, 3],
    }.get(rank)
    if transpose is not None and tokens_first:
        match.take(transpose)
    # Products of quantized tensors belong to the integer operators, and a mask must not be made from the scores.
    inputs = [*(view.value for view in views), *scores.biases, *([scores.mask] if scores.mask else [])]
    if not is_private(match.nodes, match.result) or any(value.producer() in match.nodes for value in inputs):
        return False
    if all(producer(value, "DequantizeLinear") for value in match.first.inputs):
        return False
    _recognize_causal(scores, dims_of(match.first.outputs[0]) or ())
    fused = emit_attention(editor.before(match.nodes[-1]), views, scores, like(match.result), rank, tokens_first)
    fused.name = match.first.name or fused.name
    editor.replace(match.result, fused.outputs[0])
    return True
