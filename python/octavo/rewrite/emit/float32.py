"""The float32 form of a float16 value."""

import numpy as np
import onnx_ir as ir

from octavo.graph.annotations import IS_FOLDABLE, Annotation
from octavo.graph.editor import Builder
from octavo.graph.queries import FLOAT, FLOAT16, constant, producer, source
from octavo.rewrite.match.weights import WEIGHT, Weight, read_weight

# These only rearrange their first input, and attention can read through them.
VIEWS = ("Expand", "Reshape", "Squeeze", "Transpose", "Unsqueeze")

_WIDE = Annotation[ir.Value, ir.Value | None]("in float32", None, holds_weights=True)


def before_narrowing(value: ir.Value) -> ir.Value | None:
    """The float32 value that a float16 one was cast from."""
    cast = producer(value, "Cast")
    return source(cast) if cast is not None and source(cast).dtype == FLOAT else None


def in_float32(build: Builder, value: ir.Value) -> ir.Value:
    """Other types than float16 stay as they are."""
    if value.dtype != FLOAT16:
        return value
    wide = _WIDE[value]
    if wide is None or not (wide.is_initializer() or wide.graph is build.anchor.graph):
        wide = _WIDE[value] = before_narrowing(value) or _widen(build, value)
    return wide


def _widen(build: Builder, value: ir.Value) -> ir.Value:
    if (array := constant(value)) is not None:
        return build.editor.constant(array.astype(np.float32))
    if isinstance(weight := read_weight(value), Weight):
        wide = build.cast(value, FLOAT)
        WEIGHT[wide] = weight
        return wide
    maker = producer(value, "Cast", *VIEWS)
    if maker is None or IS_FOLDABLE[maker] or maker.graph is not build.anchor.graph:
        return build.cast(value, FLOAT)
    if maker.op_type in VIEWS:
        return build.copy(maker, [in_float32(build, source(maker)), *maker.inputs[1:]]).outputs[0]
    # An integer product's sums are scaled in the type that they are cast to.
    return build.cast(source(maker) if producer(source(maker), "ConvInteger", "MatMulInteger") else value, FLOAT)
