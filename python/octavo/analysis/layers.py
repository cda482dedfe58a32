"""One small ONNX graph for each kernel that multiplies, written in the form that onnxruntime runs fastest.

Images enter and leave with their channels last, as they lie inside a network, so that no engine pays for a transpose.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from octavo.files.feeds import Feed

_RANDOM = np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    name: str
    arithmetic: str  # "int8", "fp32", or "bytes" where bandwidth is the limit.
    work: int  # Operations or bytes.
    model: bytes
    feed: Feed


def random_floats(*shape: int) -> np.ndarray:
    return _RANDOM.standard_normal(shape, np.float32)


def random_codes(*shape: int) -> np.ndarray:
    return _RANDOM.integers(0, 256, shape, np.uint8)


def _weights(largest: int, *shape: int) -> np.ndarray:
    return _RANDOM.integers(-largest, largest + 1, shape, np.int8)


def model_of(feed: Feed, result: type, nodes: str, **constants: np.ndarray | np.generic) -> bytes:
    """`nodes` is ONNX's text form, and ends in `y`. `s` and `z` are a grid."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]> case () => () {{ {nodes} }}'
    )
    graph, code = model.graph, onnx.helper.np_dtype_to_tensor_dtype
    graph.input.extend(onnx.helper.make_tensor_value_info(name, code(x.dtype), x.shape) for name, x in feed.items())
    graph.output.append(onnx.helper.make_tensor_value_info("y", code(np.dtype(result)), None))
    constants = {"s": np.float32(0.05), "z": np.uint8(128), **constants}
    used = {name for node in graph.node for name in node.input}
    graph.initializer.extend(numpy_helper.from_array(np.asarray(constants[name]), name) for name in used & {*constants})
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


def integer_gemm(m: int, k: int, n: int, largest_weight: int = 127) -> Case:
    feed, w = {"x": random_codes(m, k)}, _weights(largest_weight, k, n)
    nodes = """a = DequantizeLinear(x, s, z)  b = DequantizeLinear<axis = 1>(w, ws, wz)
               c = MatMul(a, b)  y = QuantizeLinear(c, ys, z)"""
    grids: dict[str, Any] = {
        "ws": np.full(n, 0.01, np.float32),
        "wz": np.zeros(n, np.int8),
        "ys": np.float32(0.1 * math.sqrt(k)),
    }
    return Case(f"int8 GEMM {m}x{k}x{n}", "int8", 2 * m * k * n, model_of(feed, np.uint8, nodes, w=w, **grids), feed)


def dynamic_linear(m: int, k: int, n: int, largest_weight: int = 127) -> Case:
    feed: Feed = {"x": random_floats(m, k)}
    nodes = """q, qs, qz = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, qz, wz)  f = Cast<to = 1>(sums)
               both = Mul(qs, s)  scaled = Mul(f, both)  y = Add(scaled, bias)"""
    model = model_of(feed, np.float32, nodes, w=_weights(largest_weight, k, n), wz=np.int8(0), bias=random_floats(n))
    return Case(f"dynamic Linear {m}x{k}x{n}", "int8", 2 * m * k * n, model, feed)


def block_linear(m: int, k: int, n: int, bits: int = 4) -> Case:
    feed, w, scales = {"x": random_floats(m, k)}, random_codes(n, k // 32, 4 * bits), random_floats(n, k // 32) / 100
    nodes = (
        f"y = com.microsoft.MatMulNBits<K = {k}, N = {n}, bits = {bits}, block_size = 32, accuracy_level = 4>(x, w, ws)"
    )
    arithmetic, work = ("bytes", w.nbytes + scales.nbytes) if m == 1 else ("int8", 2 * m * k * n)
    model = model_of(feed, np.float32, nodes, w=w, ws=scales)
    return Case(f"{bits}-bit Linear {m}x{k}x{n}", arithmetic, work, model, feed)


def float_gemm(m: int, k: int, n: int) -> Case:
    feed, w = {"x": random_floats(m, k)}, random_floats(k, n)
    model = model_of(feed, np.float32, "y = MatMul(x, w)", w=w)
    return Case(f"fp32 GEMM {m}x{k}x{n}", "fp32", 2 * m * k * n, model, feed)


def on_image(feed: Feed, nodes: str, **constants: np.ndarray | np.generic) -> bytes:
    """`nodes` reads `a`, and gives `c`."""
    rank = feed["x"].ndim
    nodes = f"""first = Transpose<perm = {[0, rank - 1, *range(1, rank - 1)]}>(x)  a = DequantizeLinear(first, s, z)
                {nodes}  q = QuantizeLinear(c, ys, z)  y = Transpose<perm = {[0, *range(2, rank), 1]}>(q)"""
    return model_of(feed, np.uint8, nodes, **{"ys": np.float32(0.05)} | constants)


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
    axes, feed = len(size), {"x": random_codes(1, *size, inputs)}
    w = _weights(largest_weight, outputs, inputs // groups, *[kernel] * axes)
    pads = [dilation * (kernel // 2)] * 2 * axes
    nodes = f"""b = DequantizeLinear<axis = 0>(w, ws, wz)
        c = Conv<strides = {[stride] * axes}, dilations = {[dilation] * axes}, pads = {pads}, group = {groups}>(a, b)"""
    grids: dict[str, Any] = {"ws": np.full(outputs, 0.01, np.float32), "wz": np.zeros(outputs, np.int8)}
    model = on_image(feed, nodes, w=w, ys=np.float32(0.1 * math.sqrt(w[0].size)), **grids)
    name = f"{'depthwise' if groups == inputs else 'conv'} {'x'.join(map(str, size))} {inputs}>{outputs} k{kernel}"
    name += "".join(f" {mark}{n}" for mark, n in zip("sdg", (stride, dilation, groups % inputs), strict=True) if n > 1)
    return Case(name, "int8", 2 * w.size * math.prod(-(-side // stride) for side in size), model, feed)


def conv_transpose(
    size: tuple[int, ...], inputs: int, outputs: int, kernel: int, stride: int, largest_weight: int = 127
) -> Case:
    axes, feed = len(size), {"x": random_codes(1, *size, inputs)}
    w = _weights(largest_weight, inputs, outputs, *[kernel] * len(size))
    nodes = f"""b = DequantizeLinear(w, ws, wz)
                c = ConvTranspose<strides = {[stride] * axes}, pads = {[(kernel - stride) // 2] * 2 * axes}>(a, b)"""
    model = on_image(feed, nodes, w=w, ws=np.float32(0.01), wz=np.int8(0), ys=np.float32(0.2 * math.sqrt(inputs)))
    name = f"transposed {'x'.join(map(str, size))} {inputs}>{outputs} k{kernel} s{stride}"
    return Case(name, "int8", 2 * w.size * math.prod(size), model, feed)


def attention(heads: int, length: int, depth: int) -> Case:
    feed: Feed = {name: random_floats(1, length, heads * depth) for name in "qkv"}
    model = model_of(feed, np.float32, f"y = com.microsoft.MultiHeadAttention<num_heads = {heads}>(q, k, v)")
    return Case(f"attention {heads}x{length}x{depth}", "fp32", 4 * heads * length**2 * depth, model, feed)


def projected_attention(heads: int, length: int, depth: int) -> Case:
    """Attention is in integers only if the projections before it are."""
    width = heads * depth
    feed, weights = {"x": random_floats(1, length, width)}, {f"w{name}": _weights(127, width, width) for name in "qkv"}
    nodes = "codes, xs, xz = DynamicQuantizeLinear(x)  both = Mul(xs, ws)"
    for name in "qkv":
        nodes += f"""  i{name} = MatMulInteger(codes, w{name}, xz, wz)  f{name} = Cast<to = 1>(i{name})
                     {name} = Mul(f{name}, both)"""
    nodes += f"  y = com.microsoft.MultiHeadAttention<num_heads = {heads}>(q, k, v)"
    model = model_of(feed, np.float32, nodes, ws=np.float32(0.015 / math.sqrt(width)), wz=np.int8(0), **weights)
    work = 2 * length * width * (3 * width + 2 * length)
    return Case(f"int8 projections and attention {heads}x{length}x{depth}", "int8", work, model, feed)
