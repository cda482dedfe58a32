"""A quantized graph in float16 gets the nodes that it would get in float32."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import decoders
from support.checks import compare, compare_model
from support.decoders import WIDTH
from support.graphs import Graph
from support.versions import need_onnxruntime

HALF = 50.0  # dB. float16 has 11 bits, or 66 dB, and onnxruntime may round to it after each of a dozen nodes.


def gated_layers(g, dtype, tokens):
    x = g.free(g.normal(1, tokens, WIDTH).astype(dtype), 1)
    for _ in range(2):
        x = g.Add(x, decoders.gated(g, g.SimplifiedLayerNormalization(x, g.spread(WIDTH).astype(dtype)), dtype))
    model = g.model(x)
    model.graph.output[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model


@pytest.mark.parametrize(("tokens", "typed"), [(1, True), (12, False)])
def test_gated_layers(tokens, typed):
    g, h = Graph(), Graph()
    model = gated_layers(g, np.float16, tokens)
    inner = (node.output[0] for node in model.graph.node[:-1] if typed)
    model.graph.value_info.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT16, None) for name in inner)
    result = compare_model(model, g.feed, strict=True)
    assert result.ours == compare_model(gated_layers(h, np.float32, tokens), h.feed, strict=True).ours
    assert result.theirs == {"Cast": 2}
    assert result.db > HALF


def test_a_decoder_keeps_its_cache_in_float16():
    need_onnxruntime(23, "gathers no blocks of bytes")
    g, h = Graph(), Graph()
    half = compare_model(decoders.decoder(g, np.float16), g.feed, strict=True)
    full = compare_model(decoders.decoder(h), h.feed, strict=True)
    assert half.ours == full.ours
    assert half.theirs - full.theirs == {"Cast": 1}  # Of the logits.
    assert half.db > HALF


def test_attention_that_is_spelled_out_over_a_cache():
    g = Graph()
    x, past = g.given(g.normal(1, 3, WIDTH).astype(np.float16)), g.given(g.normal(1, 4, 5, 16).astype(np.float16))
    wide = g.Cast(x, to=TensorProto.FLOAT)
    normed = g.Div(wide, g.Sqrt(g.Add(g.ReduceMean(g.Mul(wide, wide), axes=[-1]), np.float32(1e-5))))
    x = g.Mul(g.Cast(normed, to=TensorProto.FLOAT16), g.spread(WIDTH).astype(np.float16))
    q, k = (
        g.Transpose(
            g.Reshape(decoders.project(g, x, WIDTH, WIDTH, np.float16), np.array([0, 0, 4, 16])), perm=[0, 2, 1, 3]
        )
        for _ in "qk"
    )
    present = g.Concat(past, k, axis=2)
    scores = g.Mul(g.MatMul(q, g.Transpose(present, perm=[0, 1, 3, 2])), np.float16(0.25))
    model = g.model([g.MatMul(g.Softmax(scores), present), present])
    for output in model.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT16
    result = compare_model(model, g.feed, strict=True)
    assert result.ours == {"Norm": 1, "BlockLinear": 1, "Attention": 1}
    assert result.db > HALF


def test_tables_float_weights_and_deliberate_roundings_stay():
    g = Graph()
    x = g.Gather(g.normal(200, WIDTH).astype(np.float16), g.given(np.arange(3)))
    y = g.MatMul(g.Relu(decoders.project(g, x, WIDTH, WIDTH, np.float16)), g.normal(WIDTH, 200).astype(np.float16))
    rounded = g.Cast(g.Cast(g.given(g.normal(9)), to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
    result = compare(g, [g.Cast(y, to=TensorProto.FLOAT), rounded], strict=True)
    assert [t.data_type for t in result.model.graph.initializer if 200 in t.dims] == [TensorProto.FLOAT16] * 2
    np.testing.assert_array_equal(result.answer[1], result.answer[1].astype(np.float16))
    assert result.db > HALF
