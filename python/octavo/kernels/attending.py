"""Attention in float32."""

import math

import numpy as np

from octavo.kernels.arguments import Floats, Tensor, checked, flag, floats, number
from octavo.kernels.operator import Operator

_ALIGNS_THE_ENDS = 2  # The value of `causal` with which the last query sees the last key.


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    out: Tensor | None = None,
    threads: int = 1,
) -> Floats:
    """Scaled dot-product attention on [batch, heads, tokens, depth]. k and v may have fewer heads than q.

    A float mask is added to the scores, and a boolean one keeps those where it is true. With `causal`, the last query
    sees every key and each earlier query sees one key fewer. A row that sees no key gives zeros.
    """
    q, k, v = floats("q", q), floats("k", k), floats("v", v)
    mask = None if mask is None else checked("mask", mask, np.float32, np.bool)
    has_sizes = q.ndim == k.ndim == 4 and q.size > 0 and k.size > 0  # Other shapes are the operator's to judge.
    if scale is None:
        scale = 1 / math.sqrt(q.shape[-1]) if has_sizes else 1.0
    operator = Operator(
        "Attention",
        **dict.fromkeys(["q_axes", "k_axes", "v_axes"], (0, 1, 2, 3)),
        group=max(1, q.shape[1] // k.shape[1]) if has_sizes else 1,
        scale=number("scale", scale),
        causal=_ALIGNS_THE_ENDS if flag("causal", causal) else 0,
        zeroes_masked_rows=True,
    )
    role = "mask" if mask is not None and mask.dtype == np.bool else "bias"
    return operator(threads, out, q=q, k=k, v=v, **{role: mask})
