"""The reference workloads. The headline figures are measured on these, so they do not change."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

from bench.harness.engines import Feed
from bench.models import nets
from bench.models.exporting import FirstOutput, export, noise, photos, quantize_dynamic, quantize_static, settle, tokens

MINILM = "Xenova/all-MiniLM-L6-v2"


def download_published(repository: str, out: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), out / "float.onnx")
    shutil.copyfile(hf_hub_download(repository, "onnx/model_quantized.onnx"), out / "model.onnx")


def encoder_feed(batch: int, length: int) -> Feed:
    mask = np.tile(np.arange(length) < length * 15 // 16, (batch, 1, 1, 1))
    return {"x": noise(batch, length, 512), "mask": mask.astype(np.int32)}


def bert_feed(batch: int, length: int) -> Feed:
    ids = np.tile(tokens(MINILM, length), (batch, 1))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def matting_feeds(height: int, width: int) -> list[Feed]:
    states = {f"r{i}": (1, n, -(-height // 2**i), -(-width // 2**i)) for i, n in enumerate((16, 20, 40, 64), 1)}
    return [
        {"frame": frame} | {name: np.tanh(noise(*shape)) for name, shape in states.items()}
        for frame in photos(height, width)
    ]


def _resnet50(out: Path) -> list[Feed]:
    from transformers import ResNetForImageClassification

    feeds = [{"image": photo} for photo in photos(224, 224)]
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    export(FirstOutput(model, "pixel_values"), feeds[0], out)
    return feeds


def encoder_dynamic(out: Path) -> Feed:
    feed = encoder_feed(1, 128)
    export(nets.Encoder(), feed, out, {"x": {0: "batch", 1: "tokens"}, "mask": {0: "batch", 3: "tokens"}})
    quantize_dynamic(out)
    return feed


def minilm_dynamic(out: Path) -> Feed:
    download_published(MINILM, out)
    return bert_feed(1, 128)


def minilm_weight_only(out: Path) -> Feed:
    """Only the weights are 8-bit: DequantizeLinear feeds a float MatMul."""
    feed = minilm_dynamic(out)
    model = onnx.version_converter.convert_version(onnx.load(out / "float.onnx"), 17)
    operands = {node.input[1] for node in model.graph.node if node.op_type == "MatMul"}
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in operands]:
        weight, name = numpy_helper.to_array(tensor), tensor.name
        scale = np.abs(weight).max(0) / 127
        tensor.CopyFrom(numpy_helper.from_array(np.rint(weight / scale).astype(np.int8), f"{name}.q"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        model.graph.node.insert(
            0, onnx.helper.make_node("DequantizeLinear", [f"{name}.q", f"{name}.scale"], [name], axis=1)
        )
    onnx.save(model, out / "model.onnx")
    return feed


def resnet50_qdq(out: Path) -> Feed:
    feeds = _resnet50(out)
    quantize_static(out, feeds)
    return feeds[0]


def resnet50_dynamic(out: Path) -> Feed:
    feeds = _resnet50(out)
    quantize_dynamic(out)
    return feeds[0]


def mobilenetv2_qdq(out: Path) -> Feed:
    feeds = [{"image": photo} for photo in photos(224, 224)]
    export(settle(nets.mobilenet_v2(), feeds), feeds[0], out)
    quantize_static(out, feeds)
    return feeds[0]


def matting_qdq(out: Path, height: int = 160, width: int = 180) -> Feed:
    feeds = matting_feeds(height, width)
    export(settle(nets.Matting(), feeds), feeds[0], out)
    quantize_static(out, feeds)
    return feeds[0]


def _float_only(out: Path, module: torch.nn.Module, feed: Feed) -> Feed:
    export(module, feed, out)
    shutil.copyfile(out / "float.onnx", out / "model.onnx")
    return feed


def rows_float(out: Path) -> Feed:
    return _float_only(out, nets.RowProjection(), {"x": noise(3448, 1, 512)})


def norms_float(out: Path) -> Feed:
    return _float_only(out, nets.Norms(), {"long": noise(1, 96, 21499) + 3, "short": noise(128, 96, 336)})


WORKLOADS = [
    encoder_dynamic,
    minilm_dynamic,
    minilm_weight_only,
    resnet50_qdq,
    resnet50_dynamic,
    mobilenetv2_qdq,
    matting_qdq,
    rows_float,
    norms_float,
]
