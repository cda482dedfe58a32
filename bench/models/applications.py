"""The second set of workloads: models as applications run them. Like the first set, they do not change."""

import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process
from PIL import Image, ImageDraw, ImageFont

from bench.harness.engines import Feed
from bench.models import nets
from bench.models.detector import Detector
from bench.models.exporting import TEXT, Feeds, FirstOutput, export, photos, quantize_dynamic, quantize_static, settle
from bench.models.wheels import RAPIDOCR, read_from_wheel


def _take_from_wheel(requirement: str, pattern: str, out: Path) -> None:
    """Takes float.onnx from a package that ships a trained model."""
    model = onnx.load_from_string(read_from_wheel(requirement, pattern))
    if next(entry.version for entry in model.opset_import if not entry.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, out / "float.onnx")


def _prepare_and_quantize_dynamic(out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        quant_pre_process(out / "float.onnx", ready := Path(folder, "ready.onnx"), skip_symbolic_shape=True)
        quantization.quantize_dynamic(ready, out / "model.onnx", weight_type=quantization.QuantType.QUInt8)


def _printed(lines: Sequence[str], width: int, height: int, size: int) -> np.ndarray:
    """Dark text on paper, as [3, height, width] from -1 to 1."""
    image, font = Image.new("RGB", (width, height), (250, 248, 240)), ImageFont.load_default(size)
    ImageDraw.Draw(image).multiline_text((8, 6), "\n".join(lines), (20, 20, 30), font, spacing=size)
    return np.array(image, "f4").transpose(2, 0, 1) / 127.5 - 1


def _export_text_model(model: torch.nn.Module, feed: Feed, out: Path) -> Feed:
    export(FirstOutput(model, *feed), feed, out, {name: {0: "batch", 1: "tokens"} for name in feed})
    quantize_dynamic(out, signed=True, per_channel=True, reduce_range=True)
    return feed


def _export_image_model(module: torch.nn.Module, side: int, out: Path) -> list[Feed]:
    feeds = [{"image": photo} for photo in photos(side, side)][:4]
    export(settle(module, feeds), feeds[0], out)
    return feeds


def yolo_qdq(out: Path) -> Feed:
    feeds = _export_image_model(Detector(), 640, out)
    quantize_static(out, feeds)
    return feeds[0]


def yolo_weighted(out: Path) -> Feed:
    """As Ultralytics exports int8: onnxruntime's defaults, on the nodes that have weights."""
    feeds = _export_image_model(Detector(), 640, out)
    nodes = onnx.load(out / "float.onnx").graph.node
    others = [node.name for node in nodes if node.op_type not in ("Conv", "Gemm", "MatMul")]
    quantization.quantize_static(out / "float.onnx", out / "model.onnx", Feeds(feeds), nodes_to_exclude=others)
    return feeds[0]


def unet_qdq(out: Path) -> Feed:
    feeds = _export_image_model(nets.UNet(), 192, out)
    quantize_static(out, feeds)
    return feeds[0]


def ocr_finder_qdq(out: Path) -> Feed:
    _take_from_wheel(RAPIDOCR, "*_det_*.onnx", out)
    feeds = [{"x": _printed(textwrap.wrap(TEXT * 3, 1500 // size), 960, 736, size)[None]} for size in (24, 18, 32)]
    quantize_static(out, feeds)
    return feeds[0]


def ocr_reader_own(out: Path) -> Feed:
    _take_from_wheel(RAPIDOCR, "*_rec_*.onnx", out)
    _prepare_and_quantize_dynamic(out)
    return {"x": np.stack([_printed([line], 640, 48, 30) for line in textwrap.wrap(TEXT, 40)[:2]])}


def lstm_reader_own(out: Path) -> Feed:
    _take_from_wheel("ddddocr==1.6.1", "*/common.onnx", out)
    _prepare_and_quantize_dynamic(out)
    return {"input1": _printed(["ferry 40816"], 320, 64, 44)[None, :1] / 2 + 0.5}


def whisper_encoder(out: Path) -> Feed:
    from transformers import WhisperFeatureExtractor, WhisperModel

    time = np.arange(160000) / 16000
    sound = np.sin(2 * np.pi * (200 + 80 * np.sin(3 * time)) * time) * np.abs(np.sin(5 * time)) * 0.2
    feed = {"mel": WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np").input_features}
    export(FirstOutput(WhisperModel.from_pretrained("openai/whisper-tiny").encoder, "input_features"), feed, out)
    quantize_dynamic(out)
    return feed


def reranker_padded(out: Path) -> Feed:
    """One question against 16 passages of different lengths, so that half of the batch is padding."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    repository, words = "cross-encoder/ms-marco-MiniLM-L6-v2", (TEXT * 8).split()
    counts = 48, 31, 75, 52, 140, 60, 44, 96, 38, 57, 66, 23, 83, 50, 41, 110
    passages = [" ".join(words[3 * i :][:count]) for i, count in enumerate(counts)]
    questions = ["Why did the ferry take the longer passage?"] * len(passages)
    feed = dict(AutoTokenizer.from_pretrained(repository)(questions, passages, padding=True, return_tensors="np"))
    return _export_text_model(AutoModelForSequenceClassification.from_pretrained(repository), feed, out)


def deberta_dynamic(out: Path) -> Feed:
    """Three layers of DeBERTa-v3, with random weights."""
    from transformers import DebertaV2Config, DebertaV2Model

    config = DebertaV2Config(
        vocab_size=2000,
        hidden_size=768,
        num_attention_heads=12,
        intermediate_size=3072,
        num_hidden_layers=3,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=256,
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
    )
    model = DebertaV2Model(config)
    feed = {"input_ids": torch.randint(2000, (1, 64)).numpy(), "attention_mask": np.ones((1, 64), np.int64)}
    return _export_text_model(model, feed, out)


APPLICATIONS = [
    yolo_qdq,
    yolo_weighted,
    unet_qdq,
    ocr_finder_qdq,
    ocr_reader_own,
    lstm_reader_own,
    whisper_encoder,
    reranker_padded,
    deberta_dynamic,
]
