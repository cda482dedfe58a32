"""Writes our nodes as they are saved: packed weights, encoded steps, the format, and the types of their outputs."""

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
from octavo.graph.shapes.dims import dims_of, fixed_dims
from octavo.rewrite.drafts import Draft, drafts_of, is_new, with_drafts

_UNKNOWN = ir.SymbolicDim(None)


def pack(editor: Editor) -> None:
    nodes = list(filter(is_new, walk(editor.model.graph)))
    # Layers that share a weight share its arrays. Those are told apart by address, so before any of them is freed.
    recipes = [_recipe(drafts_of(node)) for node in nodes]
    packed: dict[Hashable, dict[str, ir.Value]] = {}
    constants = _Constants(editor)
    for node, recipe in zip(nodes, recipes, strict=True):
        drafts = drafts_of(node)
        if recipe is not None:
            if recipe not in packed:
                arrays = _weight_inputs(drafts)
                packed[recipe] = {name: constants.of(array) for name, array in arrays.items() if array is not None}
                tensors.forget_pages()
            for name, value in packed[recipe].items():
                editor.set_input(node, name, value)
        node.attributes.update({name: make_attribute(name, value) for name, value in _attributes(drafts).items()})
        with_drafts(node)
        for value in node.outputs:
            _declare_shape(value)
    for graph in editor.model.graphs():
        _declare_outputs(graph)


def _recipe(drafts: Sequence[Draft]) -> Hashable | None:
    """All that a node's packed weights depend on. None if it has no weight."""

    def identify(item: object) -> Hashable:
        if isinstance(item, Int8Matrix | BlockMatrix):
            return tuple(map(identify, vars(item).values()))
        if not isinstance(item, np.ndarray):
            return item
        place = item.tobytes() if item.ndim < 2 or len(item) == 1 else (item.ctypes.data, item.strides)
        return item.dtype, item.shape, place

    if not drafts or drafts[0].weight is None:
        return None
    return tuple((identify(draft.weight), identify(draft.bias), draft.convolution) for draft in drafts)


def _weight_inputs(drafts: Sequence[Draft]) -> NamedArrays:
    first, weights = drafts[0], [draft.weight for draft in drafts]
    if first.convolution is not None and isinstance(first.weight, Int8Matrix):
        return first.convolution.pack(first.weight, first.bias)
    bias = {"bias": packing.pack_bias([draft.bias for draft in drafts], [draft.columns for draft in drafts])}
    if integers := [weight for weight in weights if isinstance(weight, Int8Matrix)]:
        return packing.pack_int8(integers) | bias
    if blocks := [weight for weight in weights if isinstance(weight, BlockMatrix)]:
        return pack_blocks(blocks) | bias
    return packing.pack_float([weight for weight in weights if isinstance(weight, np.ndarray)]) | bias


def _attributes(drafts: Sequence[Draft]) -> dict[str, Any]:
    attributes: dict[str, Any] = {"format": _native.FORMAT}
    if drafts:
        attributes |= epilogue.encode(step for draft in drafts for step in (*draft.steps, draft.store))
    if drafts and drafts[0].weight is not None:
        sizes = {"depth": drafts[0].weight.shape[0], "columns": [draft.columns for draft in drafts]}
        attributes |= drafts[0].convolution.attributes() if drafts[0].convolution else sizes
    return attributes


def _declare_shape(value: ir.Value) -> None:
    """So that onnxruntime's inference goes on past our node."""
    dims = dims_of(value)
    if dims is not None and (not value.is_graph_output() or fixed_dims(value) is not None):
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in dims])


def _declare_outputs(graph: ir.Graph) -> None:
    """Stock reports sizes that it learns by folding constants. It cannot through our nodes, so we add those we know.

    A Loop that never runs takes the ranks of its results from those of its body.
    """
    names = {
        dim: declared
        for value in graph.inputs
        for dim, declared in zip(dims_of(value) or (), value.shape or (), strict=False)
    }
    for value in graph.outputs:
        dims = dims_of(value)
        if dims is None or value.producer() is None or value.type is None:
            continue
        shape = value.shape if value.shape is not None and len(value.shape) == len(dims) else [_UNKNOWN] * len(dims)
        value.shape = ir.Shape(
            dim if isinstance(dim, int) else names.get(dim) if declared == _UNKNOWN else declared
            for dim, declared in zip(dims, shape, strict=True)
        )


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
