"""Writes our nodes as they are saved: packed weights, encoded steps, the format, and the types of their outputs."""

import hashlib

import numpy as np
import onnx_ir as ir

from octavo import _native
from octavo.format import epilogue, packing
from octavo.format.block_packing import BlockMatrix, pack_blocks
from octavo.format.packing import Array, Int8Matrix
from octavo.graph import tensors
from octavo.graph.editor import Editor
from octavo.graph.shapes.dims import dims_of
from octavo.rewrite.drafts import Chain, chains_of, is_new


def weight_inputs(chains: list[Chain]) -> list[Array | None]:
    """The inputs from weight to bias."""
    first = chains[0]
    if first.convolution is not None and isinstance(first.weight, Int8Matrix):
        return first.convolution.pack(first.weight, first.bias)
    weights, bias = (
        [chain.weight for chain in chains],
        packing.pack_bias([chain.bias for chain in chains], [chain.columns for chain in chains]),
    )
    if integers := [weight for weight in weights if isinstance(weight, Int8Matrix)]:
        return [*packing.pack_int8(integers), bias]
    if blocks := [weight for weight in weights if isinstance(weight, BlockMatrix)]:
        return [*pack_blocks(blocks), bias]
    return [packing.pack_float([weight for weight in weights if isinstance(weight, np.ndarray)]), bias]


class Packer:
    """A rule. Equal constants are stored once, as weights that branches or layers share were."""

    def __init__(self) -> None:
        self.stored: dict[tuple[object, ...], ir.Value] = {}

    def __call__(self, editor: Editor, node: ir.Node) -> bool:
        if not is_new(node):
            return False
        attributes: dict[str, object] = {"format": _native.FORMAT}
        if chains := chains_of(node):
            attributes |= epilogue.encode(step for chain in chains for step in (*chain.steps, chain.store))
        if chains and chains[0].weight is not None:
            sizes = {"depth": chains[0].weight.shape[0], "columns": [chain.columns for chain in chains]}
            attributes |= chains[0].convolution.attributes() if chains[0].convolution else sizes
            for index, array in enumerate(weight_inputs(chains), 3 if isinstance(chains[0].weight, Int8Matrix) else 1):
                editor.set_input(node, index, None if array is None else self.store(editor, array))
            for chain in chains:
                chain.weight = None
            tensors.forget_pages()
        node.attributes.update({item.name: item for item in ir.convenience.convert_attributes(attributes)})  # type: ignore[arg-type]
        while node.inputs[-1] is None:
            node.resize_inputs(len(node.inputs) - 1)
        for value in node.outputs:
            if not value.is_graph_output() and (dims := dims_of(value)) is not None:
                value.shape = ir.Shape([size if isinstance(size, int) else None for size in dims])
        return True

    def store(self, editor: Editor, array: Array) -> ir.Value:
        key = (array.dtype, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest())
        if key not in self.stored:
            self.stored[key] = editor.constant(array)
        return self.stored[key]
