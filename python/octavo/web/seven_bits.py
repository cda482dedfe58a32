"""Whether a model's products are safe on x86 without VNNI, which adds pairs of them in 16 bits and saturates."""

from collections.abc import Iterable

import numpy as np

from octavo.format.operators import Product
from octavo.graph.heavy_nodes import computes_in_integers, product_of
from octavo.graph.queries import DOMAIN, INT8, attribute, constant, present
from octavo.web.actions import Action

_LARGEST = 64  # 2 * 255 * 64 fits in int16.


def has_seven_bit_weights(actions: Iterable[Action]) -> bool:
    """True of what onnxruntime's quantizer makes with `reduce_range`, and of 4-bit weights."""
    return all(_is_safe(action) for action in actions if action.kind == "operator")


def _is_safe(action: Action) -> bool:
    product = product_of(action.node) if action.node.domain == DOMAIN else Product.NONE
    if product == Product.BLOCK_WEIGHTS:
        return bool(attribute(action.node, "bits") == 4)
    if product != Product.INT8_WEIGHTS:
        return product != Product.ACTIVATIONS or not computes_in_integers(action.node)
    signed = [constant(value) for value in present(action.inputs) if value.dtype == INT8]
    return all(array is not None and np.all((array >= -_LARGEST) & (array <= _LARGEST)) for array in signed)
