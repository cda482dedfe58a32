"""A saved model can be edited. Whatever is done to one of our nodes, it runs or raises, and touches no other memory.

The sanitizer build is what makes these tests sharp.
"""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from octavo import _native
from support.checks import plain_session
from support.every_operator import FIXTURES

INTEGERS = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 5, 17, 64, 2**15, 2**30, 2**31, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 3.0, 255.0, 256.0, 1e-45, 3e38, np.inf, np.nan]
WORDS = [
    "",
    "add",
    "mul",
    "add_codes",
    "gate",
    "gated",
    "round",
    "store",
    "sums",
    "quantize",
    "quantize_table",
    "gelu",
    "clip",
    "nonsense",
]
NAMES = [
    "groups",
    "group",
    "same",
    "ceil_mode",
    "global",
    "causal",
    "rank",
    "axis",
    "axes",
    "per_row",
    "transpose_b",
    "float_activations",
]
TYPES = [np.float32, np.uint8, np.int8, np.int32, np.int64, np.bool]


def recorded_calls():
    """Each of our nodes in the fixtures, with the arrays that it is given."""
    for path in sorted(FIXTURES.glob("*/*.onnx")):
        model, arrays = onnx.load(path), np.load(path.with_suffix(".npz"))
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        values |= {x.name: arrays[x.name] for x in model.graph.input}
        model.graph.output.extend(x for x in model.graph.value_info if x.name not in values)
        values |= zip(
            [x.name for x in model.graph.output],
            plain_session(model).run(None, {x.name: values[x.name] for x in model.graph.input}),
            strict=True,
        )
        for node in model.graph.node:
            if node.domain == "ai.octavo":
                attributes = {a.name: a.s.decode() if a.s else helper.get_attribute_value(a) for a in node.attribute}
                yield node.op_type, attributes, [values.get(name) for name in node.input]


@pytest.fixture(scope="module")
def calls():
    return list(recorded_calls())


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def changed_value(rng, value):
    if isinstance(value, str):
        return " ".join(changed_list(rng, value.split(), WORDS))
    if isinstance(value, list):
        return changed_list(rng, value, FLOATS if value and isinstance(value[0], float) else INTEGERS)
    return pick(rng, FLOATS if isinstance(value, float) else INTEGERS)


def changed_list(rng, items, choices):
    at = rng.integers(len(items) + 1)
    return items[:at] + [pick(rng, choices)] * pick(rng, [0, 1, 1, 1, 1, 100]) + items[at + pick(rng, [0, 1, 1]) :]


def changed_array(rng, array):
    if array is None or rng.random() < 0.1:
        return pick(rng, [None, np.ones(pick(rng, [(), (1,), (16,), (256,)]), pick(rng, TYPES))])
    shape = changed_list(rng, list(array.shape), [0, 1, 2, 3, 9, 33])[:6] if rng.random() < 0.6 else array.shape
    dtype = np.dtype(array.dtype if rng.random() < 0.85 else pick(rng, TYPES))
    if np.prod(shape) > 1e5:
        return None
    return (
        rng.integers(0, 2 if dtype == np.bool else 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0].copy()
    )


@pytest.mark.seeds(4)
def test_mutated_attributes_shapes_and_weights(isa, calls, seed):
    rng, outcomes = np.random.default_rng(seed), set()
    for op_type, attributes, inputs in calls * 25:
        attributes, inputs = dict(attributes), list(inputs)
        for _ in range(pick(rng, [1, 1, 2, 3])):
            if rng.random() < 0.5:
                name = pick(rng, [*attributes, pick(rng, NAMES)])
                attributes[name] = changed_value(rng, attributes.get(name, 0))
            else:
                index = rng.integers(len(inputs))
                inputs[index] = changed_array(rng, inputs[index])
        # Legal, but each alone asks for gigabytes of padding.
        if any(
            2**15 in attributes.get(name, []) for name in ("pads_before", "pads_after", "growth", "crop")
        ) or 255.0 in attributes.get("scales", []):
            continue
        try:
            _native.Operator(op_type, attributes).run(inputs)
            outcomes.add("ran")
        except ValueError as error:
            assert str(error)
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def edit(model, op_type):
    return next(node for node in model.graph.node if node.op_type == op_type)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda m: setattr(next(a for a in edit(m, "Linear").attribute if a.name == "depth"), "i", 9),
            "x must have a last axis of 9",
        ),
        (
            lambda m: edit(m, "Linear").input.__setitem__(3, edit(m, "Linear").input[4]),
            "weight must be int8, not float32",
        ),
        (lambda m: edit(m, "Linear").input.__setitem__(5, ""), "weight_sums is missing"),
        (lambda m: edit(m, "Attention").ClearField("attribute"), "attribute 'format' is missing"),
        (
            lambda m: setattr(m.graph.output[0].type.tensor_type, "elem_type", onnx.TensorProto.UINT8),
            "must be declared float32, not uint8",
        ),
    ],
)
def test_errors_reach_onnxruntimes_user(change, message):
    model, arrays = onnx.load(FIXTURES / "1/transformer.onnx"), np.load(FIXTURES / "1/transformer.npz")
    change(model)
    with pytest.raises(Exception, match=f"Octavo .*{message}"):
        plain_session(model).run(None, {x.name: arrays[x.name] for x in model.graph.input})
