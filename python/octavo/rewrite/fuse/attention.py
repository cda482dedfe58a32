"""MatMul, scale, masks, Softmax and MatMul become Attention, which reads q, k and v from before their Transposes."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from octavo.graph.editor import Builder, Editor, like
from octavo.graph.queries import (
    FLOAT,
    attribute,
    is_constant,
    is_private,
    kind,
    opset,
    present,
    producer,
    scalar,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import Dims, dims_of, is_on_last_axis, rank_of
from octavo.rewrite.emit.attention import RelativeTerm, Scores, earliest_views, emit_attention
from octavo.rewrite.match.causal_masks import triangle_of
from octavo.rewrite.match.head_views import View, scalar_factor
from octavo.rewrite.match.relative_terms import addends, match_lookup
from octavo.rewrite.match.weights import read_weight

_ABSORBS = -1e30  # A score added to this is lost in rounding, and its weight is 0 beside any ordinary score's.
_MOST_NODES_BETWEEN = 8  # From the first product to the Softmax.
_TOKENS_FIRST = {3: [1, 0, 2], 4: [0, 2, 1, 3]}  # For each rank, the Transpose that puts the tokens before the heads.


class _Addend(NamedTuple):
    value: ir.Value
    factor: float
    rank: int | None  # Of the scores where it is added.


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


def _read_scores(path: list[tuple[ir.Node, int]]) -> tuple[Scores, list[_Addend]] | None:
    """The biases come apart from the rest, since they still need nodes of their own."""
    scores, biases = Scores(), list[_Addend]()
    for node, index in path:
        name = kind(node)
        if name == "Add":
            if scores.mask is not None and biases and not scores.fills_first:
                return None
            scores.fills_first = scores.mask is not None
            biases.append(_Addend(source(node, 1 - index), 1.0, rank_of(node.outputs[0])))
        elif name == "Where":
            fill = scalar(node.inputs[3 - index], rank_of(source(node, index)) or 0)
            if scores.mask is not None or fill is None or math.isnan(fill):
                return None
            scores.mask, scores.fill, scores.fills_where_true = source(node), fill, index == 2
        elif name != "Reshape":
            scaled = scalar_factor(node)
            if scaled is None or scores.mask is not None:
                return None
            scores.scale *= scaled[1]
            biases = [bias._replace(factor=bias.factor * scaled[1]) for bias in biases]
    return scores, biases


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


def _is_shared(mask: ir.Value) -> bool:
    """Whether every sequence and head has the same."""
    dims = dims_of(mask)
    return dims is not None and all(size == 1 for size in dims[:-2])


class _Match:
    def __init__(self, softmax: ir.Node, path: list[tuple[ir.Node, int]], scores: Scores) -> None:
        self.scores, self.first = scores, path[0][0]
        self.nodes = [*(node for node, _ in path), softmax]
        self.masking = [node for node, _ in path if kind(node) in {"Add", "Where"}]
        self.is_lifted = False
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

    def take_second_fill(self) -> None:
        """DeBERTa fills the masked weights with 0 again, so that a row that is masked entirely gives zeros."""
        scores, node = self.scores, sole_consumer(self.result, "Where")
        filled = 1 if scores.fills_where_true else 2
        if node is None or node.inputs[0] is not scores.mask or node.inputs[3 - filled] is not self.result:
            return
        if scalar(node.inputs[filled], 2) == 0 and scores.fill <= _ABSORBS and not scores.fills_first:
            scores.fill, scores.zeroes_masked_rows = -math.inf, True
            self.take(node)

    def take_biases(self, build: Builder, biases: list[_Addend], views: list[View]) -> None:
        flat, (q, k, _) = dims_of(self.first.outputs[0]) or (), views
        for value, factor, rank in biases:
            is_merged = self.is_lifted and rank == 3
            lookups = [match_lookup(*term, q, k, flat) for term in addends(value, factor)] if is_merged else []
            sides = {lookup.side for lookup in lookups if lookup} - self.scores.relative.keys()
            if lookups and len(sides) == len(lookups) and not self.scores.fills_first:
                for lookup in filter(None, lookups):
                    table = (
                        build.op("Transpose", lookup.table, perm=[0, 2, 1]) if lookup.is_transposed else lookup.table
                    )
                    self.scores.relative[lookup.side] = RelativeTerm(table, lookup.index, lookup.scale)
                continue
            bias = value if factor == 1 else build.op("Mul", value, np.float32(factor))
            if is_merged and not _is_shared(value) and q.split and isinstance(heads := q.split[1], int):
                bias = build.reshape(build.unsqueeze(bias, 1), -1, heads, 0, 0)
            self.scores.biases.append(bias)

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
        # The first size of a Reshape follows from the others. Behind a mask, it has a symbol of its own.
        for node in self.nodes:
            is_usual = (dims_of(node.outputs[0]) or ())[1:] in {flat[1:], (split[1], *flat[1:])}
            if kind(node) == "Reshape" and not is_usual:
                return False
        for node in (node for node in self.masking if rank_of(node.outputs[0]) != 4):
            # A bias that is added while the two axes are one is split likewise.
            can_split = kind(node) == "Add" and isinstance(split[1], int)
            for value in (x for x in present(node.inputs) if x.producer() not in self.nodes and not _is_shared(x)):
                if not can_split or (dims_of(value) or ())[:-2] != flat[:1]:
                    return False
        if (dims_of(reshape.outputs[0]) or ())[1:] != (split[1], *(dims_of(self.result) or ())[1:]):
            return False
        self.take(reshape)
        self.is_lifted = True
        return True


def fuse_attention(editor: Editor, node: ir.Node) -> bool:
    if kind(node) != "Softmax" or source(node).dtype != FLOAT or not is_on_last_axis(node, opset(node)):
        return False
    path = _path_to_product(source(node), _MOST_NODES_BETWEEN)
    found = None if path is None else _read_scores(path[1:])
    if path is None or found is None:
        return False
    scores, biases = found
    match = _Match(node, path, scores)
    match.take_nan_guard()
    match.take_second_fill()
    if reshape := sole_consumer(match.result, "Reshape"):
        match.take(reshape)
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
    tokens_first = transpose is not None and list(attribute(transpose, "perm", ())) == _TOKENS_FIRST.get(rank)
    if transpose is not None and tokens_first:
        match.take(transpose)
    # Products of quantized tensors belong to the integer operators, and a mask must not be made from the scores.
    inputs = [
        *(view.value for view in views),
        *(bias.value for bias in biases),
        *([scores.mask] if scores.mask else []),
    ]
    if not is_private(match.nodes, match.result) or any(value.producer() in match.nodes for value in inputs):
        return False
    if all(producer(value, "DequantizeLinear") for value in match.first.inputs):
        return False
    build = editor.before(match.nodes[-1])
    match.take_biases(build, biases, views)
    _recognize_causal(scores, dims_of(match.first.outputs[0]) or ())
    fused = emit_attention(build, views, scores, like(match.result), rank, tokens_first)
    fused.name = match.first.name or fused.name
    editor.replace(match.result, fused.outputs[0])
    return True
