"""MatMulNBits becomes the Q/DQ form: a MatMul whose weight is dequantized in blocks."""

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import STEPS
from octavo.format.packing import Array
from octavo.graph.editor import Editor
from octavo.graph.queries import FLOAT, MICROSOFT, attribute, constant, kind, operand


def _unpacked(packed: Array, bits: int, rows: int, count: int) -> Array | None:
    """The first `count` numbers of each row, which holds them from the low bits up."""
    if packed.dtype != np.uint8 or packed.size % rows or packed.size // rows * 8 < count * bits:
        return None
    packed = packed.reshape(rows, -1)
    return (packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1).reshape(rows, -1))[:, :count]


def expand_nbits(editor: Editor, node: ir.Node) -> bool:
    if kind(node) != f"{MICROSOFT}.MatMulNBits":
        return False
    x, codes_value, scale_value, zero_value, order, bias = (operand(node, i) for i in range(6))
    depth, columns, block, bits = (
        attribute(node, name, default) for name, default in (("K", 0), ("N", 0), ("block_size", 0), ("bits", 4))
    )
    packed, scale, given_zero = constant(codes_value), constant(scale_value), constant(zero_value)
    if x is None or x.dtype is None or x.dtype not in {FLOAT, ir.DataType.FLOAT16} or packed is None or scale is None:
        return editor.refuse(node, "it is neither float32 nor float16, or its weight is not constant")
    if bits not in {4, 8} or order is not None or min(depth, columns, block) < 1 or block % min(STEPS):
        return editor.refuse(node, f"it has {bits} bits, blocks of {block}, or reordered groups")
    if node.attributes.keys() - {"K", "N", "accuracy_level", "bits", "block_size"}:
        return editor.refuse(node, "it has an attribute that Octavo does not know")
    blocks = -(-depth // block)
    codes = _unpacked(packed, bits, columns, depth)
    if codes is None or scale.size != columns * blocks or not np.isfinite(scale).all():
        return editor.refuse(node, "its weight does not fit its attributes, or has a scale that is not finite")
    zero: Array | None = np.full((columns, blocks), 2 ** (bits - 1), np.uint8) if zero_value is None else None
    if given_zero is not None and given_zero.dtype.kind == "f" and given_zero.size == scale.size:
        whole = np.array_equal(given_zero, np.rint(given_zero).clip(0, 2**bits - 1))
        zero = given_zero.reshape(columns, blocks).astype(np.uint8) if whole else None
    elif given_zero is not None:
        zero = _unpacked(given_zero, bits, columns, blocks)
    if zero is None:
        return editor.refuse(node, "its zero points are not constant whole numbers")

    build, dtype = editor.before(node), (ir.DataType.UINT4 if bits == 4 else ir.DataType.UINT8).numpy()
    weight = build.op(
        "DequantizeLinear",
        codes.T.view(dtype),
        scale.reshape(columns, blocks).T.astype(x.dtype.numpy()),
        zero.T.view(dtype),
        axis=0,
        block_size=block,
    )
    product = build.node("MatMul", x, weight)
    product.name = node.name or product.name
    editor.replace(node.outputs[0], product.outputs[0] if bias is None else build.op("Add", product.outputs[0], bias))
    return True
