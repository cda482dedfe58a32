"""Builds small models. Weights keep activations near a spread of 1, so that a few fixed grids serve every layer."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import uint8 as u8
from onnx import TensorProto, helper, numpy_helper

# Without VNNI, onnxruntime's integer operators saturate on signed weights beyond 7 bits, and `x64quantprecision` is a
# graph rewrite that ORT_DISABLE_ALL turns off. So those operators get 7-bit or unsigned weights: one truth on any CPU.
SEVEN_BITS = 63

MS = "com.microsoft"

Value = str | np.ndarray | np.generic  # A name in the graph, or an array that becomes an initializer.


class Grid(NamedTuple):
    scale: Value
    zero: Value


class Weight(NamedTuple):
    values: np.ndarray
    scale: np.ndarray
    zero: np.ndarray


IN, MID, OUT = Grid(f32(0.027), u8(113)), Grid(f32(0.029), u8(97)), Grid(f32(0.023), u8(140))
SIGNED, SYMMETRIC = Grid(f32(0.025), i8(-21)), Grid(f32(0.026), i8(0))


class Graph:
    """A builder. `g.Relu(x)` adds a node and returns its output's name."""

    def __init__(self, name: str = "") -> None:
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.declared: list[onnx.ValueInfoProto] = []
        self.feed: dict[str, np.ndarray] = {}
        self.domains: set[str] = set()
        self.count = 0

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        return partial(self.node, kind)

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def node(self, kind: str, *inputs: Value, outputs: int = 1, domain: str = "", **attributes: Any) -> Any:
        names = [self.fresh() for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, [self.name(x) for x in inputs], names, domain=domain, **attributes))
        self.domains |= {domain} - {""}
        return names[0] if outputs == 1 else names

    def name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        self.initializers.append(numpy_helper.from_array(np.asarray(value), self.fresh()))
        return self.initializers[-1].name

    def given(self, array: np.ndarray, name: str = "", batch: bool = False) -> str:
        """A graph input that is fed `array`."""
        name, shape = name or self.fresh(), ["batch", *array.shape[1:]] if batch else array.shape
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
        self.feed[name] = array
        return name

    def input(self, *shape: int, dtype: type = f32) -> str:
        """Normal noise with a symbolic batch, and one value beyond each end of every grid."""
        x = self.normal(*shape)
        x.flat[[1, -2]] = 7, -5
        return self.given(x.astype(dtype), batch=True)

    def free(self, array: np.ndarray, *axes: int) -> str:
        """A graph input whose size along `axes` is symbolic."""
        name = self.given(array)
        for axis in axes:
            self.inputs[-1].type.tensor_type.shape.dim[axis].dim_param = f"{name}_{axis}"
        return name

    def dynamic_linear(self, x: str, depth: int, columns: int, bias: bool = True) -> str:
        """A layer as onnxruntime's quantize_dynamic writes it."""
        codes, scale, zero = self.DynamicQuantizeLinear(x, outputs=3)
        w = self.weight(depth, columns, axis=1, unsigned=True)
        y = self.Mul(
            self.Cast(self.MatMulInteger(codes, w.values, zero, w.zero), to=TensorProto.FLOAT), self.Mul(scale, w.scale)
        )
        return self.Add(y, self.bias(columns)) if bias else y

    def linear(self, x: str, depth: int, columns: int) -> str:
        return self.Add(self.MatMul(x, self.normal(depth, columns) / f32(depth**0.5)), self.bias(columns))

    def declare(self, name: str, *shape: int | str) -> str:
        """State a float value's shape where ONNX cannot infer it."""
        self.declared.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def body(self, build: Callable[[], list[onnx.ValueInfoProto]], *inputs: onnx.ValueInfoProto) -> onnx.GraphProto:
        """A subgraph of the nodes that `build` adds. Its initializers stay in the outer graph."""
        outer, self.nodes = self.nodes, []
        outputs = build()
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.fresh(), inputs, outputs)

    def normal(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape, f32)

    def spread(self, n: int) -> np.ndarray:
        """Distinct factors near 1, far enough apart that mixing up channels shows."""
        return self.rng.permutation(np.geomspace(0.45, 1.6, n)).astype(f32)

    def weight(self, *shape: int, axis: int | None = None, unsigned: bool = False, top: int = 127) -> Weight:
        """Integers up to `top` from their zero point, with a scale for the tensor or for each index of `axis`."""
        depth = shape[0] if len(shape) == 2 else np.prod(shape[1:])
        scale = np.asarray((1 if axis is None else self.spread(shape[axis])) * (3 / depth) ** 0.5 / top, f32)
        zero = np.asarray(self.rng.integers(100, 120, scale.shape), u8) if unsigned else np.zeros(scale.shape, i8)
        along = [-1 if i == axis else 1 for i in range(len(shape))]
        values = self.rng.integers(-top, top + 1, shape) + zero.reshape(along)
        return Weight(values.clip(0 if unsigned else -128, 255).astype(zero.dtype), scale, zero)

    def bias(self, n: int) -> np.ndarray:
        return self.rng.permutation(np.linspace(-0.8, 0.8, n, dtype=f32))

    def int_bias(self, n: int, scale: np.ndarray) -> np.ndarray:
        return np.rint(self.bias(n) / scale).astype(np.int32)

    def q(self, x: Value, *grid: Value, **attributes: Any) -> str:
        return self.QuantizeLinear(x, *grid, **attributes)

    def dq(self, x: Value, *grid: Value, **attributes: Any) -> str:
        return self.DequantizeLinear(x, *grid, **attributes)

    def qdq(self, x: Value, *grid: Value, **attributes: Any) -> str:
        names = [self.name(value) for value in grid]
        return self.dq(self.q(x, *names, **attributes), *names, **attributes)

    def dq_weight(self, *shape: int, axis: int, unsigned: bool = False) -> str:
        return self.dq(*self.weight(*shape, axis=axis, unsigned=unsigned), axis=axis)

    def conv(self, x: str, grid: Grid, *shape: int, **attributes: Any) -> str:
        """The usual QDQ convolution of `x`, which lies on `grid`: per-channel signed weights and an int32 bias."""
        w = self.weight(*shape, axis=0)
        bias = self.dq(self.int_bias(shape[0], grid.scale * w.scale), grid.scale * w.scale, axis=0)
        return self.Conv(x, self.dq(*w, axis=0), bias, **attributes)

    def model(self, outputs: str | Sequence[str], opset: int = 17, ir_version: int = 10) -> onnx.ModelProto:
        outputs = [outputs] if isinstance(outputs, str) else outputs
        graph = helper.make_graph(self.nodes, "test", self.inputs, [], self.initializers, value_info=self.declared)
        opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in sorted(self.domains))]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, functions=self.functions)
        known = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
        model.graph.output.extend(
            known.get(x) or helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in outputs
        )
        del model.graph.value_info[:]
        return model
