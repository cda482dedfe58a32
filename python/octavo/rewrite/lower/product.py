"""MatMul and Gemm become Linear, BlockLinear (weight-only), FloatLinear or MatMul (two activations)."""

import math

import numpy as np
import onnx_ir as ir

from octavo.format.epilogue import Step
from octavo.format.packing import Array, Int8Matrix
from octavo.graph.editor import Builder, Editor, Operand
from octavo.graph.queries import FLOAT, UINT8, attribute, constant, is_constant, kind, operand, producer, source
from octavo.graph.shapes.dims import dims_of, rank_of
from octavo.rewrite.drafts import Chain, with_chains
from octavo.rewrite.match.quantized import Codes, DynamicCodes, Refusal, float_constant, read_activation
from octavo.rewrite.match.weights import Weight, read_weight

DEEPEST_EXACT_SUM = 2**31 // (255 * 255)


def product_matrix(weight: Weight) -> Int8Matrix | Refusal:
    if weight.codes.ndim < 2 or math.prod(weight.codes.shape[:-2]) != 1:
        return Refusal("the weight is not one matrix")
    return weight.matrix()


def code_operands(build: Builder, codes: Codes | DynamicCodes) -> list[Operand]:
    """The inputs x, x_scale and x_zero. A float x is quantized by the operator, row by row."""
    if isinstance(codes, Codes):
        return [codes.value, *codes.grid.operands(codes.value.dtype)]
    quantizer = codes.quantizer
    if not build.editor.strict:
        return [source(quantizer), None, None]
    if "whole tensor" not in quantizer.meta:
        outputs = [(UINT8, dims_of(source(quantizer))), (FLOAT, ()), (UINT8, ())]
        quantizer.meta["whole tensor"] = build.editor.before(quantizer).ours(
            "DynamicQuantize", quantizer.inputs, outputs
        )
    return list(quantizer.meta["whole tensor"].outputs)


def lower_product(editor: Editor, node: ir.Node) -> bool:
    if kind(node) not in {"MatMul", "Gemm"}:
        return False
    lowered = _Product(editor, node).lower()
    return editor.refuse(node, lowered.reason) if isinstance(lowered, Refusal) else True


class _Product:
    def __init__(self, editor: Editor, node: ir.Node) -> None:
        self.editor, self.node, self.build = editor, node, editor.before(node)
        self.a, self.b, self.result = source(node, 0), source(node, 1), node.outputs[0]
        self.transposed = bool(attribute(node, "transB", 0))
        self.alpha: float = attribute(node, "alpha", 1.0)

    def lower(self) -> Refusal | None:
        left, weight = read_activation(self.a), read_weight(self.b)
        right = weight or read_activation(self.b)
        if right is None and (left is None or is_constant(self.b)):
            return self.lower_floats()
        # Activations that the model itself quantizes more finely than 8 bits are not ours to coarsen.
        if isinstance(weight, Weight) and (left is None or (weight.block and not isinstance(left, Refusal))):
            refusal = self.lower_weight_only(weight)
        else:
            refusal = self.lower_integers(left, weight, right)
        if refusal is None or not refusal.is_hazard:
            return refusal
        # As a node of ours it is safe from onnxruntime's fusion, and is computed in float, as written.
        self.editor.refuse(self.node, refusal.reason)
        return self.lower_floats(always=True)

    def lower_integers(
        self, left: Codes | DynamicCodes | Refusal | None, weight: Weight | Refusal | None, right: object
    ) -> Refusal | None:
        refusals = [side for side in (left, right) if isinstance(side, Refusal)]
        if refusals:
            return max(refusals, key=lambda refusal: refusal.is_hazard)
        if self.result.dtype not in {FLOAT, ir.DataType.FLOAT16}:
            return Refusal("it computes in neither float32 nor float16")
        if not isinstance(left, Codes | DynamicCodes):
            return Refusal("its first input is not quantized, and its second is no constant")
        if isinstance(weight, Weight) and math.prod(weight.codes.shape[:-2]) == 1 and weight.codes.ndim > 1:
            matrix = product_matrix(weight.transposed() if self.transposed else weight)
            if isinstance(matrix, Refusal):
                return matrix
            if not self.keeps_rank():
                return Refusal("the weight has more axes than the input")
            x, *grid = code_operands(self.build, left)
            self.emit("Linear", [self.oriented(x), *grid], Chain(matrix.scaled(self.alpha)))
            return None
        right = read_activation(self.b)
        if not isinstance(left, Codes) or not isinstance(right, Codes):
            return Refusal("its second input is not quantized on one constant grid", isinstance(right, Refusal))
        depth = (dims_of(self.a) or (None,))[0 if attribute(self.node, "transA", 0) else -1]
        if isinstance(depth, int) and depth > DEEPEST_EXACT_SUM:
            return Refusal("a sum could overflow 32 bits", True)
        if not self.has_matrices():
            return Refusal("an input may have fewer than two axes")
        x, *grid = code_operands(self.build, left)
        self.emit_matmul([self.oriented(x), *grid], code_operands(self.build, right))
        return None

    def lower_weight_only(self, weight: Weight) -> Refusal | None:
        if self.result.dtype not in {FLOAT, ir.DataType.FLOAT16} or weight.codes.ndim != 2:
            return Refusal("it computes in neither float32 nor float16, or its weight is not one matrix")
        matrix = (weight.transposed() if self.transposed else weight).block_matrix()
        if isinstance(matrix, Refusal):
            return matrix
        if self.editor.strict:
            self.editor.refuse(self.node, "strict keeps the activations of a weight-only model in float")
        x = self.oriented(self.build.cast(self.a, FLOAT))
        self.emit(
            "BlockLinear",
            [x],
            Chain(matrix.scaled(self.alpha)),
            float_activations=self.editor.strict,
            **matrix.attributes(),
        )
        return None

    def lower_floats(self, always: bool = False) -> Refusal | None:
        if self.result.dtype != FLOAT:
            return Refusal("it is not quantized, and is not float32")
        weight = constant(self.b) if self.keeps_rank() else None
        if weight is not None and weight.ndim > 1 and math.prod(weight.shape[:-2]) == 1:
            matrix = weight.reshape(weight.shape[-2:]).T if self.transposed else weight.reshape(weight.shape[-2:])
            self.emit(
                "FloatLinear",
                [self.oriented(self.a)],
                Chain(matrix if self.alpha == 1 else matrix * np.float32(self.alpha)),
            )
            return None
        if not self.has_matrices():
            return Refusal("an input may have fewer than two axes")
        if not always and not self.folds_batch():
            return Refusal("it is a float product of two activations, which onnxruntime computes as fast")
        self.editor.refuse(self.node, "it is a float product of two activations")
        self.emit_matmul([self.oriented(self.a), None, None], [self.b, None, None])
        return None

    def keeps_rank(self) -> bool:
        """Whether the result has the axes of `a`, which it does unless the weight has more."""
        return (rank_of(self.b) or 0) <= max(2, rank_of(self.a) or 0)

    def has_matrices(self) -> bool:
        return kind(self.node) == "Gemm" or min(rank_of(self.a) or 0, rank_of(self.b) or 0) >= 2

    def folds_batch(self) -> bool:
        return all(size == 1 for size in (dims_of(self.b) or ())[:-2]) and not is_constant(self.a)

    def oriented(self, x: Operand) -> Operand:
        return self.build.op("Transpose", x, perm=[1, 0]) if attribute(self.node, "transA", 0) else x

    def emit_matmul(self, left: list[Operand], right: list[Operand]) -> None:
        transposed, b = self.transposed, right[0]
        if isinstance(b, ir.Value) and (transpose := producer(b, "Transpose")) and len(b.uses()) == 1:
            axes = list(range(rank_of(b) or 0))
            if list(attribute(transpose, "perm", axes[::-1])) == [*axes[:-2], *axes[:-3:-1]]:
                transposed, right = not transposed, [source(transpose), *right[1:]]
        chain = Chain(steps=[] if self.alpha == 1 else [Step("affine", (self.alpha, 0))])
        self.emit("MatMul", [*left, *right], chain, transpose_b=transposed)

    def emit(self, op_type: str, inputs: list[Operand], chain: Chain, **attributes: int) -> None:
        build, node = self.build, self.node
        product = with_chains(build.ours(op_type, inputs, [(FLOAT, dims_of(self.result))], **attributes), chain)
        product.name = node.name or product.name
        product.meta["reason"] = node.meta.get("reason")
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
