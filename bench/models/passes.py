"""One small ONNX graph for each kernel that is bound by bandwidth. `octavo.analysis.layers` has those that multiply."""

import numpy as np
import onnx

from octavo.analysis.layers import Case, model_of, on_image, random_codes, random_floats


def requantized(model: bytes) -> bytes:
    """The same image model with a QuantizeLinear in front, without which OpenVINO convolves in float."""
    proto = onnx.load_from_string(model)
    nodes = proto.graph.node
    nodes[1].input[0] = "again"
    nodes.insert(1, onnx.helper.make_node("QuantizeLinear", ["real", "s", "z"], ["again"]))
    nodes.insert(1, onnx.helper.make_node("DequantizeLinear", ["first", "s", "z"], ["real"]))
    return proto.SerializeToString()


def between_convolutions(name: str, nodes: str, growth: float = 1, **constants: np.ndarray | np.generic) -> Case:
    """An 8-bit operator whose result is `growth` times the size of its input."""
    feed = {"x": random_codes(1, 56, 56, 128)}
    return Case(name, "bytes", int(feed["x"].size * (1 + growth)), on_image(feed, nodes, **constants), feed)


def joining(name: str, node: str, growth: int) -> Case:
    """The same for one that reads `a` and `b`. They are two inputs, since a function of one becomes a table."""
    feed = {"x": random_codes(1, 56, 56, 128), "other": random_codes(1, 56, 56, 128)}
    nodes = f"t = Transpose<perm = [0, 3, 1, 2]>(other)  b = DequantizeLinear(t, bs, z)  {node}"
    return Case(name, "bytes", feed["x"].size * (2 + growth), on_image(feed, nodes, bs=np.float32(0.03)), feed)


def elementwise(name: str, x: np.ndarray, result: type, nodes: str, **constants: np.ndarray) -> Case:
    size = x.nbytes + x.size * np.dtype(result).itemsize
    return Case(name, "bytes", size, model_of({"x": x}, result, nodes, **constants), {"x": x})


def passes() -> list[Case]:
    rows, gain, pair = random_floats(512, 768), random_floats(768), {"g": random_floats(64), "b": random_floats(64)}
    double = {"twice": np.array([1, 1, 2, 2], np.float32)}
    return [
        elementwise("quantize", rows, np.uint8, "y = QuantizeLinear(x, s, z)"),
        elementwise("dequantize", random_codes(512, 768), np.float32, "y = DequantizeLinear(x, s, z)"),
        elementwise("dynamic quantize", rows, np.uint8, "y, ys, yz = DynamicQuantizeLinear(x)"),
        elementwise("LayerNorm", rows, np.float32, "y = LayerNormalization(x, g, g)", g=gain),
        elementwise(
            "InstanceNorm", random_floats(1, 64, 6144), np.float32, "y = InstanceNormalization(x, g, b)", **pair
        ),
        joining("8-bit add", "c = Add(a, b)", 1),
        joining("8-bit concat", "c = Concat<axis = 1>(a, b)", 2),
        between_convolutions("8-bit sigmoid", "c = Sigmoid(a)"),
        between_convolutions("8-bit max pool", "c = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(a)", 0.25),
        between_convolutions("8-bit average pool", "c = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(a)", 0.25),
        between_convolutions("8-bit global pool", "c = GlobalAveragePool(a)", 0),
        between_convolutions("8-bit nearest resize", "c = Resize(a, , twice)", 4, **double),
        between_convolutions("8-bit linear resize", 'c = Resize<mode = "linear">(a, , twice)', 4, **double),
    ]
