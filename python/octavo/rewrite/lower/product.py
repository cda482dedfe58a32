"""MatMul and Gemm become Linear, BlockLinear (weight-only), FloatLinear or MatMul (two activations).

A quantized weight that is a stack of matrices gets StackedLinear or StackedBlockLinear.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from octavo.format.block_packing import BlockMatrix
from octavo.format.epilogue import Step
from octavo.format.operators import MAX_EXACT_DEPTH
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.editor import Editor, Operand
from octavo.graph.queries import (
    FLOAT,
    FLOAT16,
    attribute,
    constant,
    follows_from_constants,
    is_constant,
    kind,
    operand,
    producer,
    source,
)
from octavo.graph.reasons import NOT_FLOAT, REASON, Reason, Remedy, refuse
from octavo.graph.rounding_marks import BLOCK_OUTLIER_RATIO, KEEPS_FLOATS, ROW_OUTLIER_RATIO, Mark, mark_of
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.drafts import Draft, with_drafts
from octavo.rewrite.emit.quantizers import code_inputs
from octavo.rewrite.match.quantized import (
    GRID_IS_FED,
    Codes,
    DynamicCodes,
    FedCodes,
    Quantized,
    float_constant,
    read_activation,
)
from octavo.rewrite.match.weights import COULD_OVERFLOW, Weight, read_weight

_MAY_BE_VECTORS = Reason("an input may have fewer than two axes", Remedy.DECLARE_SHAPES)
_LEAST_DEPTH_FOR_OUTLIERS = 64  # Of a weight-only product. A shorter row is a block or two.


def row_attributes(editor: Editor, node: ir.Node, matrix: Int8Matrix) -> dict[str, float]:
    """For a Linear that rounds float rows, in the place of a node that Octavo's quantizer may have marked."""
    is_symmetric = (matrix.zero == (128 if matrix.codes.dtype == np.uint8 else 0)).all()
    separates_outliers = mark_of(node) == Mark.BY_ROW_WITHOUT_OUTLIERS and not editor.strict and is_symmetric
    return {"outlier_ratio": ROW_OUTLIER_RATIO} if separates_outliers else {}


def lower_product(editor: Editor, node: ir.Node) -> bool:
    if kind(node) not in {"MatMul", "Gemm"}:
        return False
    lowered = _Product(editor, node).lower()
    return refuse(node, lowered) if isinstance(lowered, Reason) else True


class _Product:
    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self.editor, self.node, self.build = editor, node, editor.before(node)
        self.a, self.b, self.result = source(node, 0), source(node, 1), node.outputs[0]
        self.transposed = bool(attribute(node, "transB", 0))
        self.alpha: float = attribute(node, "alpha", 1.0)

    def lower(self) -> Reason | None:
        if self.may_take_a_vector() and (self.editor.opset < 11 or attribute(self.node, "transA", 0)):
            return _MAY_BE_VECTORS
        left, weight = read_activation(self.a), read_weight(self.b)
        right = weight or read_activation(self.b)
        if right is None and (left is None or is_constant(self.b)):
            return self.lower_floats()
        # Activations that the model itself quantizes more finely than 8 bits are not ours to coarsen.
        if isinstance(weight, Weight) and (left is None or (weight.block and not isinstance(left, Reason))):
            reason = self.lower_weight_only(weight)
        else:
            reason = self.lower_integers(left, weight, right)
        if reason is None or not reason.is_hazard:
            return reason
        # As a node of ours it is safe from onnxruntime's fusion, and is computed in float, as written.
        refuse(self.node, reason)
        return self.lower_floats(always=True)

    def lower_integers(
        self, left: Quantized | Reason | None, weight: Weight | Reason | None, right: object
    ) -> Reason | None:
        reasons = [side for side in (left, right) if isinstance(side, Reason)]
        if reasons:
            return max(reasons, key=lambda reason: reason.is_hazard)
        if self.result.dtype not in {FLOAT, FLOAT16}:
            return NOT_FLOAT
        if left is None or isinstance(left, Reason):
            return Reason("its first input is not quantized, and its second is no constant", Remedy.NO_WEIGHT)
        if isinstance(weight, Weight) and self.is_stack(weight):
            matrices = [part.matrix() for part in weight.stack()]
            return self.emit_stack("StackedLinear", weight, matrices, code_inputs(self.build, left))
        if isinstance(weight, Weight) and math.prod(weight.codes.shape[:-2]) == 1 and weight.codes.ndim > 1:
            matrix = (weight.transposed() if self.transposed else weight).matrix()
            if isinstance(matrix, Reason):
                return matrix
            if not self.keeps_rank():
                return Reason("the weight has more axes than the input", Remedy.EXPORT_MATRIX)
            inputs = code_inputs(self.build, left)
            extra = row_attributes(self.editor, self.node, matrix) if isinstance(left, DynamicCodes) else {}
            self.emit("Linear", inputs | {"x": self.oriented(inputs["x"])}, Draft(matrix.scaled(self.alpha)), **extra)
            return None
        right = read_activation(self.b)
        if isinstance(left, FedCodes) or isinstance(right, FedCodes):
            return GRID_IS_FED
        if not isinstance(left, Codes) or not isinstance(right, Codes):
            remedy = Remedy.EXPORT_MATRIX if weight else Remedy.NO_WEIGHT
            return Reason("its inputs are not both quantized on one constant grid", remedy, isinstance(right, Reason))
        depth = (dims_of(self.a) or (None,))[0 if attribute(self.node, "transA", 0) else -1]
        if isinstance(depth, int) and depth > MAX_EXACT_DEPTH:
            return COULD_OVERFLOW
        if not self.has_matrices():
            return _MAY_BE_VECTORS
        self.emit_matmul(code_inputs(self.build, left, "a") | code_inputs(self.build, right, "b"))
        return None

    def lower_weight_only(self, weight: Weight) -> Reason | None:
        if self.result.dtype not in {FLOAT, FLOAT16}:
            return NOT_FLOAT
        is_stack = self.is_stack(weight)
        if weight.codes.ndim != 2 and not is_stack:
            return Reason("its weight or its input is not a matrix or a stack of them", Remedy.EXPORT_MATRIX)
        matrix = (weight.stack()[0] if is_stack else weight.transposed() if self.transposed else weight).block_matrix()
        if isinstance(matrix, Reason):
            return matrix
        attributes: dict[str, float] = {**matrix.attributes(), "float_activations": bool(KEEPS_FLOATS[self.node])}
        if reason := KEEPS_FLOATS[self.node]:
            refuse(self.node, reason)
        elif matrix.shape[0] >= _LEAST_DEPTH_FOR_OUTLIERS:
            attributes["outlier_ratio"] = BLOCK_OUTLIER_RATIO
        x = self.oriented(self.build.cast(self.a, FLOAT))
        if is_stack:
            matrices = [part.block_matrix() for part in weight.stack()]
            return self.emit_stack("StackedBlockLinear", weight, matrices, {"x": x}, **attributes)
        self.emit("BlockLinear", {"x": x}, Draft(matrix.scaled(self.alpha)), **attributes)
        return None

    def lower_floats(self, always: bool = False) -> Reason | None:
        if self.result.dtype != FLOAT:
            return Reason("it is not quantized, and is not float32", Remedy.EXPORT_FLOAT32)
        weight = constant(self.b, keep=True) if self.keeps_rank() else None
        if weight is not None and weight.ndim > 1 and math.prod(weight.shape[:-2]) == 1:
            matrix = weight.reshape(weight.shape[-2:]).T if self.transposed else weight.reshape(weight.shape[-2:])
            self.emit(
                "FloatLinear",
                {"x": self.oriented(self.a)},
                Draft(matrix if self.alpha == 1 else matrix * np.float32(self.alpha)),
            )
            return None
        if not self.has_matrices():
            return _MAY_BE_VECTORS
        if not always and follows_from_constants(self.b):
            return Reason("its weight is not quantized, and is not stored as one matrix", Remedy.EXPORT_MATRIX)
        if not always and not self.folds_batch():
            return Reason(
                "it is a float product of two activations, which onnxruntime computes as fast", Remedy.NO_WEIGHT
            )
        refuse(self.node, Reason("it is a float product of two activations", Remedy.NO_WEIGHT))
        self.emit_matmul({"a": self.a, "b": self.b})
        return None

    def is_stack(self, weight: Weight) -> bool:
        """A stack of one matrix counts if it gives the result more axes, or if the weight is all that is quantized."""
        if weight.codes.ndim < 3 or not weight.codes.size or kind(self.node) == "Gemm" or not self.has_matrices():
            return False
        if weight.block and weight.block_axis < weight.codes.ndim - 2:
            return False
        return math.prod(weight.codes.shape[:-2]) > 1 or not self.keeps_rank() or read_activation(self.a) is None

    def emit_stack(
        self,
        op_type: str,
        weight: Weight,
        matrices: Sequence[Int8Matrix | BlockMatrix | Reason],
        inputs: dict[str, Operand],
        **attributes: float,
    ) -> Reason | None:
        usable = tuple(matrix for matrix in matrices if not isinstance(matrix, Reason))
        if len(usable) < len(matrices):
            return next(matrix for matrix in matrices if isinstance(matrix, Reason))
        *stack, depth, columns = weight.codes.shape
        self.emit(op_type, inputs, Draft(matrices=usable), stack=stack, depth=depth, columns=[columns], **attributes)
        return None

    def keeps_rank(self) -> bool:
        """Whether the result has the axes of `a`, which it does unless the weight has more."""
        return (rank_of(self.b) or 0) <= max(2, rank_of(self.a) or 0)

    def has_matrices(self) -> bool:
        return kind(self.node) == "Gemm" or min(rank_of(self.a) or 0, rank_of(self.b) or 0) >= 2

    def folds_batch(self) -> bool:
        return all(size == 1 for size in (dims_of(self.b) or ())[:-2]) and not follows_from_constants(self.a)

    def oriented(self, x: Operand) -> Operand:
        if self.may_take_a_vector():
            return self.build.op("Flatten", x, axis=-1)
        return self.build.op("Transpose", x, perm=[1, 0]) if attribute(self.node, "transA", 0) else x

    def may_take_a_vector(self) -> bool:
        """onnxruntime's Gemm takes a vector for one row, and gives a matrix."""
        return kind(self.node) == "Gemm" and rank_of(self.a) != 2

    def emit_matmul(self, inputs: dict[str, Operand]) -> None:
        transposed, b = self.transposed, inputs["b"]
        if isinstance(b, ir.Value) and (transpose := producer(b, "Transpose")) and len(b.uses()) == 1:
            axes = list(range(rank_of(b) or 0))
            if list(attribute(transpose, "perm", axes[::-1])) == [*axes[:-2], *axes[:-3:-1]]:
                transposed, b = not transposed, source(transpose)
        draft = Draft(steps=[] if self.alpha == 1 else [Step("affine", (self.alpha, 0))])
        self.emit("MatMul", inputs | {"a": self.oriented(inputs["a"]), "b": b}, draft, transpose_b=transposed)

    def emit(self, op_type: str, inputs: dict[str, Operand], draft: Draft, **attributes: object) -> None:
        build, node = self.build, self.node
        product = with_drafts(build.ours(op_type, inputs, [(FLOAT, dims_of(self.result))], **attributes), draft)
        product.name = node.name or product.name
        REASON[product] = REASON[node]
        result = build.cast(product.outputs[0], self.result.dtype)
        # The epilogue pass takes these nodes back in.
        if (addend := operand(node, 2)) is not None and (beta := attribute(node, "beta", 1.0)) != 0:
            result = build.op("Add", result, self.scaled(addend, beta))
        self.editor.replace(self.result, result)

    def scaled(self, addend: ir.Value, beta: float) -> ir.Value | Array:
        assert addend.dtype is not None
        if beta == 1:
            return addend
        if (array := float_constant(addend)) is not None:
            return (array * np.float32(beta)).astype(addend.dtype.numpy())
        return self.build.op("Mul", addend, np.array(beta, addend.dtype.numpy()))
