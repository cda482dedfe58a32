"""A chat model and a speech recognizer, in the forms that people publish: from genai's builder, and from Optimum."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import onnx
from huggingface_hub import snapshot_download
from onnxruntime.quantization import QuantType, quantize_dynamic

from bench.models.folder import FOLDER

SMOLLM2, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"


def _once(name: str, build: Callable[[Path], object]) -> Path:
    path, unfinished = FOLDER / name, FOLDER / f"unfinished-{name}"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(unfinished, ignore_errors=True)
        build(unfinished)
        unfinished.rename(path)
    return path


def _smollm2_weights() -> Path:
    return Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


def smollm2_genai(all_logits: bool = False) -> Path:
    """In 4 bits. Perplexity needs the logits of every token, and chat only those of the last."""

    def build(out: Path) -> None:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
        builder += ["-i", _smollm2_weights(), "-o", out, "-c", FOLDER / "builder-cache", "--extra_options"]
        subprocess.run([*builder, "hf_token=false", f"prune_lm_head={not all_logits}".lower()], check=True)

    return _once("smollm2-genai" + "-all-logits" * all_logits, build)


def smollm2_genai_in_float() -> Path:
    """The same 4-bit weights, with every logit, multiplied by activations that are not rounded."""

    def build(out: Path) -> None:
        shutil.copytree(smollm2_genai(all_logits=True), out)
        model = onnx.load(out / "model.onnx", load_external_data=False)
        for attribute in (a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"):
            attribute.i = 1
        onnx.save(model, out / "model.onnx")

    return _once("smollm2-genai-in-float", build)


def smollm2_gguf() -> Path:
    """Q4_0 for every matrix, as in the ONNX model. Only for timing: it has no tokenizer, and Q and K are unpermuted."""

    def build(out: Path) -> None:
        import gguf
        from safetensors.torch import load_file

        source, kind = _smollm2_weights(), gguf.GGMLQuantizationType.Q4_0
        config, writer = json.loads((source / "config.json").read_text()), gguf.GGUFWriter(out, "llama")
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_vocab_size(config["vocab_size"])
        writer.add_tokenizer_model("none")
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for name, tensor in load_file(source / "model.safetensors").items():
            values, own_name = tensor.float().numpy(), names.get_name(name, try_suffixes=(".weight",))
            if values.ndim == 2:
                writer.add_tensor(own_name, gguf.quantize(values, kind), raw_dtype=kind)
            else:
                writer.add_tensor(own_name, values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    return _once("smollm2-q4_0.gguf", build)


def whisper_optimum() -> Path:
    """Optimum's export, after onnxruntime's dynamic quantization."""

    def build(out: Path) -> None:
        from optimum.exporters.onnx import main_export

        main_export(WHISPER, out, task="automatic-speech-recognition-with-past", do_validation=False)
        for unmerged in "decoder_model.onnx", "decoder_with_past_model.onnx":
            (out / unmerged).unlink(missing_ok=True)
        for file in list(out.glob("*.onnx")):
            # onnxruntime's ConvInteger has long wanted unsigned weights, so published encoders have them.
            weights = QuantType.QUInt8 if "encoder" in file.name else QuantType.QInt8
            quantize_dynamic(file, file, weight_type=weights, extra_options={"EnableSubgraph": True})

    return _once("whisper-optimum", build)


def whisper_ctranslate2() -> Path:
    from ctranslate2.converters import TransformersConverter

    return _once(
        "whisper-ctranslate2", lambda out: TransformersConverter(WHISPER).convert(str(out), quantization="int8")
    )
