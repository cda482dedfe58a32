"""Has onnxruntime's own quantizer write a model, under random options."""

import logging
import tempfile
import warnings
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from differential.builder import ROUNDED, owners
from differential.stock import Refused

_STATIC_OPTIONS = ["ActivationSymmetric", "ForceQuantizeNoInputCheck", "MatMulConstBOnly"]
_QDQ_OPTIONS = ["AddQDQPairToWeight", "DedicatedQDQPair", "QDQKeepRemovableActivations", "QuantizeBias"]
_QDQ_OPTIONS += ["UseQDQContribOps", "WeightSymmetric"]
_PRODUCTS = {"MatMul", "Gemm", "Conv", "FusedMatMul", "MatMulNBits", "LSTM", "GRU"}


class _Feeds(quantization.CalibrationDataReader):
    def __init__(self, *feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def _quantize(g, source, destination):
    dialect = g.pick("dynamic", "QDQ", "QDQ", "QOperator")
    # onnxruntime's integer operators saturate on signed weights of 8 bits, and `reduce_range` misses QLinearConv's.
    # With a scale for each channel, those are always signed.
    signed = dialect != "QOperator" and g.chance(0.6)
    common = {
        "per_channel": g.chance(0.5) and dialect != "QOperator",
        "weight_type": QuantType.QInt8 if signed else QuantType.QUInt8,
    }
    common["reduce_range"] = g.chance(0.5) or (signed and dialect == "dynamic")
    if dialect == "dynamic":
        extra = {name: g.chance(0.5) for name in ("MatMulConstBOnly", "EnableSubgraph")}
        quantization.quantize_dynamic(source, destination, extra_options=extra, **common)
        return
    activations = QuantType.QInt8 if signed and g.chance(0.5) else QuantType.QUInt8
    common["activation_type"] = QuantType.QUInt16 if dialect == "QDQ" and g.chance(0.1) else activations
    common["extra_options"] = {name: g.chance(0.5) for name in _STATIC_OPTIONS + _QDQ_OPTIONS * (dialect == "QDQ")}
    only = g.pick(None, None, ["Conv", "MatMul", "Gemm"])
    quantization.quantize_static(source, destination, _Feeds(g.feed), QuantFormat[dialect], only, **common)


def quantized(g, model):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        onnx.save(model, Path(folder, "float.onnx"))
        logging.disable(logging.ERROR)
        try:
            _quantize(g, Path(folder, "float.onnx"), Path(folder, "model.onnx"))
        except Exception as error:
            raise Refused(f"its quantizer fails: {error}") from error
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(Path(folder, "model.onnx"))
    # Nothing tells which products it left with a float input.
    for node in (node for owner in owners(model) for node in owner.node):
        node.doc_string = ROUNDED if node.op_type in _PRODUCTS else ""
    return model
