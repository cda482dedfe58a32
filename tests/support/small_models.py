"""Small float models, and what onnxruntime's own quantizers make of them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

WIDTH = 64
FEED = {"x": np.random.default_rng(1).standard_normal((8, WIDTH), np.float32)}


def save(path, nodes, inputs, outputs, weights):
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)
    return Path(path)


def rows(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH])


def matrices(count):
    rng = np.random.default_rng(0)
    return {f"w{i}": rng.standard_normal((WIDTH, WIDTH), np.float32) / 8 for i in range(count)}


def mlp(path, names=("first", "second", "third"), weights=None):
    nodes, source = [], "x"
    for i, name in enumerate(names):
        nodes.append(helper.make_node("MatMul", [source, f"w{i}"], [f"h{i}"], name))
        source = "y" if i == len(names) - 1 else f"r{i}"
        nodes.append(helper.make_node("Relu", [f"h{i}"], [source], f"relu{i}"))
    return save(path, nodes, [rows("x")], [rows("y")], weights or matrices(len(names)))


def dynamic(source, **options):
    """Unsigned weights, with which stock onnxruntime is exact on every CPU."""
    path = source.with_name(f"{source.stem}-int8.onnx")
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8, **options)
    return path


def static(source, form):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([FEED])

        def get_next(self):
            return next(self.feeds, None)

    path, unsigned = source.with_name(f"{source.stem}-static.onnx"), quantization.QuantType.QUInt8
    form = quantization.QuantFormat[form]
    quantization.quantize_static(source, path, Reader(), form, activation_type=unsigned, weight_type=unsigned)
    return path


def answer(path, feed=FEED):
    return ort.InferenceSession(path).run(None, feed)[0]


def assert_close(result, truth):
    """Three layers rounded to 8 bits leave about 2% of error."""
    assert np.linalg.norm(result - truth) < 0.05 * np.linalg.norm(truth)
