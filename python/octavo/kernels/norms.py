"""Normalizations in float32."""

from octavo.format.epilogue import STORE, encode
from octavo.kernels.arguments import Activation, Floats, Tensor, activation_steps, floats, integer, number
from octavo.kernels.operator import Operator


def _norm(
    x: Tensor,
    residual: Tensor | None,
    gain: Tensor | None,
    bias: Tensor | None,
    out: Tensor | None,
    threads: int,
    **attributes: object,
) -> Floats:
    given = {"x": x, "residual": residual, "gain": gain, "bias": bias}
    inputs = {name: floats(name, array) for name, array in given.items() if array is not None}
    return Operator("Norm", gives_floats=True, **attributes)(threads, out, **inputs)


def layer_norm(
    x: Tensor,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    residual: Tensor | None = None,
    out: Tensor | None = None,
    threads: int = 1,
) -> Floats:
    """LayerNorm of x + residual over the last axis."""
    return _norm(x, residual, gain, bias, out, threads, centered=True, inner_epsilon=number("epsilon", epsilon))


def rms_norm(
    x: Tensor,
    gain: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    residual: Tensor | None = None,
    out: Tensor | None = None,
    threads: int = 1,
) -> Floats:
    """RMSNorm of x + residual over the last axis."""
    return _norm(x, residual, gain, None, out, threads, inner_epsilon=number("epsilon", epsilon))


def group_norm(
    x: Tensor,
    groups: int,
    gain: Tensor,
    bias: Tensor,
    *,
    epsilon: float = 1e-5,
    activation: Activation | None = None,
    out: Tensor | None = None,
    threads: int = 1,
) -> Floats:
    """GroupNorm of [batch, channels, ...]. With a group for each channel it is InstanceNorm."""
    operator = Operator(
        "GroupNorm",
        groups=integer("groups", groups),
        epsilon=number("epsilon", epsilon),
        **encode([*activation_steps(activation), STORE]),
    )
    return operator(threads, out, x=floats("x", x), gain=floats("gain", gain), bias=floats("bias", bias))
