"""Small float models for the quantizer's tests. The truth is the float model, in onnxruntime with optimizations off."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnx import numpy_helper

import octavo

# Rounding normal values to 8 bits leaves about 40 dB and to 4 bits about 21. Each tenfold of roundings costs 10 dB.
EIGHT_BITS, FOUR_BITS = 28, 15


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def build(signature, body, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def dense(opset=17):
    # 70 is no multiple of a block, and makes an odd number of them. A layer that read x itself would stay in float.
    body = """t = Tanh(x)
              h = MatMul(t, a)
              r = Relu(h)
              y = Gemm<transB=1, alpha=0.5, beta=2.0>(r, b, c)"""
    weights = {"a": normal(70, 48), "b": normal(21, 48), "c": normal(21) * 9}
    weights["a"][:, 3] = 0
    return build("(float[n,70] x) => (float[n,21] y)", body, opset, **weights), {"x": normal(32, 70)}


def convnet():
    body = """h = Conv<pads=[1,1,1,1], strides=[2,2]>(x, a, bias)
              r = Relu(h)
              d = Conv<pads=[1,1,1,1], group=16>(r, depthwise)
              s = Add(d, r)
              y = Conv(s, b)"""
    weights = {"a": normal(16, 4, 3, 3), "bias": normal(16) * 4, "depthwise": normal(16, 1, 3, 3) / 3}
    model = build("(float[n,4,8,8] x) => (float[n,8,4,4] y)", body, b=normal(8, 16, 1, 1), **weights)
    return model, {"x": normal(4, 4, 8, 8)}


def tied():
    body = """e = Gather(table, ids)
              t = Transpose(table)
              y = MatMul(e, t)"""
    model = build("(int64[n] ids) => (float[n,4096] y)", body, table=normal(4096, 64))
    return model, {"ids": np.array([0, 5, -1, 77])}


def branching():
    body = """y = If(flag) <then_branch = t () => (float[n,64] p) { p = MatMul(x, w) },
                            else_branch = e () => (float[n,64] q) { m = Neg(x) q = MatMul(m, w) }>"""
    model = build("(float[n,64] x, bool flag) => (float[n,64] y)", body, w=normal(64, 64))
    return model, {"x": normal(8, 64), "flag": np.array(False)}


def fragile():
    """The middle layer's features all have an offset that depends on the row, and its weights cancel that."""
    body = """t = Tanh(x)
              [first] h = MatMul(t, a)
              level = ReduceMax<axes=[1]>(x)
              offset = Mul(level, gain)
              s = Add(h, offset)
              [middle] m = MatMul(s, b)
              [last] y = MatMul(m, c)"""
    weights = {name: normal(32, 32, seed=seed) for seed, name in enumerate("abc")}
    weights["b"] -= weights["b"].mean(0)
    return build("(float[n,32] x) => (float[n,32] y)", body, gain=np.array(100, np.float32), **weights), {
        "x": normal(16, 32)
    }


def run(model, feed, with_octavo=False):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(model, octavo.register(options) if with_octavo else options).run(None, feed)[0]


def snr(model, result, feed, with_octavo=False):
    want, got = run(model, feed), run(result, feed, with_octavo)
    assert want.shape == got.shape
    return 10 * np.log10(np.square(want).sum() / max(np.square(want - got).sum(), 1e-20))


def operators(path):
    return [node.op_type for node in ir.load(path).graph.all_nodes()]
