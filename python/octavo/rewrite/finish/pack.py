"""Writes our nodes as they are saved: packed weights, encoded steps, and the format."""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo import _native
from octavo.format import epilogue, packing
from octavo.format.block_packing import BlockMatrix, pack_blocks
from octavo.format.packing import Array, Int8Matrix, NamedArrays
from octavo.graph import tensors
from octavo.graph.editor import Editor, make_attribute
from octavo.graph.queries import walk
from octavo.rewrite.drafts import Draft, drafts_of, is_new, with_drafts


def pack(editor: Editor) -> None:
    nodes = list(filter(is_new, walk(editor.model.graph)))
    # Layers that share a weight share its arrays. Those are told apart by address, so before any of them is freed.
    recipes = [_recipe(_weighted(drafts_of(node))) for node in nodes]
    packed: dict[Hashable, dict[str, ir.Value]] = {}
    constants = _Constants(editor)
    for node, recipe in zip(nodes, recipes, strict=True):
        drafts = drafts_of(node)
        if recipe is not None:
            if recipe not in packed:
                arrays = _weight_inputs(_weighted(drafts))
                packed[recipe] = {name: constants.of(array) for name, array in arrays.items() if array is not None}
                tensors.forget_pages()
            for name, value in packed[recipe].items():
                editor.set_input(node, name, value)
        node.attributes.update({name: make_attribute(name, value) for name, value in _attributes(drafts).items()})
        with_drafts(node)


def _weighted(drafts: Sequence[Draft]) -> Sequence[Draft]:
    """Without the prologue that may come before a product."""
    return drafts[1:] if drafts and drafts[0].weight is None and drafts[-1].weight is not None else drafts


def _recipe(drafts: Sequence[Draft]) -> Hashable | None:
    """All that a node's packed weights depend on. None if it has no weight."""

    def identify(item: object) -> Hashable:
        if isinstance(item, Int8Matrix | BlockMatrix):
            return tuple(map(identify, vars(item).values()))
        if not isinstance(item, np.ndarray):
            return item
        place = item.tobytes() if item.ndim < 2 or len(item) == 1 else (item.ctypes.data, item.strides)
        return item.dtype, item.shape, place

    if drafts and drafts[0].matrices:
        return tuple(map(identify, drafts[0].matrices))
    if not drafts or drafts[0].weight is None:
        return None
    return tuple((identify(draft.weight), identify(draft.bias), draft.convolution) for draft in drafts)


def _weight_inputs(drafts: Sequence[Draft]) -> NamedArrays:
    first, weights = drafts[0], [*drafts[0].matrices, *(draft.weight for draft in drafts)]
    if first.convolution is not None and isinstance(first.weight, Int8Matrix):
        return first.convolution.pack(first.weight, first.bias)
    if first.convolution is not None and isinstance(first.weight, np.ndarray):
        return first.convolution.pack_floats(first.weight, first.bias)
    weighted = [draft for draft in drafts if draft.weight is not None]
    bias = {"bias": packing.pack_bias([draft.bias for draft in weighted], [draft.columns for draft in weighted])}
    if integers := [weight for weight in weights if isinstance(weight, Int8Matrix)]:
        return packing.pack_int8(integers) | bias
    if blocks := [weight for weight in weights if isinstance(weight, BlockMatrix)]:
        return pack_blocks(blocks) | bias
    return packing.pack_float([weight for weight in weights if isinstance(weight, np.ndarray)]) | bias


def _attributes(drafts: Sequence[Draft]) -> dict[str, Any]:
    attributes: dict[str, Any] = {"format": _native.FORMAT}
    if drafts and drafts[0].has_epilogue:
        attributes |= epilogue.encode(step for draft in drafts for step in (*draft.steps, draft.store))
    if (drafts := _weighted(drafts)) and drafts[0].weight is not None:
        sizes = {"depth": drafts[0].weight.shape[0], "columns": [draft.columns for draft in drafts]}
        attributes |= drafts[0].convolution.attributes() if drafts[0].convolution else sizes
    return attributes


class _Constants:
    """Equal arrays are stored once, as the weights that two branches both hold."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._stored: dict[Hashable, ir.Value] = {}

    def of(self, array: Array) -> ir.Value:
        key = (array.dtype, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest())
        if key not in self._stored:
            self._stored[key] = self._editor.constant(array)
        return self._stored[key]
