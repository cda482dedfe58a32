"""What all of octavo.kernels has in common: foreign arrays, `out`, pickling, and clear errors."""

import copy
import inspect
import pickle
import tracemalloc

import numpy as np
import pytest

from octavo import kernels
from support.references import convolve

RNG = np.random.default_rng(0)
X, IMAGE, Q = (RNG.standard_normal(shape, np.float32) for shape in [(2, 5, 48), (2, 6, 6, 48), (1, 2, 3, 4)])
WEIGHT, FILTERS = (RNG.standard_normal(shape, np.float32) for shape in [(48, 48), (20, 48, 3, 3)])
CODES, GAIN = RNG.integers(-8, 8, (48, 48), np.int8), RNG.standard_normal(48, np.float32)
SCALE = np.full(48, 0.1, np.float32)

# How to make each layer, and its input.
LAYERS = {
    "Linear": (kernels.Linear, (CODES, SCALE, GAIN), X),
    "BlockLinear": (kernels.BlockLinear, (CODES, SCALE, GAIN), X),
    "FloatLinear": (kernels.FloatLinear, (WEIGHT, GAIN), X),
    "Conv": (kernels.Conv, (CODES.reshape(48, 48, 1, 1), SCALE, GAIN), IMAGE),
    "IntegerGemm": (kernels.IntegerGemm, (CODES, CODES[0]), CODES),
    "Linear.from_float": (kernels.Linear.from_float, (WEIGHT, GAIN), X),
    "BlockLinear.from_float": (kernels.BlockLinear.from_float, (WEIGHT, GAIN), X),
    "Conv.from_float": (kernels.Conv.from_float, (FILTERS, GAIN[:20]), IMAGE),
}
CALLS = {
    **{name: (make(*arguments), (x,)) for name, (make, arguments, x) in LAYERS.items()},
    "quantize": (kernels.quantize, (X, SCALE[:5], CODES[0, :5])),
    "dequantize": (kernels.dequantize, (CODES, SCALE, CODES[0])),
    "dequantize rows": (kernels.dequantize, kernels.dynamic_quantize(X, per_row=True)),
    "dynamic_quantize": (kernels.dynamic_quantize, (X,)),
    "matmul_integer": (kernels.matmul_integer, (CODES, CODES)),
    "matmul": (kernels.matmul, (X, WEIGHT)),
    "layer_norm": (kernels.layer_norm, (X, GAIN, GAIN)),
    "rms_norm": (kernels.rms_norm, (X, GAIN)),
    "group_norm": (kernels.group_norm, (X, 5, GAIN[:5], GAIN[:5])),
    "attention": (kernels.attention, (Q, Q, Q, Q[..., :3] > 0)),
}
every_call = pytest.mark.parametrize(("call", "arguments"), CALLS.values(), ids=CALLS)
every_layer = pytest.mark.parametrize(("make", "arguments", "x"), LAYERS.values(), ids=LAYERS)


class Foreign:
    """An array of another library, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def foreign(arguments):
    return [Foreign(x) if isinstance(x, np.ndarray) else x for x in arguments]


def first(result):
    return result[0] if isinstance(result, tuple) else result


def decibels(truth, result):
    return 20 * np.log10(np.linalg.norm(truth) / np.linalg.norm(truth - result))


@every_call
def test_calls_take_dlpack(call, arguments):
    np.testing.assert_equal(call(*foreign(arguments)), call(*arguments))


@every_layer
def test_layers_are_made_from_dlpack(make, arguments, x):
    np.testing.assert_array_equal(make(*foreign(arguments))(x), make(*arguments)(x))


@every_call
def test_out_gets_the_result(call, arguments):
    expected = first(call(*arguments))
    strided = np.zeros((*expected.shape, 2), expected.dtype)
    for out in np.zeros_like(expected), strided[..., 0]:
        assert first(call(*arguments, out=out)) is out
        np.testing.assert_array_equal(out, expected)
    assert not strided[..., 1].any()
    with pytest.raises(ValueError, match="out must have shape"):
        call(*arguments, out=np.zeros(expected.size, expected.dtype))
    with pytest.raises(TypeError, match=f"out must be an array of {expected.dtype}"):
        call(*arguments, out=np.zeros(expected.shape))
    with pytest.raises(ValueError, match="out must be writable"):
        call(*arguments, out=np.broadcast_to(expected, expected.shape))


def test_out_may_be_an_input():
    layer, x = kernels.FloatLinear(WEIGHT), X.copy()
    np.testing.assert_array_equal(layer(x, x, out=x), layer(X, X))


def test_a_dense_out_saves_the_allocation():
    x, out = np.zeros((2, 1000, 1000), np.float32)
    tracemalloc.start()
    kernels.layer_norm(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 10


@every_layer
def test_layers_pickle_and_show_their_shape(make, arguments, x, monkeypatch):
    layer = make(*arguments)
    expected, pickled = layer(x), pickle.dumps(layer)
    assert len(pickled) < 1.7 * arguments[0].nbytes + 2000  # One copy of the weights, padded to whole panels.
    monkeypatch.setenv("OCTAVO_ISA", "portable")  # As on another machine.
    for clone in pickle.loads(pickled), copy.deepcopy(layer):
        np.testing.assert_array_equal(clone(x), expected)
        assert clone.shape == arguments[0].shape
        assert f"{type(layer).__name__}({x.shape[-1]} -> {expected.shape[-1]}" in repr(clone)


# Each bit gives 6 dB. Normal values leave some 44 dB in 8 bits and 22 in 4, and rounding x too costs 3 dB of the 44.
@pytest.mark.parametrize(
    ("make", "options", "least"),
    [
        (kernels.Linear.from_float, {}, 38),
        *((kernels.BlockLinear.from_float, {"block_size": size}, 38) for size in (0, 16, 32, 128)),
        *((kernels.BlockLinear.from_float, {"bits": 4, "block_size": size}, 19) for size in (0, 16, 32, 128)),
    ],
)
def test_linear_layers_from_floats(make, options, least):
    weight = WEIGHT * np.geomspace(1e-3, 1e3, 48, dtype=np.float32)  # So that each column needs its own scale.
    sizes = np.abs(weight).max(0)
    result = make(weight, GAIN * sizes, activation="relu", **options)(X)
    assert decibels(np.maximum(X.astype(np.float64) @ weight / sizes + GAIN, 0), result / sizes) > least


def test_a_convolution_from_floats():
    truth = convolve(IMAGE.astype(np.float64), FILTERS, (2, 1), (1, 0, 1, 0), (1, 1), 1)
    assert decibels(truth, kernels.Conv.from_float(FILTERS, strides=(2, 1), pads=(1, 0, 1, 0))(IMAGE)) > 35


@pytest.mark.parametrize("per_row", [False, True])
def test_layers_take_what_dynamic_quantize_returns(per_row):
    codes, scale, zero = quantized = kernels.dynamic_quantize(IMAGE, per_row=per_row)
    levels = codes.astype(np.int32) - zero
    np.testing.assert_array_equal(kernels.dequantize(*quantized), levels.astype(np.float32) * scale)
    np.testing.assert_array_equal(kernels.IntegerGemm(CODES)(quantized), levels @ CODES)
    truth = (levels * scale) @ (CODES * SCALE.astype(np.float64))
    conv = kernels.Conv(CODES.T[..., None, None], SCALE)
    # 100 dB is float32's rounding, and 35 a second rounding to 8 bits.
    assert decibels(truth, kernels.Linear(CODES, SCALE)(quantized)) > 100
    assert decibels(truth, kernels.FloatLinear(CODES * SCALE)(quantized)) > 100
    assert decibels(truth, kernels.BlockLinear(CODES, SCALE)(quantized)) > 35
    assert min(decibels(truth, conv(quantized)), decibels(truth, conv(*quantized))) > (35 if per_row else 100)


class OnAnotherDevice:
    def __dlpack__(self, **_):
        raise BufferError("not on the CPU")


JUNK = [
    None,
    "text",
    1.5,
    -1,
    2**40,
    -(2**40),
    10**400,
    [1, "a"],
    [[1], [1, 2]],
    (X,),
    {},
    X.astype(float),
    np.float32(2),
    OnAnotherDevice(),
]


@pytest.mark.parametrize("name", [*CALLS, *(f"making {name}" for name in LAYERS)])
def test_any_wrong_argument_is_named(name):
    call, arguments = (LAYERS[name.removeprefix("making ")] if name.startswith("making") else CALLS[name])[:2]
    signature = inspect.signature(call)
    good = signature.bind(*arguments).arguments
    for parameter in signature.parameters.keys() - {"options"}:
        for junk in JUNK:
            try:
                call(**good | {parameter: junk})
            except (TypeError, ValueError) as error:
                message = str(error)
                is_named = parameter.removesuffix("_point") in message or any(f"{x} " in message for x in good)
                assert is_named and "incompatible" not in message, (parameter, junk, message)
