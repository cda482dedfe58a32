"""onnxruntime's GroupQueryAttention becomes CachedAttention, which takes in the norms and rotations of q and k."""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from octavo.graph.editor import Operand
from octavo.graph.queries import (
    FLOAT,
    FLOAT16,
    MICROSOFT,
    attribute,
    is_used,
    operand,
    producer,
    source,
)
from octavo.graph.reasons import NOT_FLOAT, Reason, Remedy
from octavo.graph.shapes.dims import Symbol, dims_of, rank_of
from octavo.rewrite.dialects.spelling import Speller, Spelling
from octavo.rewrite.emit.float32 import before_narrowing, in_float32

_INPUTS = (
    *("q", "k", "v", "past_key", "past_value", "last_places", "total_length", "cos", "sin", "positions", "bias"),
    *("sinks", "k_scale", "v_scale", "q_gain", "k_gain"),
)
_CACHE = ("past_key", "past_value")
_MOST_HEADS, _WIDEST_WINDOW = 2**15, 2**30
# Earlier releases let a window hold one key more.
_COUNTS_OWN_TOKEN = tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 24)


class _Rotation(NamedTuple):
    cos: ir.Value
    sin: ir.Value
    positions: ir.Value | None
    interleaved: bool


def _rotation_of(value: ir.Value, heads: int, depth: int) -> tuple[ir.Value, _Rotation] | None:
    """A RotaryEmbedding on the same heads, as its input and what it does to that."""
    node = producer(value, "RotaryEmbedding", f"{MICROSOFT}.RotaryEmbedding")
    if node is None or rank_of(source(node)) != 3 or attribute(node, "is_packed_batching", 0):
        return None
    cos, sin = (source(node, i + bool(node.domain)) for i in (1, 2))
    positions = operand(node, 1 if node.domain else 3)
    pairs = (dims_of(cos) or (None,))[-1]
    if not isinstance(pairs, int) or attribute(node, "scale", 1.0) != 1:
        return None
    turned, own_heads = attribute(node, "rotary_embedding_dim", 0), attribute(node, "num_heads", 0)
    fits = 2 * pairs == (turned or depth) <= depth and (own_heads == heads or not (own_heads or turned))
    return (source(node), _Rotation(cos, sin, positions, bool(attribute(node, "interleaved", 0)))) if fits else None


def _norm_of(value: ir.Value, depth: int) -> tuple[ir.Value, ir.Value, float] | None:
    """An RMS norm of each head, between two Reshapes, as its input, gain and epsilon."""
    back = producer(value, "Reshape")
    norm = None if back is None else producer(source(back), "RMSNormalization", "SimplifiedLayerNormalization")
    apart = None if norm is None else producer(source(norm), "Reshape")
    if norm is None or apart is None:
        return None
    x, gain, by_head = source(apart), source(norm, 1), dims_of(source(norm)) or ()
    is_by_head = by_head[-1:] == dims_of(gain) == (depth,) and attribute(norm, "axis", -1) in {-1, len(by_head) - 1}
    before, after = dims_of(x) or (), dims_of(value) or ()
    # With the batch and the width the same, so is the number of tokens.
    keeps_shape = len(before) == len(after) == 3 and before[::2] == after[::2]
    return (x, gain, attribute(norm, "epsilon", 1e-5)) if is_by_head and keeps_shape else None


def _why_not(node: ir.Node, inputs: dict[str, ir.Value]) -> Reason | None:
    window, dtype = attribute(node, "local_window_size", -1), inputs["q"].dtype
    if dtype not in {FLOAT, FLOAT16}:
        return NOT_FLOAT
    is_quantized = any(attribute(node, f"{name}_quant_type", "NONE") != "NONE" for name in "kv")
    if is_quantized or inputs.keys() & {"k_scale", "v_scale"}:
        return Reason("its cache is quantized", Remedy.NONE)
    if attribute(node, "sliding_window_cache", 0) and (window < 1 or "past_key" not in inputs or "bias" in inputs):
        return Reason("its cache holds only a window, and it has a bias, no window or no past", Remedy.NONE)
    if any(inputs[name].dtype != dtype for name in _CACHE if name in inputs):
        return Reason("its cache has another type than its queries", Remedy.NONE)
    if attribute(node, "qk_output", 0) or any(map(is_used, node.outputs[3:])):
        return Reason("it gives out its scores", Remedy.NONE)
    if window > 0 and not _COUNTS_OWN_TOKEN:
        return Reason("this onnxruntime gives a window another size than later ones do", Remedy.NONE)
    pairs = ("k", "v"), _CACHE, ("q_gain", "k_gain")
    if (
        any((a in inputs) != (b in inputs) for a, b in pairs)
        or (attribute(node, "do_rotary", 0) == 1 and not {"cos", "sin"} <= inputs.keys())
        or not (window == -1 or (window > 0 and attribute(node, "causal", 1)))
        or not 0 <= attribute(node, "scale", 0.0) < math.inf
        or not 0 <= attribute(node, "softcap", 0.0) < math.inf
    ):
        return Reason("its inputs, window, scale or cap make no sense together", Remedy.FIX_MODEL)
    if "k" in inputs and (dims_of(inputs["k"]) or ())[1:2] == (0,):
        return Reason("it reads another layer's cache, and adds nothing to it", Remedy.NONE)
    return None


def _take_rotations(inputs: dict[str, ir.Value], heads: dict[str, int], depth: int) -> dict[str, Any]:
    """Changes `inputs`, and returns the attributes that go with that. So does `_take_norms`."""
    q, k = (_rotation_of(inputs[name], heads[name], depth) for name in "qk")
    if q is None or k is None or q[1] != k[1]:
        return {}
    cos, sin, positions, interleaved = q[1]
    inputs |= {"q": q[0], "k": k[0], "cos": cos, "sin": sin} | ({"positions": positions} if positions else {})
    return {"interleaved": interleaved, "positions_as_given": True}


def _take_norms(inputs: dict[str, ir.Value], depth: int) -> dict[str, Any]:
    epsilons = {}
    for name in "qk":
        if found := _norm_of(inputs[name], depth):
            inputs[name], inputs[f"{name}_gain"], epsilons[f"{name}_epsilon"] = found
    return epsilons


def _spell(speller: Speller) -> Spelling:
    node, build = speller.node, speller.build
    inputs = {name: value for name, value in zip(_INPUTS, node.inputs, strict=False) if value is not None}
    if reason := _why_not(node, inputs):
        return reason
    dtype, dims = inputs["q"].dtype, dims_of(inputs["q"]) or ()
    heads, kv_heads = attribute(node, "num_heads", 0), attribute(node, "kv_num_heads", 0)
    if len(dims) != 3 or not isinstance(dims[2], int):
        return Reason("the width of its queries is not known", Remedy.DECLARE_SHAPES)
    depth, rest = divmod(dims[2], max(1, heads if "k" in inputs else heads + 2 * kv_heads))
    if not 0 < kv_heads <= heads <= _MOST_HEADS or heads % kv_heads or rest or not depth:
        return Reason("its queries do not divide among its heads", Remedy.FIX_MODEL)

    rotates, has_norms = attribute(node, "do_rotary", 0) == 1, "q_gain" in inputs
    settings: dict[str, Any] = {"interleaved": attribute(node, "rotary_interleaved", 0) == 1}
    for name in () if rotates else ("cos", "sin", "positions"):
        inputs.pop(name, None)
    inputs |= {name: before_narrowing(inputs[name]) or inputs[name] for name in "qk" if name in inputs}
    if has_norms:
        shared = attribute(node, "qk_norm_epsilon", 1e-6)
        settings |= {f"{name}_epsilon": attribute(node, f"{name}_norm_epsilon", shared) for name in "qk"}
    elif "k" in inputs:
        settings |= {} if rotates else _take_rotations(inputs, {"q": heads, "k": kv_heads}, depth)
        settings |= _take_norms(inputs, depth)
    operands: dict[str, Operand] = {name: x if name in _CACHE else in_float32(build, x) for name, x in inputs.items()}
    if "sinks" not in inputs and attribute(node, "smooth_softmax", 0) == 1:
        operands["sinks"] = np.zeros(heads, np.float32)

    # The depth of a cache keeps the name that the model gave it.
    cache = (dims[0], kv_heads, Symbol(), (dims_of(inputs.get("past_key")) or (depth,))[-1])
    fused = build.ours(
        "CachedAttention",
        operands,
        [(FLOAT, (*dims[:2], heads * depth)), (dtype, cache), (dtype, cache)],
        heads=heads,
        kv_heads=kv_heads,
        scale=attribute(node, "scale", 0.0) or 1 / math.sqrt(depth),
        cap=attribute(node, "softcap", 0.0),
        causal=attribute(node, "causal", 1) != 0,
        window=min(max(0, attribute(node, "local_window_size", -1)), _WIDEST_WINDOW),
        evicts=attribute(node, "sliding_window_cache", 0) != 0 or None,
        float16_cache=dtype == FLOAT16,
        **settings,
    )
    results = build.cast(speller.named(fused), dtype), *fused.outputs[1:]
    return {old: new for old, new in zip(node.outputs, results, strict=False) if is_used(old)}


EXPANSIONS = {f"{MICROSOFT}.GroupQueryAttention": _spell}
