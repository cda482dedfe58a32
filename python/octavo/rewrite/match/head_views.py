"""Finds where attention's q, k and v lie before the nodes that only rearrange them, so that it can read them there."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import onnx_ir as ir

from octavo.graph.queries import attribute, both_orders, constant, integers, kind, operand, producer, scalar, source
from octavo.graph.shapes.dims import Dims, Symbol, dims_of, rank_of

BATCH, HEAD, TOKEN, DEPTH = range(4)


@dataclass(frozen=True)
class View:
    """A tensor as [batch, head, token, depth]. While batch and head are one axis, both name it."""

    value: ir.Value
    axes: tuple[int, ...]  # The tensor's axis for each of the four, or -1; then the axis that `part` indexes.
    part: int = 0
    factor: float = 1.0
    group: int = 1  # How often each head is repeated.
    split: Dims | None = None  # The batch and heads that one axis is known to stand for.

    @classmethod
    def of(cls, value: ir.Value, transposed: bool = False, merged: bool = False) -> Self:
        rank = rank_of(value) or 0
        axes = [max(-1, rank - 4 + i) for i in range(4)]
        if transposed:
            axes[TOKEN], axes[DEPTH] = axes[DEPTH], axes[TOKEN]
        if merged:
            axes[BATCH] = axes[HEAD]
        return cls(value, tuple(axes))

    @property
    def is_merged(self) -> bool:
        return self.axes[BATCH] == self.axes[HEAD] >= 0

    def recipe(self) -> list[int]:
        return [*self.axes, self.part] if len(self.axes) > 4 else list(self.axes)

    def without_axis(self, value: ir.Value, axis: int, part: int) -> Self:
        """This view is index `part` of `value` along `axis`."""
        return replace(self, value=value, axes=(*(a + (a >= axis) for a in self.axes), axis), part=part)


def scalar_factor(node: ir.Node) -> tuple[ir.Value, float] | None:
    """A Mul or a Div by an ordinary number, as the other input and its factor."""
    if kind(node) not in {"Mul", "Div"}:
        return None
    for rest, other in both_orders(node)[: 2 if kind(node) == "Mul" else 1]:
        number = scalar(other, rank_of(rest) or 0)
        if number and math.isfinite(number):
            return rest, number if kind(node) == "Mul" else 1 / number
    return None


def _through_pick(view: View, node: ir.Node) -> View | None:
    x = source(node)
    rank = rank_of(x)
    if len(view.axes) > 4 or not rank:
        return None
    if kind(node) == "Gather":
        index, axis = constant(node.inputs[1]), attribute(node, "axis", 0) % rank
        return view.without_axis(x, axis, int(index)) if index is not None and index.ndim == 0 and index >= 0 else None
    axes, cut = integers(node, "axes", 1) or [], producer(x, "Split", "Slice")
    if len(axes) != 1 or cut is None:
        return None
    axis = axes[0] % rank
    if kind(cut) == "Split":
        in_ones = attribute(cut, "axis", 0) % rank == axis and (dims_of(source(cut)) or ())[axis] == len(cut.outputs)
        in_ones = in_ones and all((dims_of(output) or [0] * rank)[axis] == 1 for output in cut.outputs)
        return view.without_axis(source(cut), axis, x.index() or 0) if in_ones else None
    starts, along = integers(cut, "starts", 1), integers(cut, "axes", 3)
    forwards = operand(cut, 4) is None or integers(cut, "steps", 4) == [1]
    return (
        view.without_axis(source(cut), axis, starts[0])
        if starts and starts[0] >= 0 and forwards and along in ([axis], [axis - rank])
        else None
    )


def _through_repeat(view: View, node: ir.Node) -> View | None:
    """repeat_kv: Unsqueeze after the heads, Expand, and Reshape the two into one."""
    head, expand = view.axes[HEAD], producer(source(node), "Expand")
    unsqueeze = None if expand is None else producer(source(expand), "Unsqueeze", "Reshape")
    if unsqueeze is None or head < 0 or view.group != 1 or view.is_merged:
        return None
    plain, single, wide, flat = (
        dims_of(v) or () for v in (source(unsqueeze), unsqueeze.outputs[0], source(node), view.value)
    )
    if (
        len(wide) != len(flat) + 1
        or not isinstance(heads := wide[head], int)
        or not isinstance(group := wide[head + 1], int)
    ):
        return None
    outer, inner = wide[:head], wide[head + 2 :]
    # Exporters may take the length from another layer's cache. If Expand stretches a single key to that, the operator
    # either gives the same answer or refuses the shapes.
    own = list(inner)
    if 0 <= (token := view.axes[TOKEN] - head - 1) < len(inner) and len(plain) == len(flat):
        length, stretched = plain[view.axes[TOKEN]], inner[token]
        if (
            isinstance(length, Symbol)
            and isinstance(stretched, Symbol)
            and length.broadcast_of <= stretched.broadcast_of
        ):
            own[token] = length
    wanted = (*outer, heads, *own), (*outer, heads, 1, *own), (*outer, heads * group, *inner)
    return (
        replace(view, value=source(unsqueeze), group=group) if (plain, single, flat) == wanted and group > 0 else None
    )


def _through_reshape(view: View, node: ir.Node) -> View | None:
    """Reshapes that join the batch and the heads for a batched product, or part them after one."""
    before, after = dims_of(source(node)) or (), dims_of(view.value) or ()
    if view.is_merged and view.axes[BATCH] == 0 and len(before) == len(after) + 1 and before[2:] == after[1:]:
        if view.split in {None, before[:2]}:
            return replace(view, value=source(node), axes=(0, *(a + 1 for a in view.axes[1:])), split=before[:2])
    elif view.axes[:2] == (0, 1) and len(before) + 1 == len(after) and before[1:] == after[2:]:
        return replace(view, value=source(node), axes=(0, *(a - 1 for a in view.axes[1:])), split=after[:2])
    return None


def _earlier_views(view: View | None, scales: bool, repeats: bool) -> Iterator[View]:
    while view is not None:
        yield view
        node = view.value.producer()
        name = kind(node)
        if node is None:
            return
        if name == "Transpose":
            perm = attribute(node, "perm") or range(rank_of(view.value) or 0)[::-1]
            view = replace(view, value=source(node), axes=tuple(perm[a] if a >= 0 else a for a in view.axes))
        elif scales and (scaled := scalar_factor(node)):
            view = replace(view, value=scaled[0], factor=view.factor * scaled[1])
        elif name == "Reshape":
            view = (_through_repeat(view, node) if repeats else None) or _through_reshape(view, node)
        else:
            view = _through_pick(view, node) if name in {"Gather", "Squeeze"} else None


def earliest_view(view: View, dense: set[int], scales: bool, repeats: bool) -> View | None:
    """The earliest place where one of the `dense` axes is the last, as the kernels need."""
    found = None
    for earlier in _earlier_views(view, scales, repeats):
        rank = rank_of(earlier.value)
        if rank and not earlier.is_merged and any(earlier.axes[axis] == rank - 1 for axis in dense):
            found = earlier
    return found
