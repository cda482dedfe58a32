"""Octavo's Attention node."""

import math
from dataclasses import dataclass, field

import onnx_ir as ir

from octavo.graph.editor import Builder, Description
from octavo.rewrite.match.head_views import DEPTH, TOKEN, View, earliest_view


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


def emit_attention(
    build: Builder, views: list[View], scores: Scores, result: Description, rank: int, tokens_first: bool
) -> ir.Node:
    q, k, v = views
    bias = scores.biases[0] if scores.biases else None
    for more in scores.biases[1:]:
        bias = build.op("Add", bias, more)
    filling = {"fill": scores.fill, "fills_where_true": scores.fills_where_true, "fills_first": scores.fills_first}
    return build.ours(
        "Attention",
        {"q": q.value, "k": k.value, "v": v.value, "bias": bias, "mask": scores.mask},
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
