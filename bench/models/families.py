"""Architectures that no workload has, as transformers exports them. All but MPNet have random weights, and some have
fewer layers than the published models."""

from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from bench.harness.engines import Feed
from bench.models.exporting import FirstOutput, export, noise, photos, quantize_dynamic, quantize_static, settle, tokens


def _export_on_photos(model: torch.nn.Module, side: int, out: Path, *free: int) -> list[Feed]:
    feeds = [{"image": photo} for photo in islice(photos(side, side), 2)]
    axes = {"image": {axis: f"size{axis}" for axis in free}}
    export(settle(FirstOutput(model, "pixel_values"), feeds), feeds[0], out, axes)
    return feeds


def _with_larger_weights(model: torch.nn.Module) -> torch.nn.Module:
    """The initial weights of transformers are so small that a deep network's signal would vanish."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()
    return model


def _text(ids: np.ndarray) -> Feed:
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def convnext_qdq(out: Path) -> Feed:
    config = transformers.ConvNextV2Config(hidden_sizes=[40, 80, 160, 320], depths=[2, 2, 6, 2], num_labels=1000)
    model = transformers.ConvNextV2ForImageClassification(config)
    for name, parameter in model.named_parameters():
        if "grn" in name or name.endswith("bias"):  # They start as zeros, which the exporter would fold away.
            torch.nn.init.normal_(parameter, 0, 0.1)
    feeds = _export_on_photos(model, 224, out)
    quantize_static(out, feeds)
    return feeds[0]


def swin_dynamic(out: Path) -> Feed:
    model = transformers.SwinForImageClassification(transformers.SwinConfig(depths=[2] * 4, num_labels=1000))
    feeds = _export_on_photos(model, 224, out, 0)
    quantize_dynamic(out)
    return feeds[0]


def mobilevit_qdq(out: Path) -> Feed:
    config = transformers.MobileViTConfig(
        hidden_sizes=[96, 120, 144], neck_hidden_sizes=[16, 32, 48, 64, 80, 96, 384], num_labels=1000
    )
    feeds = _export_on_photos(_with_larger_weights(transformers.MobileViTForImageClassification(config)), 256, out)
    quantize_static(out, feeds)
    return feeds[0]


def efficientnet_qdq(out: Path) -> Feed:
    config = transformers.EfficientNetConfig(
        width_coefficient=1.0, depth_coefficient=1.0, image_size=224, hidden_dim=1280, num_labels=1000
    )
    feeds = _export_on_photos(_with_larger_weights(transformers.EfficientNetForImageClassification(config)), 224, out)
    quantize_static(out, feeds, activation_type=quantization.QuantType.QUInt8)
    return feeds[0]


def segformer_dynamic(out: Path) -> Feed:
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=150))
    feeds = _export_on_photos(model, 384, out, 0, 2, 3)
    quantize_dynamic(out)
    return feeds[0]


def conformer_dynamic(out: Path) -> Feed:
    config = transformers.Wav2Vec2BertConfig(
        hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024
    )
    feed = {"features": noise(1, 200, 160)}
    export(
        FirstOutput(transformers.Wav2Vec2BertModel(config), "input_features"), feed, out, {"features": {1: "frames"}}
    )
    quantize_dynamic(out)
    return feed


def moonshine_dynamic(out: Path) -> Feed:
    feed = {"sound": 0.1 * noise(1, 80000)}
    encoder = transformers.MoonshineModel(transformers.MoonshineConfig()).encoder
    export(FirstOutput(encoder, "input_values"), feed, out, {"sound": {1: "samples"}}, dynamo=True)
    quantize_dynamic(out)
    return feed


def modernbert_q4(out: Path) -> Feed:
    feed = _text(torch.randint(5, 4000, (1, 256)).numpy())
    model = transformers.ModernBertModel(
        transformers.ModernBertConfig(vocab_size=4096, pad_token_id=0, num_hidden_layers=4)
    )
    export(FirstOutput(model, *feed), feed, out, {name: {1: "tokens"} for name in feed}, dynamo=True)
    quantizer = MatMulNBitsQuantizer(onnx.load(out / "float.onnx"), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(out / "model.onnx"))
    return feed


def mpnet_dynamic(out: Path) -> Feed:
    repository = "sentence-transformers/all-mpnet-base-v2"
    feed = _text(tokens(repository, 64))
    axes = {name: {0: "batch", 1: "tokens"} for name in feed}
    export(FirstOutput(transformers.AutoModel.from_pretrained(repository), *feed), feed, out, axes)
    quantize_dynamic(out, signed=True, per_channel=True)
    return feed


FAMILIES = [
    convnext_qdq,
    swin_dynamic,
    mobilevit_qdq,
    efficientnet_qdq,
    segformer_dynamic,
    conformer_dynamic,
    moonshine_dynamic,
    modernbert_q4,
    mpnet_dynamic,
]
