"""An output may be bound to the buffer of an input, as a recurrent state is."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from support.checks import compare, plain_session
from support.every_operator import cases
from support.graphs import Graph


def single_nodes(model, feed):
    """Each of our nodes as a model of its own, with the inputs that it gets inside `model`."""
    graph, everything = model.graph, onnx.ModelProto()
    everything.CopyFrom(model)
    everything.graph.output.extend(graph.value_info)
    made = {name for node in graph.node for name in node.output}
    everything.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in made - {output.name for output in everything.graph.output}
    )
    values = dict(
        zip((o.name for o in everything.graph.output), plain_session(everything).run(None, feed), strict=True)
    )
    values |= feed

    def declared(name):
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(values[name].dtype), None)

    for node in (node for node in graph.node if node.domain == "ai.octavo"):
        fed = {name: values[name] for name in node.input if name in values}
        constants = [tensor for tensor in graph.initializer if tensor.name in node.input]
        part = onnx.helper.make_graph([node], "part", [*map(declared, fed)], [*map(declared, node.output)], constants)
        yield node, onnx.helper.make_model(part, ir_version=10, opset_imports=model.opset_import), fed


def assert_any_pair_may_share(session, feed, label):
    outputs = [output.name for output in session.get_outputs()]
    for output, truth in zip(outputs, session.run(None, feed), strict=True):
        for name, x in feed.items():
            memory, binding = np.zeros(max(x.nbytes, truth.nbytes), np.uint8), session.io_binding()
            memory[: x.nbytes] = np.frombuffer(x.tobytes(), np.uint8)
            for other, value in feed.items():
                binding.bind_ortvalue_input(other, ort.OrtValue.ortvalue_from_numpy(value))
            binding.bind_input(name, "cpu", 0, x.dtype, x.shape, memory.ctypes.data)
            binding.bind_output(output, "cpu", 0, truth.dtype, truth.shape, memory.ctypes.data)
            session.run_with_iobinding(binding)
            assert memory[: truth.nbytes].tobytes() == truth.tobytes(), f"{label}: {output} over {name}"


def test_every_operator():
    for _, feed, result in cases():
        for node, model, fed in single_nodes(result.model, feed):
            assert_any_pair_may_share(plain_session(model), fed, node.op_type)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_state_that_is_updated_in_place(threads):
    g = Graph()
    x = g.given(g.normal(64, 256))
    result = compare(g, g.Add(x, g.Tanh(g.MatMul(x, g.normal(256, 256) / 16))))
    assert result.ours == {"FloatLinear": 1}
    assert_any_pair_may_share(plain_session(result.model, threads), g.feed, "FloatLinear")
