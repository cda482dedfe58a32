import numpy as np
import pytest
from numpy import float16 as f16
from numpy import float32 as f32
from onnx import TensorProto, helper

from support.checks import HEAVY, ROUNDING, compare
from support.graphs import MS, Graph
from support.versions import need_onnxruntime

# Rounding normal noise to 255 steps over the range of 64 samples leaves 45 dB, and float16 results 60.
BLOCKS, HALF = 42.0, 58.0
INT4, UINT4 = (helper.tensor_dtype_to_np_dtype(dtype) for dtype in (TensorProto.INT4, TensorProto.UINT4))


def cast(g, codes):
    return g.Cast(codes, to=TensorProto.FLOAT)


def nibbles(g, *shape):
    return g.rng.integers(0, 16, shape).astype(UINT4)


def scales(g, *shape):
    return g.spread(int(np.prod(shape))).reshape(shape) / 50


WEIGHTS = {
    "per channel": lambda g: g.dq_weight(96, 40, axis=1),
    "unsigned, transposed": lambda g: g.Transpose(g.dq_weight(40, 96, axis=0, unsigned=True)),
    "cast and mul": lambda g: g.Mul(scales(g, 40), cast(g, g.weight(96, 40).values)),
    "cast, sub and mul": lambda g: g.Mul(g.Sub(cast(g, g.weight(96, 40, unsigned=True).values), f32(110)), f32(0.01)),
    "blocks by reshape": lambda g: g.Transpose(
        g.Reshape(g.Mul(cast(g, g.weight(40, 3, 32).values), scales(g, 40, 3, 1)), np.array([40, 96]))
    ),
    "uint4 blocks": lambda g: g.dq(nibbles(g, 96, 40), scales(g, 2, 40), nibbles(g, 2, 40), axis=0, block_size=64),
    "int4 blocks, transposed": lambda g: g.Transpose(
        g.dq(g.rng.integers(-8, 8, (40, 96)).astype(INT4), scales(g, 40, 6), axis=1, block_size=16)
    ),
    "int8 blocks": lambda g: g.dq(g.weight(96, 40).values, scales(g, 3, 40), axis=0, block_size=32),
}


@pytest.mark.parametrize("form", WEIGHTS)
@pytest.mark.parametrize("strict", [False, True])
def test_spellings(form, strict):
    g = Graph(form)
    result = compare(
        g, g.Add(g.MatMul(g.given(g.normal(2, 9, 96)), WEIGHTS[form](g)), g.bias(40)), opset=21, strict=strict
    )
    assert result.db > (ROUNDING if strict else BLOCKS)
    assert result.ours == {"BlockLinear": 1}
    assert not result.theirs
    assert result.reports[0].arithmetic == ("float" if strict else "int8")


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block", [16, 32, 128, 256])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("dtype", [f32, f16])
def test_matmul_nbits(bits, block, zeros, dtype):
    if bits == 8:
        need_onnxruntime(23, "has only 4 bits")
    g = Graph()
    blocks = -(-300 // block)
    codes, zero = (
        g.rng.integers(0, 256, shape, np.uint8)
        for shape in [(40, blocks, block * bits // 8), (40, -(-blocks * bits // 8))]
    )
    x = g.given(g.normal(2, 9, 300).astype(dtype))
    y = g.MatMulNBits(
        x,
        codes,
        scales(g, 40, blocks).astype(dtype),
        zero if zeros else "",
        K=300,
        N=40,
        bits=bits,
        block_size=block,
        domain=MS,
    )
    g.declared.append(helper.make_tensor_value_info(y, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None))
    assert compare(g, y, strict=True).db > (ROUNDING if dtype is f32 else HALF)
    result = compare(g, y)
    assert result.db > BLOCKS
    assert not result.theirs.keys() & HEAVY
    stored = next(tensor for tensor in result.model.graph.initializer if len(tensor.dims) == 4)
    assert len(stored.raw_data) <= 48 * 320 * bits // 8


def test_blocks_across_the_columns_are_computed_as_written():
    g = Graph()
    result = compare(
        g, g.MatMul(g.input(9, 96), g.dq(nibbles(g, 96, 32), scales(g, 96, 2), axis=1, block_size=16)), opset=21
    )
    assert result.db > ROUNDING
    assert "do not run along the sum" in result.reports[0].reason


@pytest.mark.parametrize(
    ("channels", "kernel", "unsigned"), [(64, (3, 3), False), (40, (2, 3), True), (96, (5,), True), (16, (1, 1), False)]
)
def test_convolutions(isa, channels, kernel, unsigned):
    g = Graph()
    x, axes = g.Sin(g.given(g.normal(2, channels, *(11, 13)[: len(kernel)]))), len(kernel)  # No raw input.
    y = g.Conv(
        x,
        g.dq_weight(35, channels, *kernel, axis=0, unsigned=unsigned),
        g.bias(35),
        pads=[2, 0, 1, 1][: 2 * axes],
        strides=[2, 1][:axes],
        dilations=[1, 2][:axes],
    )
    result = compare(g, g.Relu(y))
    assert result.db > BLOCKS
    assert result.ours == {"BlockConv": 1}
    assert compare(g, y, strict=True).db > ROUNDING


@pytest.mark.parametrize(
    ("channels", "columns", "operator"), [(48, 24, "Linear"), (144, 24, "FloatConv"), (144, 40, "BlockConv")]
)
def test_a_pointwise_convolution_is_rounded_only_where_that_pays(channels, columns, operator):
    g = Graph()
    result = compare(
        g, g.Conv(g.Sin(g.given(g.normal(2, channels, 5, 7))), g.dq_weight(columns, channels, 1, 1, axis=0))
    )
    assert result.ours == {operator: 1}
    assert result.db > (ROUNDING if operator == "FloatConv" else BLOCKS)


TABLES = {
    "one grid": lambda g: g.dq(*g.weight(50, 32, unsigned=True)),
    "by row": lambda g: g.dq_weight(50, 32, axis=0, unsigned=True),
    "by column": lambda g: g.dq_weight(50, 32, axis=1),
    "cast and mul": lambda g: g.Mul(cast(g, g.weight(50, 32).values), scales(g, 50, 1)),
    "uint4 blocks": lambda g: g.dq(nibbles(g, 50, 32), scales(g, 50, 2), nibbles(g, 50, 2), axis=1, block_size=16),
    "int4 blocks": lambda g: g.dq(
        g.rng.integers(-8, 8, (50, 32)).astype(INT4), scales(g, 50, 2), axis=1, block_size=16
    ),
}


@pytest.mark.parametrize("form", TABLES)
def test_embeddings_are_gathered_first(form):
    g = Graph(form)
    result = compare(g, g.Gather(TABLES[form](g), g.free(g.rng.integers(-50, 50, (2, 7)), 0, 1)), opset=21)
    assert result.db == np.inf
    tables = {tensor.name for tensor in result.model.graph.initializer if tensor.dims[:1] == [50]}
    assert {node.op_type for node in result.model.graph.node if tables & set(node.input)} == {"Gather"}
