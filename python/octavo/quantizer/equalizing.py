"""Factors that move the range of a few large channels out of an activation and into the weights."""

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import both_orders, constant, kind, operand, producer, source

_FREE_RATIO = 1.5  # A channel up to this far above the median is left alone.
_STANDS_OUT = 4
_ROWS = 64
# Which inputs are a norm's gain and its bias.
_NORMS = {
    "LayerNormalization": (1, 2),
    "RMSNormalization": (1, 2),
    "SimplifiedLayerNormalization": (1, 2),
    "com.microsoft.SkipLayerNormalization": (2, 3),
}


def factors_for(sizes: Array, strength: float) -> Array | None:
    """With a strength of 1 the weights take all of a channel's excess, and with 0.5 they share it."""
    if not (sizes > 0).any():
        return None
    excess = np.maximum(sizes / (_FREE_RATIO * np.median(sizes[sizes > 0])), 1)
    return np.asarray(excess**strength, np.float32) if 1.5 < excess.max() < 1e6 else None


def _with_constant(value: ir.Value, op_type: str) -> tuple[ir.Value, Array] | None:
    node = producer(value, op_type)
    return next(((x, c) for x, y in (both_orders(node) if node else ()) if (c := constant(y)) is not None), None)


def _gain_and_bias(x: ir.Value) -> tuple[Array | None, Array | None]:
    while node := producer(x, "Cast", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"):
        x = source(node)
    if (node := producer(x, *_NORMS)) and x is node.outputs[0]:
        gain, bias = _NORMS[kind(node)]
        return constant(operand(node, gain)), constant(operand(node, bias))
    shifted = _with_constant(x, "Add")
    scaled = _with_constant(shifted[0] if shifted else x, "Mul")
    return scaled[1] if scaled else None, shifted[1] if shifted else None


def rows_from_norm(x: ir.Value, channels: int) -> Array | None:
    """Invents rows of a product's input from the gain and bias of the norm before it. None if no channel stands out."""
    gain, bias = _gain_and_bias(x)
    bias = np.zeros(channels, np.float32) if bias is None else bias
    if gain is None or not gain.shape == bias.shape == (channels,) or not np.isfinite([gain, bias]).all():
        return None
    sizes = np.abs(gain)
    is_large = sizes > _STANDS_OUT * np.median(sizes)
    is_shifted = np.abs(bias) > _STANDS_OUT * np.maximum(sizes, np.median(sizes))  # A smaller bias may cancel a mean.
    if not (is_large | is_shifted).any():
        return None
    # Where a trained gain is large, the values that it multiplies are large too.
    noise = (
        np.random.default_rng(0).standard_normal((_ROWS // 2, channels)) * sizes * np.where(is_large, _STANDS_OUT, 1)
    )
    return np.asarray(np.concatenate([noise, -noise]) + bias * is_shifted, np.float32)[..., None]
