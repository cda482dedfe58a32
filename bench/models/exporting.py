"""Models are built once into a folder of their own: float.onnx, model.onnx (what a user brings) and inputs.npz.

Quantized models come from their publisher or from onnxruntime's quantizer, never from Octavo.
"""

import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process
from skimage import data, transform
from tokenizers import Tokenizer

from bench.harness.engines import Feed
from bench.models.folder import FOLDER

Recipe = Callable[[Path], Feed]

_PHOTOS = ("chelsea", "astronaut", "coffee", "rocket", "hubble_deep_field", "retina")
TEXT = (
    "The ferry left the harbour before dawn, carrying mail, two tractors and a crate of young apple trees. "
    "By noon the wind had turned, and the captain chose the longer passage behind the islands. "
    "Nobody on board complained, because the cook had made soup and the radio promised a calm evening. "
)


def name_of(recipe: Recipe) -> str:
    return recipe.__name__.replace("_", "-")


def built(recipe: Recipe) -> tuple[Path, Feed]:
    out = FOLDER / name_of(recipe)
    if not (out / "inputs.npz").exists():
        logging.disable(logging.WARNING)
        out.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        np.savez(out / "inputs.npz", **recipe(out))
    return out, dict(np.load(out / "inputs.npz"))


def photos(height: int, width: int) -> Iterator[np.ndarray]:
    for name in _PHOTOS:
        image = transform.resize(getattr(data, name)(), (height, width), anti_aliasing=True)
        yield ((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype("f4")


def noise(*shape: int) -> np.ndarray:
    return torch.randn(*shape).numpy()


def tokens(repository: str, count: int, text: str = TEXT * 12) -> np.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(count)
    return np.array([tokenizer.encode(text).ids], dtype=np.int64)


def settle(module: torch.nn.Module, feeds: list[Feed]) -> torch.nn.Module:
    """Gives a random network's batch norms the statistics of its inputs, as training would."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.3, 0.7)
            torch.nn.init.normal_(layer.bias, 0.5, 0.3)
    with torch.no_grad():
        module.train()(*(torch.from_numpy(np.concatenate([feed[name] for feed in feeds])) for name in feeds[0]))
    return module


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(
    module: torch.nn.Module,
    feed: Feed,
    out: Path,
    axes: Mapping[str, Mapping[int, str]] | None = None,
    dynamo: bool = False,
) -> None:
    arguments = tuple(map(torch.from_numpy, feed.values()))
    options: dict[str, Any] = {"dynamic_axes": axes, "opset_version": 17}
    if dynamo:
        sizes = tuple(dict.fromkeys((axes or {}).get(name, ()), torch.export.Dim.DYNAMIC) for name in feed)
        options = {"dynamic_shapes": (sizes,), "external_data": False, "verbose": False}
    torch.onnx.export(module.eval(), arguments, out / "float.onnx", input_names=list(feed), dynamo=dynamo, **options)
    if dynamo:  # onnxruntime's quantizer transposes Gemm's weights, and would trip over their recorded shapes.
        model = onnx.load(out / "float.onnx")
        del model.graph.value_info[:]
        onnx.save(model, out / "float.onnx")


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantize_static(out: Path, feeds: list[Feed], **options: Any) -> None:
    """onnxruntime's recommended recipe: pre-process, then signed 8-bit QDQ with per-channel weights."""
    with tempfile.TemporaryDirectory() as folder:
        ready = Path(folder, "ready.onnx")
        quant_pre_process(out / "float.onnx", ready, skip_symbolic_shape=True)
        quantization.quantize_static(ready, out / "model.onnx", Feeds(feeds), per_channel=True, **options)


def quantize_dynamic(out: Path, signed: bool = False, **options: Any) -> None:
    kind = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    quantization.quantize_dynamic(out / "float.onnx", out / "model.onnx", weight_type=kind, **options)
