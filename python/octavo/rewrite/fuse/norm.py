"""LayerNorm and RMSNorm, as operators or spelled out, become Norm."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.editor import Builder, Editor, like
from octavo.graph.queries import (
    FLOAT,
    attribute,
    attributes_of,
    both_orders,
    constant,
    integers,
    is_close,
    is_private,
    is_used,
    kind,
    named_input,
    named_inputs,
    operand,
    other_operand,
    producer,
    scalar,
    sole_consumer,
    source,
)
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.drafts import is_new
from octavo.rewrite.match.quantized import float_constant


@dataclass(frozen=True)
class Norm:
    x: ir.Value
    centered: bool
    inner_epsilon: float = 0.0
    outer_epsilon: float = 0.0
    unbiased: bool = False
    axes: int = 1
    gain: Array | None = None
    bias: Array | None = None


def _affine_row(value: ir.Value | None, x: ir.Value, axes: int, must_fit: bool = False) -> Array | None:
    """A constant that varies only along the normalized axes, as one value for each of their elements.

    Unless the graph fails where it does not fit, an unknown width might be 1, which the constant would widen.
    """
    array, dims = float_constant(value), dims_of(x)
    if array is None or array.ndim > (axes if dims is None else len(dims)) or math.prod(array.shape[:-axes]) != 1:
        return None
    sizes = [size for size in (dims or ())[-axes:] if isinstance(size, int)]
    own = (1,) * (axes - array.ndim) + array.shape[-axes:]
    if len(sizes) != axes:
        return array.reshape(-1) if must_fit and axes == 1 and array.size > 1 else None
    return (
        np.broadcast_to(array.reshape(own), sizes).reshape(-1)
        if all(a in {1, b} for a, b in zip(own, sizes, strict=True))
        else None
    )


def _emit(build: Builder, norm: Norm) -> ir.Node:
    node = build.ours(
        "Norm",
        {"x": norm.x, "gain": norm.gain, "bias": norm.bias},
        [(FLOAT, dims_of(norm.x))],
        axes=norm.axes,
        centered=norm.centered,
        unbiased=norm.unbiased,
        inner_epsilon=float(norm.inner_epsilon),
        outer_epsilon=float(norm.outer_epsilon),
        gives_floats=True,
    )
    node.name = build.anchor.name or node.name
    return node


def _read_operator(node: ir.Node) -> Norm | None:
    x, gain, bias = source(node), operand(node, 1), operand(node, 2)
    if any(map(is_used, node.outputs[1:])) or node.outputs[0].dtype != FLOAT:
        return None
    axis, rank = attribute(node, "axis", -1), rank_of(x)
    axes = -axis if axis < 0 else (rank or 0) - axis
    if x.dtype != FLOAT or not 1 <= axes <= (rank or 1):
        return None
    rows = [_affine_row(value, x, axes, must_fit=True) for value in (gain, bias)]
    if any(value is not None and row is None for value, row in zip((gain, bias), rows, strict=True)):
        return None
    centered = node.op_type == "LayerNormalization"
    return Norm(x, centered, attribute(node, "epsilon", 1e-5), axes=axes, gain=rows[0], bias=rows[1])


def fuse_norm(editor: Editor, node: ir.Node) -> bool:
    name = kind(node)
    if name in {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}:
        found = (norm, node) if (norm := _read_operator(node)) else None
    else:
        found = _SpelledOut().match(node) if name in {"Sqrt", "Pow"} else None
    if found is None:
        return False
    norm, last = found
    editor.substitute(last, _emit(editor.before(last), norm))
    return True


class _SpelledOut:
    """Matches outwards from the root: back to the mean of squares, and on to the division."""

    def __init__(self) -> None:
        self.nodes: set[ir.Node] = set()
        self.rank = 1

    def take(self, value: ir.Value, *kinds: str) -> ir.Node | None:
        if node := producer(value, *kinds):
            self.nodes.add(node)
        return node

    def match(self, root: ir.Node) -> tuple[Norm, ir.Node] | None:
        self.rank = rank_of(root.outputs[0]) or 1
        power = 0.5 if kind(root) == "Sqrt" else scalar(root.inputs[1], self.rank)
        if power not in {0.5, -0.5} or root.outputs[0].dtype != FLOAT:
            return None
        self.nodes.add(root)
        variance, epsilon = self.without_scalar(source(root), "Add") or (source(root), 0.0)
        factor = 1.0
        while scaled := self.without_scalar(variance, "Mul") or self.without_scalar(variance, "Div"):
            variance, factor = scaled[0], factor * scaled[1]
        deviation = self.root_of(self.mean_of(variance))
        if deviation is None:
            return None
        width = (dims_of(deviation) or (None,))[-1]
        # Past a million elements the two divisors are the same number in float32.
        unbiased = factor != 1 and isinstance(width, int) and width > 1 and is_close(factor, width / (width - 1))
        if factor != 1 and not unbiased:
            return None
        norm = Norm(deviation, centered=False, inner_epsilon=epsilon, unbiased=unbiased)
        found = self.match_division(norm, root.outputs[0], inverted=power == -0.5)
        if found is None or not is_private(self.nodes, found[1].outputs[0]):
            return None
        return self.with_centering(*found), found[1]

    def with_centering(self, norm: Norm, last: ir.Node) -> Norm:
        """If others read the centered values too, they stay, and what follows them is still an RMS norm."""
        subtraction = self.take(norm.x, "Sub")
        centers = subtraction is not None and self.mean_of(source(subtraction, 1)) is source(subtraction)
        if subtraction is None or not centers or not is_private(self.nodes, last.outputs[0]):
            return norm
        return replace(norm, x=source(subtraction), centered=True)

    def without_scalar(self, value: ir.Value, name: str) -> tuple[ir.Value, float] | None:
        node = producer(value, name)
        for rest, other in () if node is None else both_orders(node)[: 1 if name == "Div" else 2]:
            number = scalar(other, rank_of(rest) or 1)
            if number is not None and math.isfinite(number) and (number or name == "Add"):
                self.take(value, name)
                return rest, 1 / number if name == "Div" else number
        return None

    def mean_of(self, value: ir.Value) -> ir.Value | None:
        node = self.take(value, "ReduceMean")
        if node is None or not attribute(node, "keepdims", 1):
            return None
        return source(node) if integers(node, "axes", 1) in ([-1], [(rank_of(source(node)) or 0) - 1]) else None

    def root_of(self, square: ir.Value | None) -> ir.Value | None:
        node = None if square is None else self.take(square, "Mul", "Pow")
        if node is None:
            return None
        is_square = node.inputs[0] is node.inputs[1] if kind(node) == "Mul" else scalar(node.inputs[1]) == 2
        return source(node) if is_square else None

    def match_division(self, norm: Norm, divisor: ir.Value, inverted: bool) -> tuple[Norm, ir.Node] | None:
        node = sole_consumer(divisor)
        if node is not None and not inverted and (shifted := self.without_scalar(node.outputs[0], "Add")):
            norm, divisor = replace(norm, outer_epsilon=shifted[1]), node.outputs[0]
            node = sole_consumer(divisor)
        if (
            node is not None
            and not inverted
            and (kind(node) == "Reciprocal" or (kind(node) == "Div" and scalar(node.inputs[0]) == 1))
        ):
            self.nodes.add(node)
            divisor, inverted = node.outputs[0], True
            node = sole_consumer(divisor)
        if node is None or kind(node) != ("Mul" if inverted else "Div") or not (inverted or node.inputs[1] is divisor):
            return None
        self.nodes.add(node)
        numerator = other_operand(node, divisor)
        if numerator is norm.x:
            return norm, node
        for rest, other in both_orders(weighted) if (weighted := self.take(numerator, "Mul")) else ():
            if rest is norm.x and (gain := _affine_row(other, rest, 1)) is not None:
                return replace(norm, gain=gain), node
        return None


def extend_norm(editor: Editor, node: ir.Node) -> bool:
    """Takes in a gain and a bias that follow as nodes of their own."""
    changed = False
    while is_new(node, "Norm") and (consumer := sole_consumer(node.outputs[0], "Mul", "Add")):
        result, slot = node.outputs[0], "gain" if kind(consumer) == "Mul" else "bias"
        has_row = len(named_inputs(node)) > 1
        row = _affine_row(other_operand(consumer, result), result, attribute(node, "axes"), has_row)
        old = constant(named_input(node, slot))
        scales_bias = slot == "gain" and named_input(node, "bias") is not None
        if row is None or scales_bias or (old is not None and old.shape != row.shape):
            break
        editor.set_input(node, slot, row if old is None else old * row if slot == "gain" else old + row)
        result.name = editor.fresh_name("value")
        editor.replace(consumer.outputs[0], result)
        changed = True
    return changed


def fuse_residual(editor: Editor, node: ir.Node) -> bool:
    """Takes in the Add before a Norm, if no product's epilogue has."""
    add = producer(source(node), "Add") if is_new(node, "Norm") and not named_input(node, "residual") else None
    if add is None or add.graph is not node.graph or add.outputs[0].dtype != FLOAT:
        return False
    a, b = (dims_of(value) for value in add.inputs)
    if a is None or b is None or len(a) != len(b) or any((x == 1) != (y == 1) for x, y in zip(a, b, strict=True)):
        return False  # The operator would have to copy the smaller one out to full size.
    results = [node.outputs[0]] if sole_consumer(add.outputs[0]) else [node.outputs[0], add.outputs[0]]
    attributes = attributes_of(node) | {"gives_sum": len(results) > 1}
    inputs = named_inputs(node) | {"x": source(add), "residual": source(add, 1)}
    fused = editor.before(add).ours("Norm", inputs, [like(x) for x in results], **attributes)
    fused.name = node.name
    for old, new in zip(results, fused.outputs, strict=True):
        editor.replace(old, new)
    return True
