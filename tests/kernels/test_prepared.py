"""When the hosts prepare data from weights, and how much of it they keep."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

import octavo
from octavo import _native
from support.checks import SUM, as_written, decibels, optimized, options, plain_session
from support.graphs import IN, Graph
from support.references import codes

MB = 2**20
on_x86 = pytest.mark.skipif(not _native.isa().startswith("avx"), reason="only x86 prepares anything")


def conv_operator(rng, channels, **keywords):
    """Returns it with its inputs after x."""
    sizes = {"kernel": [3, 3], "channels": channels, "columns": channels}
    operator = _native.Operator("Conv", {"format": _native.FORMAT, **sizes, "steps": "store"}, **keywords)
    weight = codes(rng, np.int8, channels // 16, 9 * channels // 4, 16, 4) >> 3
    return operator, [
        np.ones((), np.float32),
        None,
        weight,
        np.ones(channels, np.float32),
        np.zeros(channels, np.int32),
    ]


@on_x86
def test_weights_are_transformed_by_the_first_image_that_gains(rng):
    operator, rest = conv_operator(rng, 128)
    operator.keep(3, rest[2])
    operator.run([codes(rng, np.uint8, 1, 3, 3, 128), *rest])
    assert operator.prepared_bytes < rest[2].nbytes / 100
    for _ in range(2):
        operator.run([codes(rng, np.uint8, 1, 66, 66, 128), *rest])
        assert round(operator.prepared_bytes / rest[2].nbytes) == 8


def test_another_array_than_the_kept_one_is_read_afresh(isa, rng):
    (operator, rest), (plain, others) = (conv_operator(rng, 32, always_winograd=True) for _ in range(2))
    x = codes(rng, np.uint8, 1, 10, 10, 32)
    operator.keep(3, rest[2])
    for inputs in rest, others, rest:
        np.testing.assert_array_equal(operator.run([x, *inputs])[0], plain.run([x, *inputs])[0])
    with pytest.raises(ValueError, match="weight is kept already"):
        operator.keep(3, others[2])
    with pytest.raises(ValueError, match="there is no input 99"):
        operator.keep(99, others[2])


@on_x86
def test_a_layer_that_would_pass_the_limit_takes_a_smaller_form(rng):
    """Squares would take 36.4 MB."""
    operator, rest = conv_operator(rng, 720, always_winograd=True)
    operator.keep(3, rest[2])
    operator.run([codes(rng, np.uint8, 1, 3, 3, 720), *rest])
    assert operator.prepared_bytes == 4 * rest[2].nbytes


def convolutions(name, layers, channels, side):
    g = Graph(name)
    x = g.qdq(g.given(g.normal(1, channels, side, side), "x"), *IN)
    for _ in range(layers - 1):
        x = g.qdq(g.conv(x, IN, channels, channels, 3, 3, pads=[1] * 4), *IN)
    return g.model(g.conv(x, IN, channels, channels, 3, 3, pads=[1] * 4)), g.feed


def packed_weight(model):
    (node,) = (node for node in model.graph.node if node.op_type == "Conv")
    return next(tensor for tensor in model.graph.initializer if tensor.name == node.input[3])


def test_a_weight_that_can_be_fed_is_not_prepared():
    model, feed = convolutions("fed", 1, 64, 40)
    saved = optimized(model)[0]
    weight = packed_weight(saved)
    saved.graph.input.append(helper.make_tensor_value_info(weight.name, onnx.TensorProto.INT8, weight.dims))
    session, reversed_weight = plain_session(saved), numpy_helper.to_array(weight)[:, ::-1].copy()
    assert decibels(as_written(model, feed)[0], session.run(None, feed)[0]) > SUM
    fed = session.run(None, feed | {weight.name: reversed_weight})[0]
    weight.CopyFrom(numpy_helper.from_array(reversed_weight, weight.name))
    np.testing.assert_array_equal(fed, plain_session(saved).run(None, feed)[0])


def test_first_runs_that_overlap():
    model, feed = convolutions("overlap", 3, 64, 24)
    saved = optimized(model)[0]
    expected = plain_session(saved).run(None, feed)[0]
    with ThreadPoolExecutor(4) as pool:
        for session in (plain_session(saved, threads=2) for _ in range(3)):
            for (answer,) in pool.map(session.run, [None] * 4, [feed] * 4):
                np.testing.assert_array_equal(answer, expected)


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "e", "f", "in_heap", "g", "h")]


def allocated():
    report = ctypes.CDLL(None).mallinfo2
    report.restype = _MallocInfo
    gc.collect()
    info = report()
    return info.mapped + info.in_heap


def can_count_memory():
    """Only with glibc's own allocator, which a sanitizer replaces."""
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        return False
    before, probe = allocated(), bytes(8 * MB)
    return allocated() - before > len(probe) / 2


@on_x86
def test_each_session_has_a_limit_of_its_own_and_frees_what_it_prepared():
    """The 16 layers would take 40.5 MB in all."""
    if not can_count_memory():
        pytest.skip("this allocator does not report its use")
    model, feed = convolutions("limit", 16, 192, 40)
    saved, given = optimized(model)[0].SerializeToString(), octavo.register(options())
    given.enable_cpu_mem_arena = False
    at_first, sessions = allocated(), []
    for _ in range(2):
        sessions.append(ort.InferenceSession(saved, given))
        before = allocated()
        first = sessions[-1].run(None, feed)
        assert allocated() - before < 4 * MB  # Weights that outgrow their image wait for a second run.
        np.testing.assert_array_equal(sessions[-1].run(None, feed), first)
        assert 28 * MB < allocated() - before < 35 * MB  # Some of it is scratch.
    sessions.clear()
    assert allocated() - at_first < 8 * MB
