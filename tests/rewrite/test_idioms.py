"""One small model for each exporter's idiom, and for each trap in which only the answer must stay right."""

from functools import partial

import numpy as np
import onnx
import pytest
from numpy import float16 as f16
from numpy import float32 as f32
from numpy import int8 as i8
from numpy import uint8 as u8
from onnx import TensorProto, helper, numpy_helper

from support.checks import HEAVY, STEP, SUM, compare
from support.graphs import IN, MID, MS, OUT, SEVEN_BITS, SIGNED, SYMMETRIC, Graph, Grid, Value
from support.versions import need_onnxruntime

PAD = [1, 1, 1, 1]
CASES = []


def case(min_db, lowered=True, opset=17):
    return lambda recipe: CASES.append(pytest.param(recipe, min_db, lowered, opset, id=recipe.__name__))


trap = partial(case, lowered=False)


# Dynamic quantization


@case(SUM)
def dynamic_matmul(g: Graph) -> str:
    """onnxruntime's quantize_dynamic: the scales are multiplied first, and strict means one scale for all rows."""
    x, scale, zero = g.DynamicQuantizeLinear(g.input(2, 9, 40), outputs=3)
    w = g.weight(40, 40, axis=1, top=SEVEN_BITS)
    total = g.Cast(g.MatMulInteger(x, w.values, zero, w.zero), to=TensorProto.FLOAT)
    return g.Add(g.Mul(total, g.Mul(scale, w.scale)), g.bias(40))


@case(SUM)
def dynamic_matmul_swapped(g: Graph) -> list[str]:
    """Optimum's query and key projections: one quantizer feeds both, weights are unsigned, operands are swapped."""
    x, scale, zero = g.DynamicQuantizeLinear(g.input(2, 9, 40), outputs=3)
    outputs = []
    for w in g.weight(40, 40, axis=1, unsigned=True), g.weight(40, 19, unsigned=True):
        total = g.Cast(g.MatMulInteger(x, w.values, zero, w.zero), to=TensorProto.FLOAT)
        outputs.append(g.Add(g.bias(w.values.shape[1]), g.Mul(g.Mul(w.scale, scale), total)))
    return outputs


@case(SUM)
def dynamic_conv(g: Graph) -> str:
    """quantize_dynamic on a convnet: the padding is a zero point known only at run time, and the bias is reshaped."""
    x, scale, zero = g.DynamicQuantizeLinear(g.input(2, 8, 8, 8), outputs=3)
    w = g.weight(8, 8, 3, 3, unsigned=True)
    total = g.Cast(g.ConvInteger(x, w.values, zero, w.zero, pads=PAD), to=TensorProto.FLOAT)
    return g.Add(g.Mul(total, g.Mul(scale, w.scale)), g.Reshape(g.bias(8), np.array([1, -1, 1, 1])))


@case(SUM)
def dynamic_conv_scaled_twice(g: Graph) -> str:
    """Speech models' own quantizers: a 1-D ConvInteger, scaled by the input's scale and then by each channel's."""
    x, scale, zero = g.DynamicQuantizeLinear(g.input(2, 12, 24), outputs=3)
    w = g.weight(12, 12, 5, axis=0, top=SEVEN_BITS)
    total = g.Cast(g.ConvInteger(x, w.values, zero, pads=[2, 2], strides=[2]), to=TensorProto.FLOAT)
    return g.Add(g.Mul(w.scale.reshape(12, 1), g.Mul(total, scale)), g.bias(12).reshape(12, 1))


# QDQ, as each tool spells it


@case(STEP)
def plain_conv(g: Graph) -> str:
    """onnxruntime's quantize_static: the form that every runtime fuses, as a control."""
    return g.qdq(g.conv(g.qdq(g.input(2, 8, 9, 9), *IN), IN, 8, 8, 3, 3, pads=PAD), *OUT)


@case(STEP)
def signed_fan_out(g: Graph) -> str:
    """quantize_static's default int8 on a residual block: one signed tensor feeds a Conv and an Add."""
    x = g.qdq(g.conv(g.qdq(g.input(2, 8, 9, 9), *SYMMETRIC), SYMMETRIC, 8, 8, 1, 1), *SIGNED)
    y = g.qdq(g.conv(x, SIGNED, 8, 8, 3, 3, pads=PAD), *SYMMETRIC)
    return g.qdq(g.Add(x, y), f32(0.04), i8(9))


@case(STEP)
def relu_kept(g: Graph) -> str:
    """Symmetric quantizers keep Relu before Q: the zero point is not the lowest code, so Q does not clamp for it."""
    return g.qdq(g.Relu(g.conv(g.qdq(g.input(2, 8, 9, 9), *SIGNED), SIGNED, 8, 8, 3, 3)), *SYMMETRIC)


@case(STEP)
def clip_kept(g: Graph) -> str:
    """quantize_static with QDQKeepRemovableActivations: both bounds of a Clip lie inside the output's range."""
    y = g.conv(g.qdq(g.input(2, 8, 9, 9), *IN), IN, 8, 8, 3, 3)
    return g.qdq(g.Clip(y, f32(-0.5), f32(1.25)), f32(0.015), u8(90))


@case(STEP)
def pad_between(g: Graph) -> str:
    """Keras and timm "same" padding: an uneven Pad between DQ and Q, whose 0.0 is the zero point and not code 0."""
    x = g.qdq(g.Pad(g.qdq(g.input(2, 8, 8, 8), *IN), np.array([0, 0, 0, 1, 0, 0, 1, 2])), *IN)
    return g.qdq(g.conv(x, IN, 8, 8, 3, 3, strides=[2, 2]), *OUT)


@case(STEP)
def torch_casts(g: Graph) -> str:
    """PyTorch's export of a converted model: a Cast before each DQ, Constant and ConstantOfShape for parameters."""

    def constant(value: Value) -> str:
        return g.Constant(value=numpy_helper.from_array(np.asarray(value)))

    def requantize(x: str, grid: Grid) -> str:
        return g.dq(g.Cast(g.q(x, *map(constant, grid)), to=TensorProto.UINT8), *map(constant, grid))

    w = g.weight(8, 8, 3, 3, axis=0)
    zeros = g.ConstantOfShape(constant(np.array([8])), value=numpy_helper.from_array(np.zeros(1, np.int32)))
    bias = [constant(g.int_bias(8, IN.scale * w.scale)), constant(IN.scale * w.scale)]
    bias = g.dq(*bias, g.Cast(zeros, to=TensorProto.INT32), axis=0)
    y = g.Conv(requantize(g.input(2, 8, 9, 9), IN), g.dq(*map(constant, w), axis=0), bias, pads=PAD)
    return requantize(y, OUT)


@case(STEP)
def qat_transposed_weight(g: Graph) -> str:
    """PyTorch QAT Linear: a float weight goes through Q, DQ and Transpose, so it saturates and its axis moves."""
    w = g.weight(40, 40, axis=0)
    weight = g.qdq(g.normal(40, 40) * 110 * w.scale[:, None], w.scale, w.zero, axis=0)
    y = g.MatMul(g.qdq(g.input(2, 9, 40), *SYMMETRIC), g.Transpose(weight, perm=[1, 0]))
    return g.qdq(g.Add(g.bias(40), y), f32(0.035), i8(0))


@case(SUM)
def float_bias_no_q(g: Graph) -> str:
    """TensorRT's and Paddle's tools quantize only inputs: the bias is float and the output must not be rounded."""
    x = g.qdq(g.input(2, 8, 9, 9), *SYMMETRIC)
    return g.LeakyRelu(g.Conv(x, g.dq_weight(8, 8, 3, 3, axis=0), g.bias(8), pads=PAD), alpha=0.1)


@case(STEP)
def layout_between_q_and_dq(g: Graph) -> str:
    """tf2onnx: Transpose and Reshape act on the integers between Q and DQ, and the kernel is stored as HWIO."""
    x = g.dq(g.Transpose(g.q(g.input(6, 6, 6, 6), *SIGNED), perm=[0, 3, 1, 2]), *SIGNED)
    w = g.weight(6, 6, 3, 3, axis=0)
    kernel = g.Transpose(g.dq(w.values.transpose(2, 3, 1, 0), w.scale, w.zero, axis=3), perm=[3, 2, 0, 1])
    y = g.Transpose(g.q(g.Conv(x, kernel, g.bias(6)), *SYMMETRIC), perm=[0, 2, 3, 1])
    flat = g.dq(g.Reshape(y, np.array([-1, 96])), *SYMMETRIC)
    return g.qdq(g.MatMul(flat, g.dq_weight(96, 24, axis=1)), *SIGNED)


@case(SUM)
def clip_between_q_and_dq(g: Graph) -> str:
    """Brevitas QCDQ: a Clip on the integers narrows activations and weights to four bits."""
    grid, scale, zero = Grid(f32(0.2), u8(6)), g.spread(40) / 30, np.zeros(40, i8)
    x = g.dq(g.Clip(g.q(g.input(18, 40), *grid), u8(0), u8(15)), *grid)
    w = g.Clip(g.q(g.normal(40, 40) * 6 * scale[:, None], scale, zero, axis=0), i8(-7), i8(7))
    return g.Gemm(x, g.dq(w, scale, zero, axis=0), g.bias(40), transB=1)


@case(STEP)
def per_channel_activations(g: Graph) -> str:
    """NNCF: a depthwise Conv's input has a scale and a zero point for each channel, which its producer must write."""
    y = g.conv(g.qdq(g.input(2, 8, 12, 12), *IN), IN, 12, 8, 1, 1)
    y = g.qdq(y, g.spread(12) / 50, g.rng.integers(60, 190, 12).astype(u8), axis=1)
    return g.qdq(g.Conv(y, g.dq_weight(12, 1, 3, 3, axis=0), g.bias(12), group=12, pads=PAD), *OUT)


@case(SUM)
def if_shares_weights(g: Graph) -> list[str]:
    """Optimum's merged decoders: the branches of an If read one outer weight. Two Ifs, so that both branches run."""
    x, first = g.input(2, 9, 40), g.given(np.array(True))
    values, w_scale, w_zero = map(g.name, g.weight(40, 40, axis=1, top=SEVEN_BITS))

    def branch(activation: str) -> list[onnx.ValueInfoProto]:
        codes, scale, zero = g.DynamicQuantizeLinear(g.node(activation, x), outputs=3)
        total = g.Cast(g.MatMulInteger(codes, values, zero, w_zero), to=TensorProto.FLOAT)
        return [helper.make_tensor_value_info(g.Mul(total, g.Mul(scale, w_scale)), TensorProto.FLOAT, None)]

    return [
        g.If(flag, then_branch=g.body(partial(branch, "Relu")), else_branch=g.body(partial(branch, "Neg")))
        for flag in (first, g.Not(first))
    ]


@case(SUM)
def absent_zero_point(g: Graph) -> str:
    """Graph slimmers drop default inputs: Q with no zero point is unsigned, and DQ with no axis means axis 1."""
    w = g.weight(40, 40, axis=1)
    return g.MatMul(g.qdq(g.input(18, 40), f32(0.013)), g.dq(w.values, w.scale))


@case(SUM, opset=21)
def output_dtype(g: Graph) -> str:
    """Opset 21 exporters: an attribute, not a zero point, makes Q signed; the weight's axis is negative."""
    x = g.dq(g.q(g.input(18, 40), SYMMETRIC.scale, output_dtype=TensorProto.INT8), SYMMETRIC.scale)
    w = g.weight(40, 40, axis=1)
    return g.MatMul(x, g.dq(w.values, w.scale, axis=-1))


@case(STEP)
def contrib_qdq(g: Graph) -> str:
    """quantize_static with UseQDQContribOps: 8-bit Q and DQ from the com.microsoft domain."""
    w = g.dq(*g.weight(40, 40, axis=1, unsigned=True), axis=1, domain=MS)
    return g.declare(g.qdq(g.MatMul(g.qdq(g.input(18, 40), *IN, domain=MS), w), *OUT, domain=MS), "batch", 40)


@case(STEP, opset=19)
def float16_scales(g: Graph) -> str:
    """TensorRT Model Optimizer on a half-precision model: scales, bias, input and output are all float16."""
    w = g.weight(40, 40, axis=1)
    x = g.qdq(g.input(18, 40, dtype=f16), f16(0.026), i8(0))
    y = g.Add(g.MatMul(x, g.dq(w.values, w.scale.astype(f16), w.zero, axis=1)), g.bias(40).astype(f16))
    return g.qdq(y, f16(0.025), i8(0))


# Attributes, values and wiring


@case(STEP)
def gemm_attributes(g: Graph) -> str:
    """torch.addmm through quantize_static: alpha scales only the product, beta only the bias; B is transposed."""
    w = g.weight(40, 40, axis=0)
    bias = g.dq(g.int_bias(40, IN.scale * w.scale), IN.scale * w.scale, axis=0)
    y = g.Gemm(g.qdq(g.input(18, 40), *IN), g.dq(*w, axis=0), bias, alpha=0.6, beta=1.7, transB=1)
    return g.qdq(y, *OUT)


@case(STEP)
def own_bias_scale(g: Graph) -> str:
    """AIMET and Quark: the bias has a scale of its own, so its integers cannot be added to the sum as they are."""
    bias = g.dq(g.int_bias(8, f32(2**-7)), f32(2**-7), np.int32(0))
    return g.qdq(g.Conv(g.qdq(g.input(2, 8, 9, 9), *IN), g.dq_weight(8, 8, 3, 3, axis=0), bias), *OUT)


@case(SUM)
def saturating_pairs(g: Graph) -> str:
    """Any quantizer without reduce_range: codes near 255 meet runs of 127 and -128, past AVX2's 16-bit pair sums."""
    x = g.given(g.rng.integers(200, 256, (18, 64)).astype(u8), batch=True)
    values = g.rng.choice(np.array([-128, 127], i8), (16, 40)).repeat(4, axis=0)
    return g.MatMul(g.dq(x, f32(0.01), u8(3)), g.dq(values, g.spread(40) / 2000, np.zeros(40, i8), axis=1))


@case(STEP)
def intermediate_outputs(g: Graph) -> list[str]:
    """Feature extractors and debugging tools: the float before Relu and the codes after it are graph outputs too."""
    y = g.conv(g.qdq(g.input(2, 8, 9, 9), *IN), IN, 8, 8, 3, 3)
    grid = Grid(f32(0.015), u8(0))
    codes = g.q(g.Relu(y), *grid)
    return [y, codes, g.qdq(g.conv(g.dq(codes, *grid), grid, 8, 8, 1, 1), *OUT)]


@case(STEP)
def grouped_conv(g: Graph) -> str:
    """ResNeXt through quantize_static: groups of odd width, unequal strides, dilations and pads, unsigned weights."""
    x, w = g.qdq(g.input(2, 15, 11, 12), *IN), g.dq_weight(21, 5, 3, 2, axis=0, unsigned=True)
    return g.qdq(g.Conv(x, w, g.bias(21), group=3, strides=[2, 1], dilations=[1, 3], pads=[0, 2, 1, 1]), *OUT)


@case(STEP)
def conv_1d(g: Graph) -> str:
    """Audio models through quantize_static: one spatial axis, and SAME_LOWER puts the odd pad first."""
    x = g.qdq(g.input(2, 10, 31), *SIGNED)
    return g.qdq(g.conv(x, SIGNED, 10, 10, 4, strides=[2], auto_pad="SAME_LOWER"), *SYMMETRIC)


@case(STEP)
def conv_transpose(g: Graph) -> str:
    """U-Nets through quantize_static: ONNX has no integer form of it, and output channels are the weight's axis 1."""
    x, w = g.qdq(g.input(2, 8, 5, 5), *IN), g.dq_weight(8, 8, 3, 3, axis=1)
    return g.qdq(g.ConvTranspose(x, w, g.bias(8), strides=[2, 2], pads=PAD, output_padding=[1, 1]), f32(0.015), u8(131))


# QOperator


@case(STEP)
def qlinear_conv(g: Graph) -> str:
    """quantize_static with QOperator: a QLinearConv whose int32 bias has an implied scale for each channel."""
    w = g.weight(8, 8, 3, 3, axis=0, top=SEVEN_BITS)
    y = g.QLinearConv(g.q(g.input(2, 8, 9, 9), *IN), *IN, *w, *OUT, g.int_bias(8, IN.scale * w.scale), pads=PAD)
    return g.dq(y, *OUT)


@case(STEP)
def qlinear_matmul_and_qgemm(g: Graph) -> str:
    """quantize_static with QOperator: QLinearMatMul, then a QGemm that has no output scale and so writes float."""
    y = g.QLinearMatMul(g.q(g.input(18, 40), *IN), *IN, *g.weight(40, 40, axis=1, unsigned=True), *MID)
    w = g.weight(40, 40, axis=0, top=SEVEN_BITS)
    return g.declare(g.QGemm(y, *MID, *w, g.int_bias(40, MID.scale * w.scale), transB=1, domain=MS), "batch", 40)


# Traps


@trap(SUM, opset=21)
def sixteen_bit(g: Graph) -> str:
    """Qualcomm's A16W8 models: activations have 16 bits, and squeezing them into 8 loses the answer."""
    x = g.qdq(g.input(18, 40), f32(2e-4), np.uint16(30000))
    return g.qdq(g.MatMul(x, g.dq_weight(40, 40, axis=1)), f32(2e-4), np.int16(-700))


@trap(SUM)
def overridable_weight(g: Graph) -> str:
    """PyTorch's keep_initializers_as_inputs: the weight is only a default, and this feed replaces it."""
    x, w = g.qdq(g.input(18, 40), *IN), g.weight(40, 40, axis=1)
    values = g.given(g.weight(40, 40).values, name=g.name(w.values))
    return g.MatMul(x, g.dq(values, w.scale, w.zero, axis=1))


@trap(STEP)
def scale_along_k(g: Graph) -> str:
    """A quantizer that assumes axis 0 on a MatMul: scales vary inside the sum, and the square shape hides it."""
    return g.qdq(g.MatMul(g.qdq(g.input(18, 40), *IN), g.dq_weight(40, 40, axis=0)), *OUT)


@trap(STEP)
def zero_scale_channel(g: Graph) -> str:
    """Min-max calibration of a pruned model: dead channels have scale 0 and still owe their float bias."""
    w = g.weight(8, 8, 3, 3, axis=0)
    w.scale[::2] = 0
    return g.qdq(g.Conv(g.qdq(g.input(2, 8, 9, 9), *IN), g.dq(*w, axis=0), g.bias(8)), f32(0.018), u8(140))


@trap(SUM, opset=21)
def blocked_weight(g: Graph) -> str:
    """onnxruntime's 4-bit quantizer in QDQ form: a scale and zero point per block; strict keeps the input in float."""

    def nibbles(*shape: int) -> np.ndarray:
        return g.rng.integers(0, 16, shape).astype(helper.tensor_dtype_to_np_dtype(TensorProto.UINT4))

    w = g.dq(nibbles(64, 24), g.spread(96).reshape(4, 24) / 50, nibbles(4, 24), axis=0, block_size=16)
    return g.MatMul(g.input(18, 64), w)


@pytest.mark.parametrize(("recipe", "min_db", "lowered", "opset"), CASES)
def test_idiom(isa, recipe, min_db, lowered, opset):
    if recipe.__name__ == "dynamic_conv_scaled_twice":
        need_onnxruntime(24, "has no ConvInteger for signed weights")
    g = Graph(recipe.__name__)
    result = compare(g, recipe(g), opset=opset, strict=True)
    assert result.db >= min_db
    if lowered:
        assert not result.theirs.keys() & HEAVY
        assert {report.arithmetic for report in result.reports} == {"int8"}
