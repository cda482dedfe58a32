"""An Einsum that is a product of matrices becomes a MatMul between Transposes.

Later stages then find its weight, or the attention that it is part of. Even in float, MatMul is the faster of the two.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from octavo.graph.editor import Builder
from octavo.graph.queries import FLOAT, attribute, constant, follows_from_constants, source
from octavo.graph.shapes.dims import Dim, dims_of, rank_of
from octavo.rewrite.dialects.spelling import Speller, Spelling
from octavo.rewrite.match.weights import read_weight

# A letter names an axis. The axes of an ellipsis are numbered from its end, which is how they broadcast.
Label = str | int


class _Operand(NamedTuple):
    value: ir.Value
    sizes: dict[Label, Dim]  # In the order of its axes.

    @property
    def is_weight(self) -> bool:
        return follows_from_constants(self.value) or read_weight(self.value) is not None


def _labels(term: str, unnamed: int) -> list[Label]:
    before, dots, after = term.partition("...")
    return [*before, *range(-unnamed if dots else 0, 0), *after]


def _read_equation(node: ir.Node) -> tuple[_Operand, _Operand, list[Label]] | None:
    """The operands and the result's labels, unless an operand repeats a label."""
    given, arrow, wanted = attribute(node, "equation", "").replace(" ", "").partition("->")
    operands, most_unnamed = [], 0
    if not len(node.inputs) == len(given.split(",")) == 2:
        return None
    for index, term in enumerate(given.split(",")):
        value = source(node, index)
        unnamed = (rank_of(value) or 0) - len(term.replace("...", ""))
        labels, dims = _labels(term, unnamed), dims_of(value) or ()
        if value.dtype != FLOAT or not len(labels) == len(set(labels)) == len(dims):
            return None
        operands.append(_Operand(value, dict(zip(labels, dims, strict=True))))
        most_unnamed = max(most_unnamed, unnamed)
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    return operands[0], operands[1], _labels(wanted, most_unnamed)


def _transposed(build: Builder, x: ir.Value, labels: Sequence[Label], order: Sequence[Label]) -> ir.Value:
    perm = [labels.index(label) for label in order]
    return x if perm == sorted(perm) else build.op("Transpose", x, perm=perm)


def _as_matrices(build: Builder, x: _Operand, batch: list[Label], rows: list[Label], columns: list[Label]) -> ir.Value:
    """It gets an axis of size 1 for each label of `batch` that it lacks, from the first that it has on."""
    own = [label for label in batch if label in x.sizes]
    value, labels, order = x.value, list(x.sizes), own + rows + columns
    sizes = [_count(x, rows) or 0, _count(x, columns) or 0]  # A Reshape copies the size of a single axis for a 0.
    if (array := constant(value, keep=True)) is not None and array.size and (order != labels or len(order) > 2):
        array = array.transpose([labels.index(label) for label in order])
        value = build.editor.constant(array.reshape(*array.shape[: len(own)], *sizes).copy())
    else:
        value = _transposed(build, value, labels, order)
        if len(rows + columns) > 2:
            value = build.reshape(value, *[0] * len(own), *sizes)
    batch = batch[batch.index(own[0]) :] if own else []
    missing = [axis for axis, label in enumerate(batch) if label not in own]
    return build.unsqueeze(value, *missing) if missing else value


def _count(x: _Operand, labels: Sequence[Label]) -> int | None:
    sizes = [size for label in labels if isinstance(size := x.sizes[label], int)]
    return math.prod(sizes) if len(sizes) == len(labels) else None


def _spell(speller: Speller) -> Spelling:
    node, build = speller.node, speller.build
    if (equation := _read_equation(node)) is None:
        return None
    a, b, result = equation
    if a.is_weight and not b.is_weight:
        a, b = b, a
    summed = [label for label in a.sizes if label not in result]
    rows = [label for label in result if label not in b.sizes]
    columns = [label for label in result if label not in a.sizes]
    if not (summed and rows and columns) or len(set(result)) < len(result) or set(rows) & set(columns):
        return None
    # Einsum would also broadcast along a summed axis, which MatMul does not.
    if {label: a.sizes[label] for label in summed} != {label: b.sizes[label] for label in b.sizes.keys() - result}:
        return None
    if len(summed + columns) > 2 and not _count(b, summed + columns):
        return None
    # The other axes of `a` that `b` lacks are batch axes, along which `b` is broadcast.
    row = next((label for label in reversed(rows) if a.sizes[label] != 1), rows[-1])
    batch = [label for label in result if label != row and label not in columns]
    left, right = _as_matrices(build, a, batch, [row], summed), _as_matrices(build, b, batch, summed, columns)
    y = speller.named(build.node("MatMul", left, right))
    if len(columns) > 1:
        y = build.reshape(y, *[0] * (len(batch) + 1), *(_count(b, [label]) or 0 for label in columns))
    return {node.outputs[0]: _transposed(build, y, [*batch, row, *columns], result)}


EXPANSIONS = {"Einsum": _spell}
