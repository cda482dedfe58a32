"""MatMulNBits becomes the Q/DQ form: a MatMul whose weight is dequantized in blocks."""

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array
from octavo.graph.queries import FLOAT, FLOAT16, MICROSOFT, attribute, attributes_of, constant, operand, source
from octavo.graph.reasons import NOT_FLOAT, Reason, Remedy
from octavo.graph.rounding_marks import KEEPS_FLOATS
from octavo.rewrite.dialects.spelling import Speller, Spelling
from octavo.rewrite.match.weights import Weight, made_once


def unpacked(packed: Array, bits: int, rows: int, count: int) -> Array | None:
    """The first `count` numbers of each row, which holds them from the low bits up."""
    if packed.dtype != np.uint8 or packed.size % rows or packed.size // rows * 8 < count * bits:
        return None
    packed = packed.reshape(rows, -1)
    return (packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1).reshape(rows, -1))[:, :count]


def _read_weight(node: ir.Node) -> Weight | Reason:
    codes_value, scale_value, zero_value, order = (operand(node, i) for i in range(1, 5))
    depth, columns, block = (attribute(node, name, 0) for name in ("K", "N", "block_size"))
    packed, scale, given_zero = constant(codes_value), constant(scale_value), constant(zero_value)
    if packed is None or scale is None or (zero_value is not None and given_zero is None):
        return Reason("its weight, scales or zero points are not constant", Remedy.STORE_CONSTANTS)
    bits = attribute(node, "bits", 4)
    if bits not in {4, 8} or order is not None or min(depth, columns, block) < 1:
        return Reason(f"it has {bits} bits, blocks of {block}, or reordered groups", Remedy.REQUANTIZE_BLOCKS)
    blocks = -(-depth // block)
    codes = unpacked(packed, bits, columns, depth)
    if codes is None or scale.size != columns * blocks:
        return Reason("its weight does not fit its attributes", Remedy.FIX_MODEL)
    zero: Array | None = np.full((columns, blocks), 2 ** (bits - 1), np.uint8) if given_zero is None else None
    if given_zero is not None and given_zero.dtype.kind == "f" and given_zero.size == scale.size:
        whole = np.array_equal(given_zero, np.rint(given_zero).clip(0, 2**bits - 1))
        zero = given_zero.reshape(columns, blocks).astype(np.uint8) if whole else None
    elif given_zero is not None:
        zero = unpacked(given_zero, bits, columns, blocks)
    if zero is None:
        return Reason("its zero points are not whole numbers", Remedy.REQUANTIZE_BLOCKS)
    return Weight(codes.T, scale.reshape(columns, blocks).T.astype(np.float32), zero.T, bits, block)


def _spell(speller: Speller) -> Spelling:
    node, build = speller.node, speller.build
    x, bias = source(node), operand(node, 5)
    dtype = x.dtype or source(node, 2).dtype
    if dtype not in {FLOAT, FLOAT16}:
        return NOT_FLOAT
    key = (*node.inputs[2:5], *sorted(attributes_of(node).items()))
    weight = made_once(source(node, 1), key, lambda: _read_weight(node))
    if isinstance(weight, Reason):
        return weight
    matmul = speller.temporary.node("MatMul", x, speller.dequantized(weight, 0, dtype))
    KEEPS_FLOATS[matmul], product = KEEPS_FLOATS[node], speller.named(matmul)
    return {node.outputs[0]: product if bias is None else build.op("Add", product, bias)}


EXPANSIONS = {f"{MICROSOFT}.MatMulNBits": _spell}
