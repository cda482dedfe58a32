"""An embedding table that is also the weight of a product is read from that product's packed weight.

Both nodes then have the same arrays, which are stored once.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import BlockMatrix
from octavo.format.packing import Array
from octavo.graph.annotations import IS_FOLDABLE, IS_NEW
from octavo.graph.editor import Editor
from octavo.graph.heavy_nodes import is_heavy
from octavo.graph.queries import (
    FLOAT,
    FLOAT16,
    MICROSOFT,
    UINT8,
    attribute,
    constant,
    is_constant,
    kind,
    operand,
    producer,
    source,
    walk,
)
from octavo.graph.shapes.dims import dims_of, fixed_dims
from octavo.rewrite.dialects.nbits import unpacked
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.match.quantized import read_activation
from octavo.rewrite.match.weights import Weight, make_weight, read_weight

_IN_BLOCKS = f"{MICROSOFT}.GatherBlockQuantized"


def _table_in_blocks(node: ir.Node) -> Weight | None:
    data, scale, zero = source(node), constant(source(node, 2)), operand(node, 3)
    block, bits = attribute(node, "block_size", 128), attribute(node, "bits", 4)
    if attribute(node, "quantize_axis", 1) not in {1, -1} or scale is None or scale.ndim != 2 or block < 1:
        return None
    if data.dtype != UINT8:
        weight = make_weight(data, scale, zero, 1, block)
        return weight if isinstance(weight, Weight) else None
    packed, given_zero, (rows, blocks) = constant(data), constant(zero), scale.shape
    if packed is None or bits not in {4, 8} or len(packed) != rows or (zero is not None and given_zero is None):
        return None
    codes = unpacked(packed, bits, rows, packed.shape[1] * 8 // bits)
    zeros = np.full(scale.shape, 2 ** (bits - 1)) if given_zero is None else unpacked(given_zero, bits, rows, blocks)
    if codes is None or zeros is None or blocks != -(-codes.shape[1] // block):
        return None
    return Weight(codes, scale.astype(np.float32), zeros, bits, block, 1)


def _table_of(node: ir.Node, gather: ir.Node) -> BlockMatrix | Array | None:
    """With a column for each of its rows."""
    data, weight = source(gather), None
    if node is not gather:
        scale = constant(source(node, 1))
        if scale is not None and scale.size == 1 and not attribute(node, "block_size", 0):
            weight = make_weight(data, scale, operand(node, 2), 0)
    elif kind(node) == _IN_BLOCKS:
        weight = _table_in_blocks(node)
    elif data.dtype == FLOAT and (floats := constant(data)) is not None:
        return floats.T
    else:
        weight = read_weight(data)
    matrix = weight.transposed().block_matrix() if isinstance(weight, Weight) else None
    return matrix if isinstance(matrix, BlockMatrix) else None


def _products(editor: Editor, rows: int) -> Iterator[ir.Node]:
    """Those of float activations that have this many columns."""
    for node in walk(editor.model.graph):
        if kind(node) in {"Gemm", "MatMul"} and not IS_FOLDABLE[node] and attribute(node, "alpha", 1.0) == 1:
            shape = fixed_dims(source(node, 1)) or ()
            has_columns = len(shape) == 2 and shape[0 if attribute(node, "transB") else 1] == rows
            if has_columns and read_activation(source(node)) is None:
                yield node


def _matrix_of(product: ir.Node) -> object:
    value, is_transposed = source(product, 1), attribute(product, "transB")
    if isinstance(weight := read_weight(value), Weight):
        return (weight.transposed() if is_transposed else weight).block_matrix()
    floats = constant(value, keep=True) if value.dtype == FLOAT else None
    return floats.T if floats is not None and is_transposed else floats


def _are_equal(a: object, b: object) -> bool:
    if isinstance(a, BlockMatrix) and isinstance(b, BlockMatrix):
        return all(np.array_equal(x, y) for x, y in zip(vars(a).values(), vars(b).values(), strict=True))
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.array_equal(a, b)


def tie_embedding(editor: Editor, node: ir.Node) -> bool:
    gather: ir.Node | None = node if kind(node) in {"Gather", _IN_BLOCKS} else None
    # quantize_dynamic gathers codes, and dequantizes them afterwards. A product that reads those wants the codes.
    if kind(node) == "DequantizeLinear" and not any(map(is_heavy, node.successors())):
        gather = producer(source(node), "Gather")
        gather = gather if gather is not None and is_constant(source(gather)) else None
    shape, result = fixed_dims(source(gather)) if gather else None, node.outputs[0]
    if gather is None or shape is None or len(shape) != 2 or 0 in shape or result.dtype not in {FLOAT, FLOAT16}:
        return False
    if attribute(gather, "gather_axis" if gather.domain else "axis", 0) not in {0, -2}:
        return False
    products = list(_products(editor, shape[0]))
    table = _table_of(node, gather) if products else None
    tied = next(
        (matrix for matrix in map(_matrix_of, products) if table is not None and _are_equal(table, matrix)), None
    )
    if not isinstance(tied, BlockMatrix | np.ndarray):
        return False
    build = editor.before(node)
    made = build.ours(
        "GatherColumns",
        {"indices": source(gather, 1)},
        [(FLOAT, dims_of(result))],
        zeroes_outside=bool(gather.domain),
        **(tied.attributes() if isinstance(tied, BlockMatrix) else {}),
    )
    with_drafts(made, Draft(tied)).name = gather.name or made.name
    for reader in result.consumers():
        if kind(reader) == "Cast" and IS_NEW[reader] and reader.outputs[0].dtype == FLOAT:
            editor.replace(reader.outputs[0], made.outputs[0])
    if node.graph is not None:
        editor.replace(result, build.cast(made.outputs[0], result.dtype))
    return True
