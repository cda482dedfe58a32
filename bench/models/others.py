"""Published and freshly exported models of other kinds than the workloads, to find what tuning on those has missed."""

import shutil
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model

from bench.harness.engines import Feed
from bench.models.exporting import FirstOutput, export, noise, photos, quantize_dynamic, quantize_static, tokens
from bench.models.workloads import bert_feed, download_published


def _speech(seconds: int) -> np.ndarray:
    """A gliding tone with harmonics, in bursts."""
    time = np.arange(16000 * seconds) / 16000
    phase = 2 * np.pi * (140 * time + 8 * np.sin(3 * time))
    voice = sum(np.sin(k * phase) / k for k in range(1, 20)) * np.sin(9 * time) ** 2
    return (0.2 * voice + 0.01 * noise(time.size)).astype(np.float32)


def vit_dynamic(out: Path) -> Feed:
    """ViT-Base, from the dynamo exporter."""
    feed = {"image": next(photos(224, 224))}
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export(FirstOutput(model, "pixel_values"), feed, out, dynamo=True)
    quantize_dynamic(out, signed=True, per_channel=True, op_types_to_quantize=["MatMul"])
    return feed


def dinov2_qdq(out: Path) -> Feed:
    """A static transformer, whose attention multiplies two quantized activations."""
    feeds = [{"image": photo} for photo in photos(224, 224)]
    export(FirstOutput(transformers.AutoModel.from_pretrained("facebook/dinov2-small"), "pixel_values"), feeds[0], out)
    quantize_static(out, feeds, op_types_to_quantize=["MatMul", "Gemm", "Conv"])
    return feeds[0]


def resnet50_qoperator(out: Path) -> Feed:
    """The form in which onnxruntime is at its fastest: QLinear operators with unsigned activations."""
    feeds = [{"image": photo} for photo in photos(224, 224)]
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    export(FirstOutput(model, "pixel_values"), feeds[0], out)
    quantize_static(
        out, feeds, quant_format=quantization.QuantFormat.QOperator, activation_type=quantization.QuantType.QUInt8
    )
    return feeds[0]


def whisper_encoder_dynamic(out: Path) -> Feed:
    features = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    feed = {"features": features(_speech(8), sampling_rate=16000, return_tensors="np").input_features}
    encoder = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    export(FirstOutput(encoder, "input_features"), feed, out)
    quantize_dynamic(out)
    return feed


def wav2vec2_dynamic(out: Path) -> Feed:
    feed = {"sound": _speech(3)[None]}
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    export(FirstOutput(model, "input_values"), feed, out, {"sound": {1: "samples"}})
    quantize_dynamic(out)
    return feed


def piper_dynamic(out: Path) -> Feed:
    """Text to speech, with its noise turned off."""
    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    shutil.copyfile(voice, out / "float.onnx")
    quantize_dynamic(out)
    ids = np.zeros((1, 81), np.int64)
    ids[0, ::2] = torch.randint(14, 60, (41,))
    return {"input": ids, "input_lengths": np.array([81]), "scales": np.array([0, 1, 0], np.float32)}


def kokoro_published(out: Path) -> Feed:
    download_published("onnx-community/Kokoro-82M-v1.0-ONNX", out)
    ids = np.pad(torch.randint(43, 68, (1, 20)).numpy(), ((0, 0), (1, 1)))
    return {"input_ids": ids, "style": 0.1 * noise(1, 256), "speed": np.ones(1, np.float32)}


def reranker_fused(out: Path) -> Feed:
    """A cross-encoder, put through onnxruntime's transformer optimizer and then quantized."""
    feed = bert_feed(8, 96)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "cross-encoder/ms-marco-MiniLM-L6-v2", attn_implementation="eager"
    )
    export(FirstOutput(model, *feed), feed, out, {name: {0: "batch", 1: "tokens"} for name in feed})
    optimize_model(str(out / "float.onnx"), "bert", opt_level=0).save_model_to_file(str(out / "float.onnx"))
    quantize_dynamic(out, signed=True, extra_options={"DefaultTensorType": 1})
    return feed


def distilgpt2_dynamic(out: Path) -> Feed:
    feed = {"ids": tokens("distilbert/distilgpt2", 64)}
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    export(FirstOutput(model, "input_ids"), feed, out, {"ids": {1: "tokens"}}, dynamo=True)
    quantize_dynamic(out, signed=True, per_channel=True, op_types_to_quantize=["MatMul", "Gemm"])
    return feed


def t5_encoder_dynamic(out: Path) -> Feed:
    ids = tokens("google/flan-t5-small", 128)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    model = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small")
    export(FirstOutput(model, *feed), feed, out, {name: {1: "tokens"} for name in feed})
    quantize_dynamic(out, signed=True, per_channel=True)
    return feed


OTHER_MODELS = [
    vit_dynamic,
    dinov2_qdq,
    resnet50_qoperator,
    whisper_encoder_dynamic,
    wav2vec2_dynamic,
    piper_dynamic,
    kokoro_published,
    reranker_fused,
    distilgpt2_dynamic,
    t5_encoder_dynamic,
]
