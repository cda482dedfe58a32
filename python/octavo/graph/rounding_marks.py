"""What is noted on a layer about the rounding of its activations.

A mark is how Octavo's quantizer tells the rewriter what it measured a layer with, in a graph that stays standard ONNX.
It is an entry in the metadata of a MatMulInteger, a ConvInteger, an LSTM or a GRU, which other runtimes ignore.
"""

from enum import Enum

import onnx_ir as ir

from octavo.graph.annotations import Annotation
from octavo.graph.reasons import Reason

# Why a weight-only layer's activations are not rounded.
KEEPS_FLOATS = Annotation[ir.Node, Reason | None]("keeps floats", None)

# How far a row's peak must stand above its typical large value before outliers are taken out of it. Blocks already
# confine an outlier, so they wait for a larger one.
ROW_OUTLIER_RATIO, BLOCK_OUTLIER_RATIO = 4.0, 20.0

_KEY = "activation_scales"


class Mark(Enum):
    BY_ROW = "by row"
    BY_ROW_WITHOUT_OUTLIERS = "by row, without outliers"


def set_mark(node: ir.Node, mark: Mark | None) -> None:
    if mark:
        node.metadata_props[_KEY] = mark.value


def copy_mark(old: ir.Node, new: ir.Node) -> ir.Node:
    set_mark(new, mark_of(old))
    return new


def mark_of(node: ir.Node) -> Mark | None:
    return next((mark for mark in Mark if mark.value == node.metadata_props.get(_KEY)), None)
