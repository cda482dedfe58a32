"""Runs a stack of layers on its kept tokens alone, and its last layer on just the tokens that are picked from it."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from octavo.format.operators import SCHEMAS
from octavo.graph.editor import Editor, Operand, like
from octavo.graph.queries import FLOAT, attribute, follows_from_constants, kind, named_input, source, walk
from octavo.graph.reasons import REASON, Reason, Remedy
from octavo.graph.shapes.dims import Dim, Symbol, describe, dims_of, rank_of
from octavo.rewrite.drafts import is_new
from octavo.rewrite.padding.stack import Stack, StackFinder, has_sizes_of_x

_KEPT_TOKENS = SCHEMAS["KeptTokens"]
_BOOL = ir.DataType.BOOL


class _Masks(NamedTuple):
    bias: ir.Value | None
    mask: ir.Value | None
    fills_where_true: int


def _masks_of(layer: ir.Node) -> _Masks | None:
    """None if it hides no key, or always the same ones."""
    bias, mask = named_input(layer, "bias"), named_input(layer, "mask")
    varies = any(value is not None and not follows_from_constants(value) for value in (bias, mask))
    is_usable = varies and attribute(layer, "skips_hidden")
    return _Masks(bias, mask, attribute(layer, "fills_where_true", 0)) if is_usable else None


def leave_out_padding(editor: Editor) -> None:
    for graph in [] if editor.strict else list(editor.model.graphs()):
        layers = [node for node in graph if is_new(node, "Attention")]
        positions = {node: position for position, node in enumerate(walk(graph))} if layers else {}
        considered: set[ir.Node] = set()
        mixed: set[_Masks | None] = set()  # The masks of stacks that mix their tokens in other ways too.
        for layer in layers:
            if layer in considered or _masks_of(layer) in mixed - {None}:
                continue
            finder = StackFinder(layer, positions)
            stack = finder.find()
            considered.update(stack.layers if stack else ())
            obstacle = _obstacle(editor, stack, finder)
            if stack is not None and obstacle is None and _Packer(editor, stack, finder).run():
                graph.sort()
                positions = {node: position for position, node in enumerate(walk(graph))}
            elif obstacle is not None and (masks := _masks_of(layer)):
                mixed.add(masks)
                if editor.skips_padding:
                    REASON[layer] = Reason(f"it computes padded tokens too, since {obstacle}", Remedy.SORT_BY_LENGTH)


def _obstacle(editor: Editor, stack: Stack | None, finder: StackFinder) -> str | None:
    if stack is None:
        return "its queries, keys and values are not projections of one [batch, tokens, width] tensor"
    if node := stack.obstacle:
        return f"the {node.op_type} node {node.name!r} may mix them with the others"
    if stack.gives_padding and not editor.skips_padding:
        return "they are outputs"
    masks = {masks for layer in stack.layers if (masks := _masks_of(layer))}
    causalities = {bool(attribute(layer, "causal")) for layer in stack.layers}
    if len(causalities) > 1 or len(masks) > len(_KEPT_TOKENS.numbered("mask")):
        return "its layers have too many kinds of mask"
    needed = [*stack.weights, *(value for bias, mask, _ in masks for value in (bias, mask) if value is not None)]
    return "its masks follow from its layers" if any(finder.follows(stack, x, True) for x in needed) else None


class _Tokens(NamedTuple):
    """Which tokens a packed tensor holds."""

    mask: ir.Value
    total: Symbol


class _Packer:
    def __init__(self, editor: Editor, stack: Stack, finder: StackFinder) -> None:
        self.editor, self.stack, self.finder = editor, stack, finder
        self.build = editor.before(next(iter(stack.nodes)))
        self.dims = {value: dims_of(value) or () for value in stack.axes}  # From before the packing.
        self.narrow = set[ir.Node]() if attribute(stack.layers[0], "causal") else self._find_narrow()
        self.packed: dict[tuple[ir.Value, int, int, _Tokens], ir.Value] = {}

    def _find_narrow(self) -> set[ir.Node]:
        """The nodes of whose results only the picked positions matter."""
        stack, narrow = self.stack, set[ir.Node]()
        for node in reversed(stack.nodes):
            uses = [use for value in node.outputs for use in value.uses() if use.node not in stack.shapes]
            is_picked = (
                reader in stack.pickers or (reader in narrow and (index == 0 or not is_new(reader, "Attention")))
                for reader, index in uses
            )
            if all(is_picked) and not any(value.is_graph_output() for value in node.outputs):
                narrow.add(node)
        return narrow

    def run(self) -> bool:
        """False if there is nothing to leave out."""
        masks = list(dict.fromkeys(map(_masks_of, self.stack.layers)))
        if None in masks and self.narrow.isdisjoint(self.stack.layers):
            return False
        kept, read = (_Tokens(value, Symbol()) for value in self._choose_tokens([] if None in masks else masks).outputs)
        tokens = {node: read if node in self.narrow else kept for node in self.stack.nodes}
        for node in self.stack.shapes:
            self._replace_shape(node, kept.mask)
        for node, own in tokens.items():
            for value in node.outputs:
                self._unpack(value, own)
        for node, own in tokens.items():
            self._rewire(node, own, kept, tokens)
        return True

    def _choose_tokens(self, masks: list[_Masks | None]) -> ir.Node:
        stack, build = self.stack, self.build
        # Other inputs may be larger than x, which is then broadcast.
        shapes: dict[tuple[Dim, Dim], tuple[ir.Value, int]] = {}
        for node, found in stack.nodes.items():
            for value in (source(node, index) for index in found.others):
                dims = dims_of(value) or ()
                if len(dims) == rank_of(node.outputs[0]) and not self.finder.follows(stack, value, True):
                    shapes.setdefault((dims[0], dims[found.axis]), (value, found.axis))
        chosen = dict(zip(_KEPT_TOKENS.numbered("x"), shapes.values(), strict=False))
        inputs: dict[str, Operand] = {name: value for name, (value, _) in chosen.items()}
        for index, (weights, reads_where_set) in enumerate(stack.weights.items()):
            inputs[f"weights{index}"] = build.cast(weights if reads_where_set else build.op("Not", weights), FLOAT)
        given = list(filter(None, masks))
        for index, each in enumerate(given):
            inputs |= {f"bias{index}": each.bias, f"mask{index}": each.mask}
        return build.ours(
            "KeptTokens",
            inputs,
            [(_BOOL, (Symbol(), Symbol()))] * 2,
            token_axes=[axis for _, axis in chosen.values()],
            places=sorted(stack.places) or None,
            causal=bool(attribute(stack.layers[0], "causal")),
            fills_where_true=[each.fills_where_true for each in given] or None,
        )

    def _replace_shape(self, node: ir.Node, kept: ir.Value) -> None:
        x, build = source(node), self.build
        sizes = build.op("Shape", self.stack.x if has_sizes_of_x(self.stack, x) else kept)
        pieces = [
            np.array([size]) if isinstance(size, int) else build.op("Gather", sizes, np.array([min(axis, 1)]))
            for axis, size in enumerate(self.dims[x])
        ]
        wanted = pieces[attribute(node, "start", 0) : attribute(node, "end")] or [np.zeros(0, np.int64)]
        self.editor.replace(node.outputs[0], build.op("Concat", *wanted, axis=0))

    def _unpack(self, value: ir.Value, tokens: _Tokens) -> None:
        """For the readers outside the stack."""
        outside = [use for use in value.uses() if use.node not in self.stack.nodes]
        if not outside and not value.is_graph_output():
            return
        inputs = {"x": value, "kept": tokens.mask}
        (whole,) = self.build.ours("UnpackTokens", inputs, [like(value)], axis=self.stack.axes[value]).outputs
        whole.name, value.name, whole.shape, whole.doc_string = value.name, whole.name, value.shape, value.doc_string
        for reader, index in outside:
            reader.replace_input_with(index, whole)
        assert value.graph is not None
        outputs = value.graph.outputs
        for index in [index for index, output in enumerate(outputs) if output is value]:
            outputs[index] = whole

    def _rewire(self, node: ir.Node, own: _Tokens, kept: _Tokens, tokens: dict[ir.Node, _Tokens]) -> None:
        found, rank, is_layer = self.stack.nodes[node], len(self.dims[node.outputs[0]]), is_new(node, "Attention")
        for index, value in enumerate(node.inputs):
            maker = None if value is None else value.producer()
            if value is not None and index in found.others:
                node.replace_input_with(index, self._pack(value, found.axis, rank, own, None))
            elif value is not None and maker in tokens and tokens[maker] is not own and not (is_layer and index > 0):
                node.replace_input_with(index, self._pack(value, self.stack.axes[value], 0, own, kept))
        if is_layer:
            self.editor.set_input(node, "kept", kept.mask)
        if is_layer and own is not kept:
            self.editor.set_input(node, "read", own.mask)
        if kind(node) in {"Reshape", "Squeeze"}:  # Their old targets may name the batch and the length.
            target = [0] * (found.axis + 1) + [*self.dims[node.outputs[0]][found.axis + 1 :]]
            node.op_type = "Reshape"
            node.attributes.clear()
            self.editor.set_input(node, 1, np.array(target, np.int64))
        for value in node.outputs:
            describe(value, None, _packed_dims(self.dims[value], found.axis, own)).shape = None

    def _pack(self, value: ir.Value, axis: int, rank: int, tokens: _Tokens, among: _Tokens | None) -> ir.Value:
        key = value, axis, rank, tokens
        if key not in self.packed:
            missing = rank - (rank_of(value) or 0)
            x = self.build.unsqueeze(value, *range(missing)) if missing > 0 else value
            inputs = {"x": x, "kept": tokens.mask, "among": among and among.mask}
            result = value.dtype, _packed_dims(dims_of(x) or (), axis, tokens)
            self.packed[key] = self.build.ours("PackTokens", inputs, [result], axis=axis).outputs[0]
        return self.packed[key]


def _packed_dims(dims: tuple[Dim, ...], axis: int, tokens: _Tokens) -> list[Dim]:
    return [1 if index == 0 else tokens.total if index == axis else size for index, size in enumerate(dims)]
