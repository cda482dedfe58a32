"""One small ONNX graph for each kernel, written in the form that onnxruntime runs fastest.

Images enter and leave with their channels last, as they lie inside a network, so that no engine pays for a transpose.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from bench.harness.engines import Feed

_RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    name: str
    arithmetic: str  # "int8", "fp32", or "bytes" where bandwidth is the limit.
    work: int  # Operations or bytes.
    model: bytes
    feed: Feed
    in_torch: Callable[[], object] | None = None


def _floats(*shape: int) -> np.ndarray:
    return _RANDOM.standard_normal(shape, np.float32)


def _codes(*shape: int) -> np.ndarray:
    return _RANDOM.integers(0, 256, shape, np.uint8)


def _weights(largest: int, *shape: int) -> np.ndarray:
    return _RANDOM.integers(-largest, largest + 1, shape, np.int8)


def _model(feed: Feed, result: type, nodes: str, **constants: np.ndarray | np.generic) -> bytes:
    """`nodes` is ONNX's text form, and ends in `y`. `s` and `z` are a grid."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]> case () => () {{ {nodes} }}'
    )
    graph, code = model.graph, onnx.helper.np_dtype_to_tensor_dtype
    graph.input.extend(onnx.helper.make_tensor_value_info(name, code(x.dtype), x.shape) for name, x in feed.items())
    graph.output.append(onnx.helper.make_tensor_value_info("y", code(np.dtype(result)), None))
    constants = {"s": np.float32(0.05), "z": np.uint8(128)} | constants
    used = {name for node in graph.node for name in node.input}
    graph.initializer.extend(numpy_helper.from_array(np.asarray(constants[name]), name) for name in used & {*constants})
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


def integer_gemm(m: int, k: int, n: int, largest_weight: int = 127) -> Case:
    feed, w = {"x": _codes(m, k)}, _weights(largest_weight, k, n)
    nodes = """a = DequantizeLinear(x, s, z)  b = DequantizeLinear<axis = 1>(w, ws, wz)
               c = MatMul(a, b)  y = QuantizeLinear(c, ys, z)"""
    grids = {"ws": np.full(n, 0.01, np.float32), "wz": np.zeros(n, np.int8), "ys": np.float32(0.1 * math.sqrt(k))}
    left = torch._make_per_tensor_quantized_tensor(torch.from_numpy(feed["x"]), 0.05, 128)
    right = torch.ops.quantized.linear_prepack(
        torch._make_per_tensor_quantized_tensor(torch.from_numpy(w.T.copy()), 0.01, 0)
    )
    return Case(
        f"int8 GEMM {m}x{k}x{n}",
        "int8",
        2 * m * k * n,
        _model(feed, np.uint8, nodes, w=w, **grids),
        feed,
        lambda: torch.ops.quantized.linear(left, right, float(grids["ys"]), 128),
    )


def dynamic_linear(m: int, k: int, n: int, largest_weight: int = 127) -> Case:
    feed = {"x": _floats(m, k)}
    nodes = """q, qs, qz = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, qz, wz)  f = Cast<to = 1>(sums)
               both = Mul(qs, s)  scaled = Mul(f, both)  y = Add(scaled, bias)"""
    model = _model(feed, np.float32, nodes, w=_weights(largest_weight, k, n), wz=np.int8(0), bias=_floats(n))
    return Case(f"dynamic Linear {m}x{k}x{n}", "int8", 2 * m * k * n, model, feed)


def block_linear(m: int, k: int, n: int, bits: int = 4) -> Case:
    feed, w, scales = {"x": _floats(m, k)}, _codes(n, k // 32, 4 * bits), _floats(n, k // 32) / 100
    nodes = (
        f"y = com.microsoft.MatMulNBits<K = {k}, N = {n}, bits = {bits}, block_size = 32, accuracy_level = 4>(x, w, ws)"
    )
    limit = ("bytes", w.nbytes + scales.nbytes) if m == 1 else ("int8", 2 * m * k * n)
    return Case(f"{bits}-bit Linear {m}x{k}x{n}", *limit, _model(feed, np.float32, nodes, w=w, ws=scales), feed)


def float_gemm(m: int, k: int, n: int) -> Case:
    feed, w = {"x": _floats(m, k)}, _floats(k, n)
    left, right = torch.from_numpy(feed["x"]), torch.from_numpy(w)
    model = _model(feed, np.float32, "y = MatMul(x, w)", w=w)
    return Case(f"fp32 GEMM {m}x{k}x{n}", "fp32", 2 * m * k * n, model, feed, lambda: left @ right)


def _on_image(feed: Feed, nodes: str, **constants: np.ndarray | np.generic) -> bytes:
    """`nodes` reads `a`, and gives `c`."""
    rank = feed["x"].ndim
    nodes = f"""first = Transpose<perm = {[0, rank - 1, *range(1, rank - 1)]}>(x)  a = DequantizeLinear(first, s, z)
                {nodes}  q = QuantizeLinear(c, ys, z)  y = Transpose<perm = {[0, *range(2, rank), 1]}>(q)"""
    return _model(feed, np.uint8, nodes, **{"ys": np.float32(0.05)} | constants)


def requantized(model: bytes) -> bytes:
    """The same image model with a QuantizeLinear in front, without which OpenVINO convolves in float."""
    proto = onnx.load_from_string(model)
    nodes = proto.graph.node
    nodes[1].input[0] = "again"
    nodes.insert(1, onnx.helper.make_node("QuantizeLinear", ["real", "s", "z"], ["again"]))
    nodes.insert(1, onnx.helper.make_node("DequantizeLinear", ["first", "s", "z"], ["real"]))
    return proto.SerializeToString()


def conv(
    size: tuple[int, ...],
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
    largest_weight: int = 127,
) -> Case:
    axes, feed = len(size), {"x": _codes(1, *size, inputs)}
    w = _weights(largest_weight, outputs, inputs // groups, *[kernel] * axes)
    pads = [dilation * (kernel // 2)] * 2 * axes
    nodes = f"""b = DequantizeLinear<axis = 0>(w, ws, wz)
        c = Conv<strides = {[stride] * axes}, dilations = {[dilation] * axes}, pads = {pads}, group = {groups}>(a, b)"""
    grids = {"ws": np.full(outputs, 0.01, np.float32), "wz": np.zeros(outputs, np.int8)}
    model = _on_image(feed, nodes, w=w, ys=np.float32(0.1 * math.sqrt(w[0].size)), **grids)
    name = f"{'depthwise' if groups == inputs else 'conv'} {'x'.join(map(str, size))} {inputs}>{outputs} k{kernel}"
    name += "".join(f" {mark}{n}" for mark, n in zip("sdg", (stride, dilation, groups % inputs), strict=True) if n > 1)
    return Case(name, "int8", 2 * w.size * math.prod(-(-side // stride) for side in size), model, feed)


def conv_transpose(
    size: tuple[int, ...], inputs: int, outputs: int, kernel: int, stride: int, largest_weight: int = 127
) -> Case:
    axes, feed = len(size), {"x": _codes(1, *size, inputs)}
    w = _weights(largest_weight, inputs, outputs, *[kernel] * len(size))
    nodes = f"""b = DequantizeLinear(w, ws, wz)
                c = ConvTranspose<strides = {[stride] * axes}, pads = {[(kernel - stride) // 2] * 2 * axes}>(a, b)"""
    model = _on_image(feed, nodes, w=w, ws=np.float32(0.01), wz=np.int8(0), ys=np.float32(0.2 * math.sqrt(inputs)))
    name = f"transposed {'x'.join(map(str, size))} {inputs}>{outputs} k{kernel} s{stride}"
    return Case(name, "int8", 2 * w.size * math.prod(size), model, feed)


def between_convolutions(name: str, nodes: str, growth: float = 1, **constants: np.ndarray | np.generic) -> Case:
    """An 8-bit operator whose result is `growth` times the size of its input."""
    feed = {"x": _codes(1, 56, 56, 128)}
    return Case(name, "bytes", int(feed["x"].size * (1 + growth)), _on_image(feed, nodes, **constants), feed)


def joining(name: str, node: str, growth: int) -> Case:
    """The same for one that reads `a` and `b`. They are two inputs, since a function of one becomes a table."""
    feed = {"x": _codes(1, 56, 56, 128), "other": _codes(1, 56, 56, 128)}
    nodes = f"t = Transpose<perm = [0, 3, 1, 2]>(other)  b = DequantizeLinear(t, bs, z)  {node}"
    return Case(name, "bytes", feed["x"].size * (2 + growth), _on_image(feed, nodes, bs=np.float32(0.03)), feed)


def attention(heads: int, length: int, depth: int) -> Case:
    feed = {name: _floats(1, length, heads * depth) for name in "qkv"}
    model = _model(feed, np.float32, f"y = com.microsoft.MultiHeadAttention<num_heads = {heads}>(q, k, v)")
    return Case(f"attention {heads}x{length}x{depth}", "fp32", 4 * heads * length**2 * depth, model, feed)


def elementwise(name: str, x: np.ndarray, result: type, nodes: str, **constants: np.ndarray) -> Case:
    size = x.nbytes + x.size * np.dtype(result).itemsize
    return Case(name, "bytes", size, _model({"x": x}, result, nodes, **constants), {"x": x})


def passes() -> list[Case]:
    rows, gain, pair = _floats(512, 768), _floats(768), {"g": _floats(64), "b": _floats(64)}
    double = {"twice": np.array([1, 1, 2, 2], np.float32)}
    return [
        elementwise("quantize", rows, np.uint8, "y = QuantizeLinear(x, s, z)"),
        elementwise("dequantize", _codes(512, 768), np.float32, "y = DequantizeLinear(x, s, z)"),
        elementwise("dynamic quantize", rows, np.uint8, "y, ys, yz = DynamicQuantizeLinear(x)"),
        elementwise("LayerNorm", rows, np.float32, "y = LayerNormalization(x, g, g)", g=gain),
        elementwise("InstanceNorm", _floats(1, 64, 6144), np.float32, "y = InstanceNormalization(x, g, b)", **pair),
        joining("8-bit add", "c = Add(a, b)", 1),
        joining("8-bit concat", "c = Concat<axis = 1>(a, b)", 2),
        between_convolutions("8-bit sigmoid", "c = Sigmoid(a)"),
        between_convolutions("8-bit max pool", "c = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(a)", 0.25),
        between_convolutions("8-bit average pool", "c = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(a)", 0.25),
        between_convolutions("8-bit global pool", "c = GlobalAveragePool(a)", 0),
        between_convolutions("8-bit nearest resize", "c = Resize(a, , twice)", 4, **double),
        between_convolutions("8-bit linear resize", 'c = Resize<mode = "linear">(a, , twice)', 4, **double),
    ]
