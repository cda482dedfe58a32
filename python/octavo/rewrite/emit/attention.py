"""Octavo's Attention node."""

import functools
import math
from dataclasses import dataclass, field

import onnx_ir as ir

from octavo.format.operators import HIDING_BIAS
from octavo.graph.annotations import Annotation
from octavo.graph.editor import Builder, Description
from octavo.rewrite.match.head_views import DEPTH, TOKEN, View, earliest_view

# The sums of a bias with others. Every layer adds the same two, such as a mask and a bias for relative positions.
_SUMS = Annotation[ir.Value, dict[ir.Value, ir.Value] | None]("sums", None)


@dataclass(frozen=True)
class RelativeTerm:
    """Adds `scale` times a token's product with the row of `table` that `index` picks for each pair of tokens."""

    table: ir.Value
    index: ir.Value
    scale: float


@dataclass
class Scores:
    """What happens to q k' before the softmax, in the operator's terms."""

    scale: float = 1.0
    biases: list[ir.Value] = field(default_factory=list)
    mask: ir.Value | None = None
    fill: float = -math.inf
    fills_where_true: bool = False
    fills_first: bool = False
    causal: int = 0
    zeroes_masked_rows: bool = False
    zeroes_nan_rows: bool = False
    relative: dict[str, RelativeTerm] = field(default_factory=dict)  # By "query" and by "key".


def _sum(build: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    sums = _SUMS[a] = _SUMS[a] or {}
    if b not in sums or sums[b].graph is not build.anchor.graph:
        sums[b] = build.op("Add", a, b)
    return sums[b]


def emit_attention(
    build: Builder, views: list[View], scores: Scores, result: Description, rank: int, tokens_first: bool
) -> ir.Node:
    q, k, v = views
    bias = functools.reduce(functools.partial(_sum, build), scores.biases) if scores.biases else None
    filling = {"fill": scores.fill, "fills_where_true": scores.fills_where_true, "fills_first": scores.fills_first}
    inputs = {"q": q.value, "k": k.value, "v": v.value, "bias": bias, "mask": scores.mask}
    for side, term in scores.relative.items():
        inputs |= {f"{side}_table": term.table, f"{side}_index": term.index}
    return build.ours(
        "Attention",
        inputs,
        [result],
        q_axes=q.recipe(),
        k_axes=k.recipe(),
        v_axes=v.recipe(),
        rank=rank,
        tokens_first=tokens_first,
        group=k.group,
        scale=scores.scale * q.factor * k.factor,
        causal=scores.causal,
        zeroes_masked_rows=scores.zeroes_masked_rows,
        zeroes_nan_rows=scores.zeroes_nan_rows,
        skips_hidden=not build.editor.strict and scores.fill <= HIDING_BIAS,
        **{f"{side}_term_scale": term.scale for side, term in scores.relative.items()},
        **(filling if scores.mask else {}),
    )


def earliest_views(q: View, k: View, v: View) -> list[View] | None:
    for repeats in True, False:
        found = (
            earliest_view(q, {DEPTH}, True, False),
            earliest_view(k, {DEPTH, TOKEN}, True, repeats),
            earliest_view(v, {DEPTH, TOKEN}, False, repeats),
        )
        views = [view for view in found if view is not None]
        if len(views) == 3 and views[1].group == views[2].group:
            return views
    return None
