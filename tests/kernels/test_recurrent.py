"""LSTM and GRU against NumPy, one frame at a time, so that a tipped rounding cannot spread."""

import numpy as np
import pytest

from octavo import kernels
from octavo.format.packing import Int8Matrix, pack_bias, pack_int8
from octavo.kernels.operator import Operator
from support.references import codes, dynamic_grid, sigmoid

CELLS = [("LSTM", 0), ("GRU", 0), ("GRU", 1)]


class Layer:
    def __init__(self, rng, kind, linear, units, direction=2, has_zeros=False, y_axes=(0, 1, 2)):
        self.kind, self.linear, self.ways, self.gates = kind, linear, 1 + direction // 2, 4 if kind == "LSTM" else 3
        count = self.ways * self.gates
        weights, scale = codes(rng, np.int8, count, units, units), rng.uniform(0.005, 0.02, (count, units)) / units**0.5
        zero, self.bias = (
            rng.integers(-9, 9, (count, units)) * has_zeros,
            rng.standard_normal((count, units), np.float32),
        )
        matrices = [Int8Matrix.of(*parts) for parts in zip(weights, scale, zero, strict=True)]
        self.values = (weights - zero[:, None]) * scale.astype(np.float32)[:, None].astype(float)
        self.weights = pack_int8(matrices) | {"bias": pack_bias(list(self.bias), [units] * count)}
        self.operator = Operator(kind, units=units, direction=direction, linear_before_reset=linear, y_axes=y_axes)
        self.operator.keep_weight(self.weights)
        self.units, self.states = units, ["initial_h", "initial_c"][: self.gates - 2]

    def inputs(self, rng, frames, batch):
        gates = rng.standard_normal((frames, batch, self.ways * self.gates * self.units), np.float32)
        return {"gates": gates} | {
            x: rng.standard_normal((self.ways, batch, self.units), np.float32) for x in self.states
        }

    def __call__(self, threads=1, **inputs):
        return self.operator.outputs(threads, **inputs, **self.weights)

    def next_states(self, way, x, h, c=None):
        def product(gate, state):
            levels, scale, _ = dynamic_grid(state.astype(np.float32), 1)
            return (
                levels * scale.astype(float) @ self.values[way * self.gates + gate] + self.bias[way * self.gates + gate]
            )

        x = np.moveaxis(x.reshape(len(x), self.ways, self.gates, -1)[:, way], 1, 0)
        first, second, third = (sigmoid(x[gate] + product(gate, h)) for gate in range(3))
        if self.kind == "LSTM":
            c = third * c + first * np.tanh(x[3] + product(3, h))
            return second * np.tanh(c), c
        candidate = np.tanh(x[2] + (second * product(2, h) if self.linear else product(2, second * h)))
        return (first * h + (1 - first) * candidate,)


def same_bits(got, expected):
    np.testing.assert_array_equal(got.view(np.int32), expected.view(np.int32))


@pytest.mark.parametrize(("kind", "linear"), CELLS)
@pytest.mark.parametrize(("units", "batch", "has_zeros"), [(1, 2, False), (19, 1, True), (64, 1, False), (70, 7, True)])
def test_one_frame(isa, rng, kind, linear, units, batch, has_zeros):
    layer = Layer(rng, kind, linear, units, has_zeros=has_zeros)
    inputs = layer.inputs(rng, 1, batch)
    y, *states = layer(**inputs)
    same_bits(y[0], states[0])
    for way in range(2):
        expected = layer.next_states(way, inputs["gates"][0], *(inputs[name][way] for name in layer.states))
        # A few float32 roundings of values below 4.
        np.testing.assert_allclose([state[way] for state in states], expected, rtol=0, atol=3e-6)


@pytest.mark.parametrize(("kind", "linear"), CELLS)
@pytest.mark.parametrize("direction", [0, 1])
def test_a_sequence_equals_its_frames_in_turn(isa, rng, kind, linear, direction):
    layer = Layer(rng, kind, linear, 40, direction)
    inputs = layer.inputs(rng, 5, 2)
    (whole, *last), states = layer(**inputs), [inputs[name] for name in layer.states]
    for frame in range(5)[:: -1 if direction else 1]:
        y, *states = layer(gates=inputs["gates"][frame : frame + 1], **dict(zip(layer.states, states, strict=True)))
        same_bits(y[0], whole[frame])
    same_bits(np.stack(states), np.stack(last))


@pytest.mark.parametrize(("kind", "linear"), CELLS)
def test_a_padded_sequence_equals_itself_alone(isa, rng, kind, linear):
    layer, lengths = Layer(rng, kind, linear, 20), rng.integers(0, 5, 101, np.int32)
    inputs = layer.inputs(rng, 4, 101)
    inputs["gates"][np.arange(4)[:, None] >= lengths] = np.nan
    y, *states = layer(threads=3, lengths=lengths, **inputs)
    for i in (*range(9), 100):
        own = {name: x[: lengths[i] if name == "gates" else None, i : i + 1].copy() for name, x in inputs.items()}
        alone, *ends = layer(**own)
        same_bits(y[: lengths[i], :, i], alone[:, :, 0])
        same_bits(np.stack(states)[:, :, i], np.stack(ends)[:, :, 0])
        assert not y[lengths[i] :, :, i].any()
    assert not np.stack(states)[:, :, lengths == 0].any()


def test_threads_that_share_each_product(isa, rng):
    layer = Layer(rng, "LSTM", 0, 370, direction=0)
    inputs = layer.inputs(rng, 3, 1)
    same_bits(layer(threads=4, **inputs)[0], layer(**inputs)[0])


def test_the_order_of_the_axes(rng):
    plain, moved = (Layer(np.random.default_rng(0), "GRU", 1, 5, y_axes=axes) for axes in ((0, 1, 2), (1, 2, 0)))
    inputs = plain.inputs(rng, 4, 3)
    same_bits(moved(**inputs)[0], plain(**inputs)[0].transpose(2, 0, 1, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": np.int32([1, 5])}, "lengths must be from 0 to the 4 frames of the input, not 5"),
        ({"lengths": np.int32([-1, 0])}, "not -1"),
        ({"lengths": np.int32([1])}, "lengths must have shape"),
        ({"initial_c": np.zeros((2, 1, 5), np.float32)}, "initial_c must have shape"),
        ({"gates": np.zeros((4, 2, 20), np.float32)}, "gates must have shape"),
    ],
)
def test_inputs_that_do_not_fit(rng, change, message):
    layer = Layer(rng, "LSTM", 0, 5)
    with pytest.raises(ValueError, match=message):
        layer(**layer.inputs(rng, 4, 2) | change)


@pytest.mark.parametrize("depth", [4, 31, 32, 36, 260, 8192, 8196])
@pytest.mark.parametrize("extreme", [0.002, 1])
def test_a_single_row_is_exact(isa, rng, depth, extreme):
    """Without VNNI, a few large weights are mended, and many are multiplied by nibbles."""
    weight = rng.integers(-40, 40, (depth // 2 + 1, 1, 150)).repeat(2, 1)
    weight = np.where(rng.random((len(weight), 1, 150)) < extreme, rng.choice([-128, 127], 150), weight)
    weight = weight.reshape(-1, 150)[:depth].astype(np.int8)
    product = kernels.IntegerGemm(weight)
    for row in np.full((1, depth), 255, np.uint8), codes(rng, np.uint8, 1, depth):
        np.testing.assert_array_equal(product(row), row.astype(np.int64) @ weight)
