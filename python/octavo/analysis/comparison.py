"""A quantized model against its float original, at each output and after each heavy node."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from octavo.analysis import engines
from octavo.analysis.accuracy import overlap_decibels, overlap_fidelity, spectral_decibels
from octavo.analysis.lineage import nearest_before, next_named
from octavo.files.feeds import Feed
from octavo.graph import noise
from octavo.graph.heavy_nodes import is_heavy, is_optimized
from octavo.library import opening

# About what one rounding to 8 bits leaves. A layer that falls from exact to this has lost nothing worth reporting.
_CLEAN_DECIBELS = 40.0


@dataclass(frozen=True)
class OutputScore:
    name: str
    decibels: float
    stock_decibels: float | None
    float_shape: tuple[int, ...]
    shape: tuple[int, ...]
    spectral_decibels: float | None  # For waveforms whose lengths differ.
    worst_channel_decibels: float
    top_class_agreement: float | None


@dataclass(frozen=True)
class LayerScore:
    name: str
    tensor: str
    decibels: float
    lost_decibels: float  # Below the worst of the layers that feed it.


@dataclass(frozen=True)
class Comparison:
    outputs: list[OutputScore]
    layers: list[LayerScore]
    notes: list[str]


def _after_rounding(value: ir.Value) -> ir.Value:
    """A layer includes the rounding of its result, into whose clamp a quantizer folds the ReLU."""
    for kind in ("QuantizeLinear", "DequantizeLinear"):
        if (node := next((node for node in value.consumers() if node.op_type == kind), None)) is None:
            break
        value = node.outputs[0]
    return value


def _dequantized(graph: ir.Graph, node: ir.Node) -> tuple[str, ir.Value] | None:
    """In onnxruntime's QOperator form, tensor X exists only as X_quantized."""
    stem = (node.outputs[0].name or "").removesuffix("_quantized")
    grid = node.inputs[7:9] if node.op_type == "QGemm" else node.inputs[6:8]
    if not node.op_type.startswith(("QLinear", "QGemm")) or len(grid) != 2 or None in grid:
        return None
    result = ir.Value(name=f"{stem}/octavo_compare", type=ir.TensorType(ir.DataType.FLOAT))
    graph.insert_after(node, ir.node("DequantizeLinear", [node.outputs[0], *grid], outputs=[result]))
    return stem, result


def _past_folded_clamp(original: ir.Value, node: ir.Node) -> ir.Value:
    """The QOperator form drops a ReLU or Clip but keeps the name of the tensor before it."""
    clamps, after = {"Clip", "Relu"}, original.consumers()
    kept = next_named(node, {output.name for reader in after for output in reader.outputs})
    maker = kept.producer() if kept is not None else None
    is_kept = any(other.op_type in clamps for other in (*node.outputs[0].consumers(), *filter(None, [maker])))
    return after[0].outputs[0] if len(after) == 1 and after[0].op_type in clamps and not is_kept else original


def _is_layer(node: ir.Node) -> bool:
    """A quantized embedding table costs no time, but its error must not be blamed on the layer after it."""
    if node.op_type in {"Gather", "GatherBlockQuantized"} and (table := node.inputs[0]) is not None:
        if (maker := table.producer()) is not None:
            return maker.op_type == "DequantizeLinear" and any(x and x.is_initializer() for x in maker.inputs[:1])
        return table.is_initializer() and table.dtype is not None and table.dtype.itemsize <= 1
    return is_heavy(node)


def _pair_layers(graph: ir.Graph, originals: dict[str | None, ir.Value]) -> dict[ir.Value, tuple[str, ir.Value]]:
    """For tensors of the float model: the quantized model's heavy node, and its tensor that stands for the same."""
    pairs: dict[ir.Value, tuple[str, ir.Value]] = {}
    for node in list(filter(_is_layer, graph)):
        if (found := _dequantized(graph, node)) and found[0] in originals:
            pairs[_past_folded_clamp(originals[found[0]], node)] = node.name or found[0], found[1]
        elif (value := next_named(node, originals)) is not None:
            pairs[originals[value.name]] = node.name or value.name or "", _after_rounding(value)
    return pairs


def _outputs(model: ir.Model, name: str, feed: Feed, strict: bool | None = None) -> dict[str, Any]:
    """Under Octavo, or in stock onnxruntime if `strict` is None. Only numeric tensors are returned."""
    with engines.staged(model) as source:
        options = engines.quiet_options(1)
        with opening(name):
            session = (
                engines.open_stock(source, options) if strict is None else engines.open_octavo(source, options, strict)
            )
        results = engines.run(session, feed, name)
    return {key: x for key, x in results.items() if isinstance(x, np.ndarray) and x.dtype.kind in "fiu"}


def _expose(model: ir.Model, values: list[ir.Value]) -> None:
    model.graph.outputs.extend(value for value in dict.fromkeys(values) if not value.is_graph_output())


def _score_layers(
    pairs: dict[ir.Value, tuple[str, ir.Value]], truth: dict[str, Any], results: dict[str, Any]
) -> list[LayerScore]:
    scores = {
        original: overlap_decibels(truth[original.name], results[value.name])
        for original, (_, value) in pairs.items()
        if original.name in truth and value.name in results and results[value.name].dtype.kind == "f"
    }
    layers = []
    for original, score in scores.items():
        before = min([_CLEAN_DECIBELS, *(scores[value] for value in nearest_before(original, scores))])
        lost = 0.0 if before == -math.inf else max(0.0, before - score)
        layers.append(LayerScore(pairs[original][0], original.name or "", score, lost))
    return layers


def compare(original: ir.Model, quantized: ir.Model, names: tuple[str, str], feed: Feed, strict: bool) -> Comparison:
    """Changes both models. Outputs are scored first, since exposing a layer can stop a fusion."""
    notes = []
    if noise.draws_noise(original) or noise.draws_noise(quantized):
        notes.append("The graph draws random noise, which was turned off in both models.")
        noise.silence(original)
        noise.silence(quantized)
    truth, ours = _outputs(original, names[0], feed), _outputs(quantized, names[1], feed, strict)
    for name, array in truth.items():
        if array.dtype.kind == "f" and array.size and np.isnan(array).all():
            raise ValueError(f"{names[0]} gives only NaN for {name} on these inputs, so there is nothing to compare")
    stock = None if is_optimized(quantized) else _outputs(quantized, names[1], feed)
    matched = {name: name for name in truth if name in ours}
    if not matched and len(truth) != len(ours):
        raise ValueError(f"{names[1]}: expected the outputs of {names[0]} ({', '.join(truth)}), not {', '.join(ours)}")
    outputs = []
    for name, other in (matched or dict(zip(truth, ours, strict=True))).items():
        wanted, got = truth[name], ours[other]
        stock_score = None if stock is None else overlap_decibels(wanted, stock[other])
        spectral = None if wanted.shape == got.shape else spectral_decibels(wanted, got)
        fidelity = overlap_fidelity(name, wanted, got)
        finer = fidelity.worst_channel, fidelity.top_class
        outputs.append(OutputScore(name, fidelity.decibels, stock_score, wanted.shape, got.shape, spectral, *finer))
    if any(output.shape != output.float_shape for output in outputs):
        notes.append(
            "Lengths differ, so the leading part is compared. A shift in time lowers that score from the layer where "
            "it starts; for a waveform, go by the spectrum."
        )

    pairs = _pair_layers(quantized.graph, {value.name: value for node in original.graph for value in node.outputs})
    if not pairs:
        return Comparison(outputs, [], [*notes, "The models share no names of layers, so only outputs are compared."])
    _expose(original, list(pairs))
    _expose(quantized, [value for _, value in pairs.values()])
    layers = _score_layers(pairs, _outputs(original, names[0], feed), _outputs(quantized, names[1], feed, strict))
    return Comparison(outputs, layers, notes)
