"""The base Transformer encoder with random weights, as a tutorial writes it: 75.6 MB in float32."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.format.packing import Array

WIDTH, HEADS, HIDDEN, LAYERS, TOKENS = 512, 8, 2048, 6, 128


class _Encoder:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.x = ir.val("x", ir.DataType.FLOAT, ["batch", "tokens", WIDTH])
        self.mask = ir.val("mask", ir.DataType.INT32, ["batch", 1, 1, "tokens"])
        self.graph = ir.Graph([self.x, self.mask], [], nodes=[], opset_imports={"": 17}, name="encoder")

    def op(self, op_type: str, *inputs: ir.Value | Array | float, **attributes: Any) -> ir.Value:
        node = ir.node(op_type, [x if isinstance(x, ir.Value) else self.constant(x) for x in inputs], attributes)
        self.graph.append(node)
        return node.outputs[0]

    def constant(self, data: Array | float) -> ir.Value:
        array = np.asarray(data)
        name = f"constant_{len(self.graph.initializers)}"
        value = ir.val(
            name, const_value=ir.tensor(array.astype(np.float32) if array.dtype.kind == "f" else array, name=name)
        )
        self.graph.register_initializer(value)
        return value

    def linear(self, x: ir.Value, depth: int, columns: int, bias: bool = False) -> ir.Value:
        reach = 1 / math.sqrt(depth)
        y = self.op("MatMul", x, self.rng.uniform(-reach, reach, (depth, columns)))
        return self.op("Add", self.rng.uniform(-reach, reach, columns), y) if bias else y

    def norm(self, x: ir.Value) -> ir.Value:
        """With the unbiased deviation, and epsilon outside the root."""
        centered = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op(
            "Mul", self.op("ReduceMean", self.op("Mul", centered, centered), axes=[-1]), WIDTH / (WIDTH - 1)
        )
        scaled = self.op("Mul", self.rng.normal(1, 0.1, WIDTH), centered)
        return self.op(
            "Add",
            self.op("Div", scaled, self.op("Add", self.op("Sqrt", variance), 1e-6)),
            self.rng.normal(0, 0.1, WIDTH),
        )

    def attention(self, x: ir.Value, hidden: ir.Value) -> ir.Value:
        split = np.array([0, 0, HEADS, WIDTH // HEADS], np.int64)
        q, k, v = (
            self.op("Transpose", self.op("Reshape", self.linear(x, WIDTH, WIDTH), split), perm=perm)
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.op("Where", hidden, -1e9, self.op("Div", self.op("MatMul", q, k), math.sqrt(WIDTH // HEADS)))
        context = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores), v), perm=[0, 2, 1, 3])
        return self.linear(self.op("Reshape", context, np.array([0, 0, WIDTH], np.int64)), WIDTH, WIDTH)

    def build(self) -> ir.Model:
        x, hidden = self.x, self.op("Equal", self.mask, np.zeros((), np.int32))
        for _ in range(LAYERS):
            x = self.op("Add", x, self.attention(self.norm(x), hidden))
            inner = self.op("Relu", self.linear(self.norm(x), WIDTH, HIDDEN, bias=True))
            x = self.op("Add", x, self.linear(inner, HIDDEN, WIDTH, bias=True))
        y = self.norm(x)
        y.name, y.type, y.shape = "y", self.x.type, self.x.shape
        self.graph.outputs.append(y)
        return ir.Model(self.graph, ir_version=8)


def write_encoder(model: Path, inputs: Path) -> None:
    encoder = _Encoder()
    ir.save(encoder.build(), model)
    mask = (np.arange(TOKENS) < TOKENS - 8).astype(np.int32).reshape(1, 1, 1, -1)
    np.savez(inputs, x=encoder.rng.standard_normal((1, TOKENS, WIDTH), np.float32), mask=mask)
