"""Where an image enters or leaves our operators, the change of layout joins its quantizer, or vanishes."""

from collections.abc import Sequence

import onnx_ir as ir

from octavo.graph.editor import Editor, like
from octavo.graph.queries import attribute, attributes_of, kind, named_inputs, producer, sole_consumer, source
from octavo.graph.shapes.dims import rank_of
from octavo.rewrite.drafts import drafts_of, is_new, operands_of, with_drafts
from octavo.rewrite.emit.quantizers import quantizer_inputs
from octavo.rewrite.lower.layout import to_first, to_last
from octavo.rewrite.match.quantized import unsigned_codes, unsigned_grid


def _is_between_quantizers(node: ir.Node | None) -> bool:
    """onnxruntime fuses such a node into an integer operator, but only if it still sees the quantizers."""
    if node is None or is_new(node) or not any(producer(value, "DequantizeLinear") for value in node.inputs):
        return False
    readers = [reader for value in node.outputs for reader in value.consumers()]
    return any(kind(reader) in {"QuantizeLinear", "Relu", "Clip"} for reader in readers)


def _ordered_inputs(node: ir.Node) -> Sequence[str]:
    """The inputs that have the result's order of axes, for a node of ours that works in any order."""
    if is_new(node, "Lookup", "Concat"):
        return [name for name in named_inputs(node) if name.startswith("x")]
    return ("a", "b") if is_new(node, "Combine") and not (drafts_of(node)[0].steps and operands_of(node)) else ()


def cancel_transposes(editor: Editor, node: ir.Node) -> bool:
    """Those before and after an 8-bit operator. onnxruntime would cancel them, but cannot see through our nodes."""
    if kind(node) != "Transpose" or not sole_consumer(source(node)) or (inner := source(node).producer()) is None:
        return False
    ordered, back = _ordered_inputs(inner), list(attribute(node, "perm", ()))
    if not ordered or not back or sorted(back) != list(range(len(back))):
        return False
    there, inputs = [back.index(axis) for axis in range(len(back))], named_inputs(inner)
    for name in ordered:
        first = producer(inputs[name], "Transpose")
        if first is None or list(attribute(first, "perm", ())) != there:
            return False
        inputs[name] = source(first)
    attributes = attributes_of(inner)
    if "axis" in attributes:
        if not -len(there) <= attributes["axis"] < len(there):
            return False
        attributes["axis"] = there[attributes["axis"]]
    direct = editor.before(node).ours(inner.op_type, inputs, [like(node.outputs[0])], **attributes)
    direct.name = inner.name
    editor.replace(node.outputs[0], with_drafts(direct, *drafts_of(inner)).outputs[0])
    return True


def fuse_layout(editor: Editor, node: ir.Node) -> bool:
    rank = (rank_of(source(node)) or 0) if kind(node) == "Transpose" else 0
    if rank < 3:
        return False
    perm, quantizer = list(attribute(node, "perm", ())), producer(source(node), "QuantizeLinear")
    grid = unsigned_grid(quantizer)
    if (
        perm == to_last(rank)
        and quantizer
        and grid
        and sole_consumer(source(node))
        and not _is_between_quantizers(source(quantizer).producer())
    ):
        inputs = quantizer_inputs(source(quantizer), grid)
        editor.substitute(node, editor.before(node).ours("ChannelsLast", inputs, [like(node.outputs[0])]))
        return True
    reader = sole_consumer(node.outputs[0], "DequantizeLinear")
    codes = None if reader is None else unsigned_codes(reader.outputs[0])
    if (
        perm != to_first(rank)
        or reader is None
        or codes is None
        or any(map(_is_between_quantizers, reader.outputs[0].consumers()))
    ):
        return False
    inputs = quantizer_inputs(source(node), codes.grid)
    editor.substitute(reader, editor.before(reader).ours("ChannelsFirst", inputs, [like(reader.outputs[0])]))
    return True
