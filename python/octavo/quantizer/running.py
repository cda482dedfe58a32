"""Sessions on the models that the quantizer makes along the way."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import onnxruntime as ort
from onnx_ir.passes import common

from octavo.files import serializing
from octavo.files.feeds import Feed
from octavo.graph import noise
from octavo.library import RUNTIME_ERRORS, StockSession, opening, register
from octavo.text import squeezed


def _drop_what_is_unused(model: ir.Model) -> None:
    """onnxruntime refuses a weight that nothing reads, and the pass overlooks those that a removed body read."""
    common.RemoveUnusedNodesPass()(model)
    graph = model.graph
    read = {*graph.outputs, *(value for node in graph.all_nodes() for value in node.inputs)}
    for name in [name for name, value in graph.initializers.items() if value not in read]:
        del graph.initializers[name]


@dataclass(frozen=True)
class Runner:
    threads: int = 0  # 0 leaves the choice to onnxruntime.

    @contextmanager
    def session(self, model: ir.Model, as_written: bool = False) -> Iterator[ort.InferenceSession]:
        """Changes the model: its random noise is turned off. The weights stay alive until the block ends.

        `as_written` turns onnxruntime's optimizations off, which saves time if the model runs only once or twice.
        """
        options = register(ort.SessionOptions())
        options.intra_op_num_threads, options.log_severity_level = self.threads, 4  # Failures arrive as exceptions.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if as_written:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        noise.silence(model)
        # An initializer that is also an input could not come through the options.
        common.RemoveInitializersFromInputsPass()(model)
        model.ir_version = max(model.ir_version, 4)
        _drop_what_is_unused(model)
        graph, weights = serializing.with_weights_apart(model)
        with opening("the model"):
            options.add_external_initializers(list(weights), list(weights.values()))
            session = StockSession(graph, options, ["CPUExecutionProvider"], enable_fallback=0)
        yield session


def run(session: ort.InferenceSession, feed: Feed, label: str) -> dict[str, Any]:
    try:
        results = session.run(None, {entry.name: feed[entry.name] for entry in session.get_inputs()})
    except RUNTIME_ERRORS as error:
        raise ValueError(f"the model cannot run {label}: {squeezed(error)}") from error
    return dict(zip((entry.name for entry in session.get_outputs()), results, strict=True))
