"""Attention in float32."""

import math

import numpy as np

from octavo.kernels.arguments import (
    Floats,
    Tensor,
    checked,
    flag,
    floats,
    number,
)
from octavo.kernels.operator import Operator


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
    sees every key and each earlier one a key less. A row that sees no key gives zeros.
    """
    q, k, v = floats("q", q), floats("k", k), floats("v", v)
    mask = None if mask is None else checked("mask", mask, np.float32, np.bool)
    whole = q.ndim == k.ndim == 4 and q.size > 0 and k.size > 0
    operator = Operator(
        "Attention",
        **dict.fromkeys(["q_axes", "k_axes", "v_axes"], (0, 1, 2, 3)),
        group=max(1, q.shape[1] // k.shape[1]) if whole else 1,
        scale=number("scale", scale) if scale is not None else 1 / math.sqrt(q.shape[-1]) if whole else 1.0,
        causal=2 * flag("causal", causal),
        zeroes_masked_rows=True,
    )
    role = "mask" if mask is not None and mask.dtype == np.bool else "bias"
    return operator(threads, out, q=q, k=k, v=v, **{role: mask})
