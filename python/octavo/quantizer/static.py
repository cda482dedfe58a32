"""Static quantization, through onnxruntime's calibrator and quantizer."""

import inspect
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnx_ir.passes import common
from onnxruntime import quantization

from octavo.files import model_files, saving
from octavo.files.feeds import Feed
from octavo.graph.queries import attribute, is_constant, kind, operand, present
from octavo.library import StockSession
from octavo.quantizer.layers import Layer, find_layers
from octavo.quantizer.prepare import prepare
from octavo.quantizer.without_data import quantize_layers

OPSET = 13  # DequantizeLinear with a scale for each channel

# Between convolutions these stay in 8 bits. Between a transformer's products they would cost far more than they save.
_LIGHT = {
    "Add",
    "AveragePool",
    "Clip",
    "Concat",
    "GlobalAveragePool",
    "LeakyRelu",
    "MaxPool",
    "Mul",
    "Pad",
    "Relu",
    "Resize",
    "Sigmoid",
}


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _owners(model: ir.Model, layers: list[Layer]) -> dict[str, str]:
    """The layer with which each node is quantized or left in float. A light node goes with the last one before it."""
    owners = {layer.name: layer.name for layer in layers if not layer.is_table}
    convolutions = [layer for layer in layers if layer.node.op_type == "Conv"]
    latest = {layer.node.outputs[0]: index for index, layer in enumerate(convolutions)}
    for node in model.graph:
        inputs = [value for value in present(node.inputs) if not is_constant(value)]
        inputs = inputs[:1] if kind(node) in {"Clip", "Pad", "Resize"} else inputs
        if kind(node) in _LIGHT and inputs and all(value in latest for value in inputs):
            latest[node.outputs[0]] = index = max(latest[value] for value in inputs)
            owners[node.name or ""] = convolutions[index].name
    return owners


def _preprocessed(model: ir.Model, folder: Path, external: bool) -> ir.Model:
    """With constants folded, and norms folded into convolutions."""
    for node in model.graph:
        if kind(node) == "Gemm":
            _move_factors(model.graph, node)
    raw, folded, inferred = (folder / f"{name}.onnx" for name in ("raw", "folded", "inferred"))
    common.NameFixPass()(model)
    saving.save(model, raw, external)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded)
    if external:
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "folded.data")
    # quant_pre_process would also turn MatMul into Gemm between Reshapes, which renames layers and hides attention.
    StockSession(raw, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"])
    onnx.shape_inference.infer_shapes_path(folded, inferred)
    result = model_files.load(inferred)
    result.metadata_props["onnx.quant.pre_process"] = "onnxruntime.quant"  # Without it, the quantizer warns.
    return result


def _move_factors(graph: ir.Graph, gemm: ir.Node) -> None:
    """Into the operands, since onnxruntime's quantizer gets a Gemm with factors wrong."""
    for index, name in enumerate(("alpha", "beta"), 1):
        factor, value = attribute(gemm, name, 1), operand(gemm, index)
        if factor != 1 and value is not None:
            constant = ir.node("Constant", [], {"value_float": factor})
            product = ir.node("Mul", [value, constant.outputs[0]])
            graph.insert_before(gemm, [constant, product])
            gemm.replace_input_with(index, product.outputs[0])
            del gemm.attributes[name]


class StaticQuantizer:
    """Quantizes any choice of a model's layers. Its files go in `folder`."""

    def __init__(
        self, model: ir.Model, feeds: Callable[[], Iterable[Feed]], folder: Path, external: bool, portable: bool
    ) -> None:
        self._feeds, self._folder, self._external, self._portable = feeds, folder, external, portable
        self._path = folder / "prepared.onnx"
        self._model = prepare(_preprocessed(model.clone(), folder, external), OPSET)
        # onnxruntime's quantizer does not enter subgraphs.
        layers = [layer for layer in find_layers(self._model, depthwise=True) if layer.node.graph is self._model.graph]
        self.layers = [layer.name for layer in layers]
        self._owners = _owners(self._model, layers)
        saving.save(self._model.clone(), self._path, external)

    def quantize(self, chosen: Collection[str]) -> ir.Model:
        """The result's external data lasts until the next call."""
        nodes = [name for name, owner in self._owners.items() if owner in chosen]
        model = self._calibrated(nodes) if nodes else self._model.clone()
        quantize_layers(model, [layer for layer in find_layers(model) if layer.is_table and layer.name in chosen])
        return model

    def _calibrated(self, nodes: list[str]) -> ir.Model:
        result = self._folder / "static.onnx"
        result.with_suffix(".onnx.data").unlink(missing_ok=True)  # ONNX would append to it.
        # Older versions of onnxruntime calibrate again for every choice of layers.
        can_cache = "calibration_cache_path" in inspect.signature(quantization.quantize_static).parameters
        quantization.quantize_static(
            self._path,
            result,
            _Reader(self._feeds()),
            op_types_to_quantize=["Conv", "Gemm", "MatMul", *sorted(_LIGHT)],
            nodes_to_quantize=nodes,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # onnxruntime's products with signed weights saturate on a CPU without VNNI.
            weight_type=quantization.QuantType.QUInt8 if self._portable else quantization.QuantType.QInt8,
            use_external_data_format=self._external,
            extra_options={"WeightSymmetric": True, "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
            **({"calibration_cache_path": self._folder / "ranges.json"} if can_cache else {}),
        )
        return model_files.load(result)
