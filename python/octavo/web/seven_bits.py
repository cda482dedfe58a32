"""Whether a model's products are safe on x86 without VNNI, which adds pairs of them in 16 bits and saturates."""

from collections.abc import Iterable

import numpy as np

from octavo.graph.queries import FLOAT, INT8, attribute, constant, present, source
from octavo.web.steps import Step

_LARGEST = 64  # 2 * 255 * 64 fits in int16.
_WITH_PACKED_WEIGHTS = {"Conv", "ConvTranspose", "DepthwiseConv", "Linear"}
# An operator that is not named here counts as unsafe.
_WITHOUT_INTEGER_PRODUCTS = {
    *("Attention", "AveragePool", "ChannelsFirst", "ChannelsLast", "Combine", "Concat", "Dequantize"),
    *("DynamicQuantize", "FloatLinear", "GroupNorm", "Lookup", "MaxPool", "Norm", "Quantize"),
    *("ResizeLinear", "ResizeNearest", "Slice", "Softmax"),
}


def has_seven_bit_weights(steps: Iterable[Step]) -> bool:
    """True of what onnxruntime's quantizer makes with `reduce_range`, and of 4-bit weights."""
    return all(_is_safe(step) for step in steps if step.kind == "operator")


def _is_safe(step: Step) -> bool:
    if step.fields["op"] in {"BlockConv", "BlockLinear"}:
        return bool(attribute(step.node, "bits") == 4)
    if step.fields["op"] == "MatMul":
        return source(step.node).dtype == FLOAT
    if step.fields["op"] not in _WITH_PACKED_WEIGHTS:
        return step.fields["op"] in _WITHOUT_INTEGER_PRODUCTS
    signed = [constant(value) for value in present(step.inputs) if value.dtype == INT8]
    return all(array is not None and np.all((array >= -_LARGEST) & (array <= _LARGEST)) for array in signed)
