"""Where an image enters or leaves our operators, the change of layout joins its quantizer."""

import onnx_ir as ir

from octavo.rewrite.chains import is_new
from octavo.rewrite.dims import rank_of
from octavo.rewrite.editor import Editor, like
from octavo.rewrite.graph import attribute, kind, producer, sole_consumer, source
from octavo.rewrite.layout import to_first, to_last
from octavo.rewrite.quantized import unsigned_codes, unsigned_grid


def _is_between_quantizers(node: ir.Node | None) -> bool:
    """onnxruntime fuses such a node into an integer operator, but only if it still sees the quantizers."""
    if node is None or is_new(node) or not any(producer(value, "DequantizeLinear") for value in node.inputs):
        return False
    readers = [reader for value in node.outputs for reader in value.consumers()]
    return any(kind(reader) in {"QuantizeLinear", "Relu", "Clip"} for reader in readers)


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
        editor.substitute(
            node,
            editor.before(node).ours("ChannelsLast", [source(quantizer), *grid.operands()], [like(node.outputs[0])]),
        )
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
    editor.substitute(
        reader,
        editor.before(reader).ours("ChannelsFirst", [source(node), *codes.grid.operands()], [like(reader.outputs[0])]),
    )
    return True
