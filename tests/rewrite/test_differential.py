"""Seeded random float graphs go through onnxruntime's quantizer under random options, and then both ways."""

import logging

import numpy as np
import onnx
import pytest
from numpy import float32 as f32
from onnxruntime import quantization as q

from support.checks import STEP, as_written, compare_model, decibels
from support.graphs import Graph


class Network(Graph):
    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def dense(self, *shape):
        return self.normal(*shape) / f32(np.prod(shape[1:] if len(shape) > 2 else shape[:1]) ** 0.5)

    def activation(self, x):
        name = self.pick(
            "Relu", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip", "silu", "gelu", "none"
        )
        if name == "silu":
            return self.Mul(x, self.Sigmoid(x))
        if name == "gelu":
            return self.Mul(self.Mul(x, self.Add(self.Erf(self.Div(x, f32(2**0.5))), f32(1))), f32(0.5))
        return x if name == "none" else self.Clip(x, f32(0), f32(6)) if name == "Clip" else self.node(name, x)

    def same_conv(self, x, channels, outputs):
        size, groups = self.pick(1, 3), self.pick(1, 1, channels) if outputs == channels else 1
        bias = [self.bias(outputs)] * self.pick(0, 1, 1)
        return self.activation(
            self.Conv(x, self.dense(outputs, channels // groups, size, size), *bias, pads=[size // 2] * 4, group=groups)
        )

    def image_block(self, x, channels):
        kind, outputs = (
            self.pick("conv", "residual", "gate", "concat", "split", "down", "up", "pool", "resize", "pad"),
            self.pick(4, 6, 20),
        )
        if kind == "residual":
            return self.activation(
                self.node(self.pick("Add", "Add", "Sub"), self.same_conv(x, channels, channels), x)
            ), channels
        if kind == "gate":
            return self.Mul(
                x, self.Sigmoid(self.Conv(self.GlobalAveragePool(x), self.dense(channels, channels, 1, 1)))
            ), channels
        if kind == "concat":
            return self.Concat(x, self.same_conv(x, channels, outputs), axis=1), channels + outputs
        if kind == "split":
            return self.Add(*self.Split(self.same_conv(x, channels, 2 * outputs), axis=1, outputs=2)), outputs
        if kind == "down":
            return self.Conv(x, self.dense(outputs, channels, 3, 3), strides=[2, 2], pads=[1] * 4), outputs
        if kind == "up":
            return self.ConvTranspose(
                x, self.dense(channels, outputs, 2, 2), self.bias(outputs), strides=[2, 2]
            ), outputs
        if kind == "pool":
            return self.node(self.pick("MaxPool", "AveragePool"), x, kernel_shape=[3, 3], pads=[1] * 4), channels
        if kind == "resize":
            return self.Resize(x, "", f32([1, 1, 2, 1]), mode=self.pick("nearest", "linear")), channels
        if kind == "pad":
            return self.Pad(x, np.array([0, 0, 1, 0, 0, 0, 0, 2]), mode=self.pick("constant", "edge")), channels
        return self.same_conv(x, channels, outputs), outputs

    def token_block(self, x, width):
        kind, outputs = self.pick("linear", "residual", "norm", "attention", "gated"), self.pick(8, 20, 36)
        if kind == "residual":
            return self.Add(x, self.linear(self.activation(self.linear(x, width, outputs)), outputs, width)), width
        if kind == "norm":
            return self.LayerNormalization(
                self.linear(x, width, outputs), self.spread(outputs), self.bias(outputs)
            ), outputs
        if kind == "gated":
            return self.Mul(self.activation(self.linear(x, width, outputs)), self.linear(x, width, outputs)), outputs
        if kind == "attention":
            a, b, c = (
                self.Transpose(self.Reshape(self.linear(x, width, outputs), np.array([0, 0, 2, -1])), perm=perm)
                for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
            )
            context = self.MatMul(self.Softmax(self.Div(self.MatMul(a, b), f32(4))), c)
            return self.Reshape(self.Transpose(context, perm=[0, 2, 1, 3]), np.array([0, 0, outputs])), outputs
        return self.activation(self.linear(x, width, outputs)), outputs

    def build(self):
        is_image, width = self.pick(True, False), self.pick(3, 8, 16)
        x = self.free(self.normal(2, width, 9, 8) if is_image else self.normal(2, 11, width), *self.pick([], [0]))
        x, outputs = self.same_conv(x, width, width) if is_image else self.linear(x, width, width), []
        for _ in range(self.pick(2, 3, 4)):
            outputs += [x] * (self.rng.random() < 0.15)
            x, width = (self.image_block if is_image else self.token_block)(x, width)
        if is_image and self.pick(True, False):
            x = self.Gemm(
                self.Flatten(self.GlobalAveragePool(x)), self.dense(width, 30).T.copy(), self.bias(30), transB=1
            )
        return self.model([*outputs, x])


class Feeds(q.CalibrationDataReader):
    def __init__(self, *feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def quantize_randomly(g, source, destination):
    def flag():
        return g.pick(False, True)

    dialect, weights = g.pick("dynamic", "QDQ", "QDQ", "QOperator"), g.pick(q.QuantType.QInt8, q.QuantType.QUInt8)
    # The reference's own integer operators saturate on 8-bit signed weights where there is no VNNI.
    common = {
        "per_channel": flag(),
        "weight_type": weights,
        "reduce_range": flag() or (weights == q.QuantType.QInt8 and dialect != "QDQ"),
    }
    if dialect == "dynamic":
        return q.quantize_dynamic(
            source, destination, extra_options={"MatMulConstBOnly": flag(), "WeightSymmetric": flag()}, **common
        )
    activations = q.QuantType.QUInt8 if weights == q.QuantType.QUInt8 else g.pick(q.QuantType.QInt8, q.QuantType.QUInt8)
    names = ["ActivationSymmetric", "ForceQuantizeNoInputCheck", "MatMulConstBOnly"]
    if dialect == "QDQ":
        names += [
            "AddQDQPairToWeight",
            "DedicatedQDQPair",
            "QDQKeepRemovableActivations",
            "QuantizeBias",
            "UseQDQContribOps",
            "WeightSymmetric",
        ]
        activations = g.pick(*[activations] * 9, q.QuantType.QUInt16)
    only = g.pick(None, None, ["Conv", "MatMul", "Gemm"])
    return q.quantize_static(
        source,
        destination,
        Feeds(g.feed),
        q.QuantFormat[dialect],
        only,
        activation_type=activations,
        extra_options={name: flag() for name in names},
        **common,
    )


def without_saturation(model):
    """The same function. `reduce_range` misses QLinearConv's per-channel weights, so they become unsigned instead."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "QLinearConv" and constants[node.input[2]].data_type == onnx.TensorProto.UINT8:
            for tensor in constants[node.input[3]], constants[node.input[5]]:
                if tensor.data_type == onnx.TensorProto.INT8:
                    codes = onnx.numpy_helper.to_array(tensor).view(np.uint8) ^ np.uint8(128)
                    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(codes), tensor.name))
    return model


@pytest.mark.seeds(120)
def test_against_the_graph_as_written(tmp_path, caplog, seed):
    caplog.set_level(logging.ERROR)
    g = Network(str(seed))
    original = g.build()
    onnx.save(original, tmp_path / "float.onnx")
    try:
        quantize_randomly(g, tmp_path / "float.onnx", tmp_path / "model.onnx")
        model = onnx.load(tmp_path / "model.onnx")
        as_written(model, g.feed)
    except Exception as error:
        pytest.skip(f"onnxruntime cannot make or run this one: {type(error).__name__}")
    exact, reference = as_written(original, g.feed), as_written(without_saturation(model), g.feed)
    strict, default = compare_model(model, g.feed, strict=True), compare_model(model, g.feed)
    for truth, written, faithful, relaxed in zip(exact, reference, strict.answer, default.answer, strict=True):
        own_error = decibels(truth, written)
        # One code that lands on the other side of a tie spreads, but never past the quantizer's own error.
        assert decibels(written, faithful) > min(STEP, own_error)
        # Finer grids draw other rounding errors, which in so few outputs can be twice as large by chance.
        assert decibels(truth, relaxed) > min(own_error, 60) - 6
