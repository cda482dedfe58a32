"""Decoders with a key-value cache, exported from transformers and quantized by onnxruntime."""

from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from bench.harness.engines import Feed
from bench.models.exporting import export, noise, quantize_dynamic

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class _WithCache(torch.nn.Module):
    """Takes tokens and each layer's keys and values, and gives the longer cache after its result."""

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(inputs[1::2], inputs[2::2], strict=True)):
            cache.update(keys, values, layer)
        result = self.model(input_ids=inputs[0], past_key_values=cache, use_cache=True)[0]
        return result, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _export_with_cache(model: transformers.PreTrainedModel, out: Path, heads: int, depth: int) -> Feed:
    names = [f"{kind}{layer}" for layer in range(model.config.num_hidden_layers) for kind in ("keys", "values")]
    feed = {"ids": np.array([[5, 6, 7]])} | {name: noise(1, heads, 11, depth) for name in names}
    export(_WithCache(model), feed, out, {"ids": {1: "tokens"}} | {name: {2: "past"} for name in names}, dynamo=True)
    return feed


def smollm2_4bit(out: Path) -> Feed:
    """model.onnx asks for int8 activations (accuracy_level 4), and exact.onnx computes the same weights in float."""
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # A tied one would stay in float.
    feed = _export_with_cache(model, out, model.config.num_key_value_heads, model.config.head_dim)
    for name, level in ("model.onnx", 4), ("exact.onnx", 1):
        quantizer = MatMulNBitsQuantizer(onnx.load(out / "float.onnx"), block_size=32, accuracy_level=level)
        quantizer.process()
        onnx.save(quantizer.model.model, out / name)
    return feed


def gpt2_decoder(out: Path) -> Feed:
    model = transformers.AutoModel.from_pretrained("distilbert/distilgpt2")
    feed = _export_with_cache(model, out, model.config.n_head, model.config.n_embd // model.config.n_head)
    quantize_dynamic(out, signed=True, op_types_to_quantize=["MatMul", "Gemm"])
    return feed


def gpt2_vocabulary(out: Path) -> Feed:
    feed = {"hidden": noise(1, 1, 768)}
    head = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").lm_head
    export(head, feed, out, {"hidden": {1: "tokens"}})
    quantize_dynamic(out, signed=True)
    return feed
