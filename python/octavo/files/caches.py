"""The inputs through which a decoder gets the keys and values of earlier tokens. Exporters agree on their names."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from octavo.files.feeds import Feed, declared_sizes
from octavo.format.packing import Array

USES_CACHE = "use_cache_branch"  # Optimum's merged decoders choose a branch by it.
_PAST_OR_PRESENT = re.compile(r"^(past|present)(_key_values)?")
_HEADS = {"GroupQueryAttention": ("num_heads", "kv_num_heads"), "CachedAttention": ("heads", "kv_heads")}
_EVICTION = {
    "GroupQueryAttention": ("sliding_window_cache", "local_window_size"),
    "CachedAttention": ("evicts", "window"),
}


def is_cache(value: ir.Value) -> bool:
    return (value.name or "").startswith("past") and len(declared_sizes(value) or ()) >= 3


def is_token_input(name: str) -> bool:
    """Whether its second axis counts a decoder's new tokens."""
    return name.endswith(("input_ids", "inputs_embeds", "token_type_ids")) and "encoder" not in name


def covers_all_tokens(name: str) -> bool:
    """Whether it is the mask over the cached tokens and the new ones."""
    return name.endswith("attention_mask") and "encoder" not in name


def _width(value: ir.Value | None, budget: int = 3) -> int | None:
    """The last size of a projection's result, to which a bias may have been added."""
    if value is None:
        return None
    if isinstance(size := (declared_sizes(value) or [""])[-1], int):
        return size
    if not budget or (node := value.producer()) is None:
        return None
    if node.op_type == "MatMulNBits":
        return node.attributes.get_int("N")
    operands = {"MatMul": node.inputs[1:], "Add": node.inputs, "Cast": node.inputs}.get(node.op_type, ())
    return next(filter(None, (_width(operand, budget - 1) for operand in operands)), None)


def head_depth(cache: ir.Value) -> int | None:
    """A cache's last size, found from the attention that reads it. onnxruntime-genai's builder does not declare it."""
    for node in cache.consumers():
        if node.op_type in _HEADS and len(node.inputs) > 2:
            heads, kv_heads = (node.attributes.get_int(name) or 1 for name in _HEADS[node.op_type])
            is_packed = node.inputs[2] is None
            if width := _width(node.inputs[0 if is_packed else 2]):
                return width // (heads + 2 * kv_heads if is_packed else kv_heads)
    return None


def fixed_room(cache: ir.Value) -> int | None:
    """How many tokens to make room for in a cache that holds only a sliding window. None for one that grows.

    With twice the window's room, such a cache seldom has to move its tokens.
    """
    for node in cache.consumers():
        flag, window = _EVICTION.get(node.op_type, ("", ""))
        if flag and node.attributes.get_int(flag):
            return 2 * max(1, node.attributes.get_int(window) or 0)
    return None


def cached_tokens(feed: Mapping[str, Array], inputs: Iterable[ir.Value]) -> int:
    """How many earlier tokens a cache that grows holds in this feed."""
    for value in filter(is_cache, inputs):
        name = value.name or ""
        grows = isinstance((declared_sizes(value) or [])[-2], str) and not fixed_room(value)
        if name in feed and "encoder" not in name and grows:
            return int(feed[name].shape[-2])
    return 0


def carried_outputs(graph: ir.Graph) -> dict[str, str]:
    """For each input of the cache, the output that feeds it in the next run. Empty if no run can take one token."""
    tokens = [declared_sizes(value) or [] for value in graph.inputs if is_token_input(value.name or "")]
    if not tokens or not all(len(sizes) > 1 and (isinstance(sizes[1], str) or sizes[1] == 1) for sizes in tokens):
        return {}
    presents = {
        _PAST_OR_PRESENT.sub("", name): name
        for value in graph.outputs
        if (name := value.name or "").startswith("present")
    }
    pasts = {value.name or "": _PAST_OR_PRESENT.sub("", value.name or "") for value in filter(is_cache, graph.inputs)}
    return {name: presents[rest] for name, rest in pasts.items() if rest in presents}


def next_token_feed(feed: Feed, cache: Mapping[str, Array]) -> Feed:
    """The feed for one more token, which repeats the last."""
    # Once a merged decoder uses its cache, it returns empty keys and values for the encoder. The earlier ones stay.
    later = feed | {name: array for name, array in cache.items() if array.size}
    for name, array in feed.items():
        if is_token_input(name):
            later[name] = array[:, -1:].copy()
        elif covers_all_tokens(name) and array.ndim == 2:
            later[name] = np.pad(array, ((0, 0), (0, 1)), constant_values=1)
        elif name in {"position_ids", "cache_position"}:
            later[name] = array[..., -1:] + 1
        elif name == USES_CACHE:
            later[name] = np.ones_like(array)
    return later
