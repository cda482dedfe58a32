"""Attention that comes as one operator: onnxruntime's Attention, QAttention and MultiHeadAttention, and ONNX's own.

Each becomes its projections, a Concat for any cache, and our Attention.
"""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from octavo.graph.queries import FLOAT, MICROSOFT, attribute, constant, is_constant, is_used, operand, producer
from octavo.graph.reasons import Reason, Remedy
from octavo.graph.shapes.dims import Dim, Symbol, dims_of, product, rank_of, total
from octavo.rewrite.dialects.dynamic import NOT_DYNAMIC
from octavo.rewrite.dialects.spelling import Speller, Spelling
from octavo.rewrite.emit.attention import Scores, earliest_views, emit_attention
from octavo.rewrite.match.head_views import DEPTH, TOKEN, View, earliest_view
from octavo.rewrite.match.weights import Weight, make_weight

_STANDARD_ATTRIBUTES = {
    *("is_causal", "kv_num_heads", "q_num_heads", "scale"),
    *("qk_matmul_output_mode", "softcap", "softmax_precision"),
}
_LENGTH_MAKERS = (f"{MICROSOFT}.EmbedLayerNormalization", f"{MICROSOFT}.QEmbedLayerNormalization", "ReduceSum")


def _head_size(value: ir.Value | None, heads: int) -> int | None:
    """Of [batch, token, heads * size] or [batch, heads, token, size] in float32."""
    dims = dims_of(value) or ()
    if (
        value is None
        or value.dtype != FLOAT
        or len(dims) not in {3, 4}
        or not isinstance(dims[-1], int)
        or dims[-1] < 1
    ):
        return None
    return dims[-1] if len(dims) == 4 else dims[-1] // heads if heads > 0 and dims[-1] % heads == 0 else None


class _Attention:
    """Each form checks everything before it makes a node."""

    def __init__(self, speller: Speller) -> None:
        self.speller, self.node, self.build = speller, speller.node, speller.build
        self.inputs = [operand(self.node, i) for i in range(max(12, len(self.node.inputs)))]
        self.heads: int = attribute(self.node, "num_heads", 0)
        self.scores = Scores()
        self.presents: list[tuple[ir.Value, ir.Value]] = []

    def packed(self) -> Spelling:
        """onnxruntime's Attention and QAttention, which hold the weights of their projections."""
        node, quantized = self.node, self.node.op_type == "QAttention"
        x, weights, bias = self.inputs[:3]
        mask, past, extra = (self.inputs[5], self.inputs[8], None) if quantized else self.inputs[3:6]
        rest = [] if quantized else self.inputs[6:]
        shape, offsets = dims_of(weights) or (), constant(bias)
        if (
            x is None
            or rank_of(x) != 3
            or len(shape) != 2
            or not isinstance(shape[1], int)
            or (bias is not None and offsets is None)
        ):
            return Reason("the shapes of its input and weights are not known", Remedy.DECLARE_SHAPES)
        widths = list(attribute(node, "qkv_hidden_sizes") or [shape[1] // 3] * 3)
        if (
            len(widths) != 3
            or sum(widths) != shape[1]
            or self.heads < 1
            or any(w < 1 or w % self.heads for w in widths)
        ):
            return Reason("its weights do not divide among its heads", Remedy.FIX_MODEL)
        if any(rest) or attribute(node, "do_rotary", 0) or attribute(node, "past_present_share_buffer", 0):
            return Reason("it rotates its inputs or shares its cache's buffer", Remedy.NONE)
        weight: Weight | None = None
        if quantized:
            quantizer = producer(x, "DynamicQuantizeLinear")
            found = make_weight(weights, constant(self.inputs[4]), self.inputs[7], axis=-1)
            if quantizer is None or (self.inputs[3], self.inputs[6]) != tuple(quantizer.outputs[1:]):
                return NOT_DYNAMIC
            if isinstance(found, Reason):
                return found
            weight = found
        elif x.dtype != FLOAT or not is_constant(weights):
            return Reason("it is not float32 with constant weights", Remedy.EXPORT_FLOAT32)
        if reason := self.check_padding(mask, x):
            return reason

        if weight is not None:
            x = self.speller.temporary.op("DequantizeLinear", x, self.inputs[3], self.inputs[6])
            weights = self.speller.dequantized(weight, -1)
        matmul = (self.speller.temporary if quantized else self.build).node("MatMul", x, weights)
        matmul.name = f"{node.name or matmul.name}/qkv"
        projected = matmul.outputs[0] if bias is None else self.build.op("Add", matmul.outputs[0], bias)
        ends = np.cumsum([0, *widths])
        q, k, v = (
            self.by_head(
                self.build.op("Slice", projected, ends[i : i + 1], ends[i + 1 : i + 2], np.array([2])), self.heads
            )
            for i in range(3)
        )
        if past is not None:
            k, v = (
                self.build.op("Concat", self.build.op("Gather", past, np.int64(i)), new, axis=2)
                for i, new in enumerate((k, v))
            )
        if len(node.outputs) > 1 and is_used(node.outputs[1]):
            both = self.build.op("Concat", self.build.unsqueeze(k, 0), self.build.unsqueeze(v, 0), axis=0)
            self.presents.append((node.outputs[1], both))
        return self.finish_contrib(q, k, v, mask, extra, widths[0] // self.heads)

    def separate(self) -> Spelling:
        """onnxruntime's MultiHeadAttention."""
        query, key, value, bias, mask, extra, past_key, past_value, *rest = self.inputs
        sizes = [_head_size(x, self.heads) for x in (query, key, value)]
        if (
            query is None
            or key is None
            or value is None
            or None in sizes
            or rank_of(query) != 3
            or rank_of(key) != rank_of(value)
        ):
            return Reason(
                "its q, k and v are packed together, are not float32, or have unknown shapes", Remedy.EXPORT_UNFUSED
            )
        offsets, ends = constant(bias), np.cumsum([self.heads * (size or 0) for size in sizes])
        if any(rest) or any(map(is_used, self.node.outputs[3:])) or (past_key is None) != (past_value is None):
            return Reason("it shares its cache's buffer or gives out its scores", Remedy.NONE)
        if bias is not None and (offsets is None or offsets.shape != (ends[-1],)):
            return Reason("its bias is not constant", Remedy.STORE_CONSTANTS)
        if rank_of(key) == 4 and (past_key is not None or any(map(is_used, self.node.outputs[1:]))):
            return Reason("it has a cache as well as keys that are already split into heads", Remedy.EXPORT_UNFUSED)
        if attribute(self.node, "unidirectional", 0) and (dims_of(query) or ())[1] != (dims_of(key) or ())[-2]:
            return Reason("it is causal, and its queries and keys may differ in number", Remedy.NONE)
        if reason := self.check_padding(mask, query):
            return reason
        parts = [None] * 3 if offsets is None else np.split(offsets, ends[:2])
        # Keys and values that come split into heads have their bias already.
        q, k, v = (
            self.by_head(x if part is None or rank_of(x) == 4 else self.build.op("Add", x, part), self.heads)
            for x, part in zip((query, key, value), parts, strict=True)
        )
        return self.finish_contrib(q, *self.cached(k, v, past_key, past_value), mask, extra, sizes[0] or 1)

    def standard(self) -> Spelling:
        """ONNX's Attention."""
        node = self.node
        query, key, value, mask, past_key, past_value, *rest = self.inputs
        counts = [attribute(node, name, 0) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
        sizes = [_head_size(x, count) for x, count in zip((query, key, value), counts, strict=True)]
        if query is None or key is None or value is None or None in sizes:
            return Reason("its q, k and v are not float32, or have unknown shapes", Remedy.EXPORT_FLOAT32)
        heads: list[Dim] = [
            (dims_of(x) or ())[1] if rank_of(x) == 4 else n for x, n in zip((query, key, value), counts, strict=True)
        ]
        if not isinstance(heads[0], int) or not isinstance(heads[1], int) or heads[1] < 1 or heads[0] % heads[1]:
            return Reason("its numbers of heads are not known", Remedy.DECLARE_SHAPES)
        if (
            any(rest)
            or any(map(is_used, node.outputs[3:]))
            or attribute(node, "softcap", 0)
            or node.attributes.keys() - _STANDARD_ATTRIBUTES
        ):
            return Reason("it caps or gives out its scores, or has a window or lengths for its keys", Remedy.NONE)
        causal = attribute(node, "is_causal", 0)
        if causal and past_key is not None and (dims_of(query) or ())[-2] != (dims_of(key) or ())[-2]:
            return Reason("it is causal, and its queries and keys may differ in number", Remedy.NONE)
        if mask is not None and (
            mask.dtype not in {FLOAT, ir.DataType.BOOL} or not self.covers_keys(mask, key, past_key)
        ):
            return Reason("its mask may be shorter than its keys", Remedy.NONE)
        q, k, v = (self.by_head(x, count) for x, count in zip((query, key, value), counts, strict=True))
        self.scores = Scores(
            attribute(node, "scale", 1 / math.sqrt(sizes[0] or 1)),
            causal=causal and (1 if past_key is None else 2),
            zeroes_masked_rows=True,
        )
        if mask is not None and mask.dtype == FLOAT:
            self.scores.biases.append(mask)
        else:
            self.scores.mask = mask
        k, v = self.cached(k, v, past_key, past_value)
        return self.finish(q, k, v, group=heads[0] // heads[1], flattens=rank_of(query) == 3)

    @staticmethod
    def covers_keys(mask: ir.Value, key: ir.Value, past: ir.Value | None) -> bool:
        """A shorter mask is padded. That is refused where it is certain; the operator checks the rest as it runs."""
        covered = (dims_of(mask) or (1,))[-1]
        keys = total([(dims_of(x) or (Symbol(), Symbol()))[-2] for x in (key, past) if x is not None])
        return not isinstance(covered, int) or covered == keys

    def by_head(self, x: ir.Value, heads: int) -> ir.Value:
        if rank_of(x) == 4:
            return x
        return self.build.op(
            "Transpose", self.build.reshape(x, 0, 0, heads, _head_size(x, heads) or -1), perm=[0, 2, 1, 3]
        )

    def cached(
        self, k: ir.Value, v: ir.Value, past_key: ir.Value | None, past_value: ir.Value | None
    ) -> tuple[ir.Value, ir.Value]:
        if past_key is not None:
            k, v = self.build.op("Concat", past_key, k, axis=2), self.build.op("Concat", past_value, v, axis=2)
        self.presents += [(old, new) for old, new in zip(self.node.outputs[1:3], (k, v), strict=False) if is_used(old)]
        return k, v

    @staticmethod
    def check_padding(mask: ir.Value | None, x: ir.Value) -> Reason | None:
        dims = dims_of(mask) or ()
        has_lengths = len(dims) == 1 and (producer(mask, *_LENGTH_MAKERS) or dims[0] == (dims_of(x) or ())[0])
        return (
            None
            if mask is None or has_lengths or len(dims) in {2, 3}
            else Reason("its padding mask has a form that Octavo does not read", Remedy.EXPORT_UNFUSED)
        )

    def finish_contrib(
        self, q: ir.Value, k: ir.Value, v: ir.Value, mask: ir.Value | None, extra: ir.Value | None, size: int
    ) -> Spelling:
        build, node = self.build, self.node
        self.scores = Scores(
            attribute(node, "scale", 0.0) or 1 / math.sqrt(size), causal=2 * bool(attribute(node, "unidirectional", 0))
        )
        if mask is not None:
            if rank_of(mask) == 1:
                # Reading the shape of k itself would keep its Transpose.
                keys_view = earliest_view(View.of(k), {DEPTH}, scales=False, repeats=False) or View.of(k)
                keys = build.cast(
                    build.op("Gather", build.op("Shape", keys_view.value), np.int64(keys_view.axes[TOKEN])), mask.dtype
                )
                positions = build.op("Range", np.int32(0), keys, np.int32(1))
                keep = build.op("Less", positions, build.unsqueeze(mask, 1, 2, 3))
            else:
                keep = build.op("Greater", build.unsqueeze(mask, *range(1, 5 - (rank_of(mask) or 0))), np.int32(0))
            self.scores.biases.append(
                build.op("Where", keep, np.float32(0), np.float32(attribute(node, "mask_filter_value", -10000.0)))
            )
        if extra is not None:
            self.scores.biases.append(extra)
        return self.finish(q, k, v, group=1, flattens=True)

    def finish(self, q: ir.Value, k: ir.Value, v: ir.Value, group: int, flattens: bool) -> Spelling:
        given = [View(x, (0, 1, 2, 3)) for x in (q, k, v)]
        views = earliest_views(*given) or given
        views[1] = replace(views[1], group=views[1].group * group)
        batch, heads, tokens, _ = dims_of(q) or ()
        width = (dims_of(v) or (Symbol(),))[-1]
        dims = (batch, tokens, heads, width) if flattens else (batch, heads, tokens, width)
        fused = emit_attention(self.build, views, self.scores, (FLOAT, dims), rank=4, tokens_first=flattens)
        result = self.speller.named(fused)
        if flattens:
            merged = product([heads, width])
            result = self.build.reshape(result, 0, 0, merged if isinstance(merged, int) else -1)
        # Their Transposes are not read, unless a cache gives them out.
        self.speller.editor.prune(*{q, k, v} - {new for _, new in self.presents})
        return dict([*self.presents, (self.node.outputs[0], result)])


def _spell(speller: Speller) -> Spelling:
    if speller.editor.opset < 11:  # Its masks are made with Range.
        return Reason("the model's opset is older than 11", Remedy.EXPORT_NEWER_OPSET)
    node, attention = speller.node, _Attention(speller)
    if not node.domain:
        return attention.standard()
    return attention.separate() if node.op_type == "MultiHeadAttention" else attention.packed()


EXPANSIONS = dict.fromkeys(
    ("Attention", *(f"{MICROSOFT}.{name}" for name in ("Attention", "MultiHeadAttention", "QAttention"))), _spell
)
