"""Small decoders, in the form that onnxruntime-genai's builder writes."""

import json

import numpy as np
import onnx
from onnx import helper

from support.graphs import MS

HEADS, KV_HEADS, DEPTH, WIDTH, VOCABULARY, POSITIONS = 4, 2, 16, 64, 90, 64


def rotary_tables(rows, pairs, dtype=np.float32):
    angles = np.arange(rows)[:, None] * 100.0 ** -(np.arange(pairs) / pairs)
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


def four_bits(g, depth, columns, dtype):
    """The names of the codes and the scales."""
    codes = g.rng.integers(1, 16, (columns, depth // 32, 32), np.uint8)
    scales = g.rng.uniform(0.15, 0.3, (columns, depth // 32)) / depth**0.5
    return g.name(codes[..., ::2] | codes[..., 1::2] << 4), g.name(scales.astype(dtype))


def project(g, x, depth, columns, dtype, weight=None):
    weight = weight or four_bits(g, depth, columns, dtype)
    return g.MatMulNBits(x, *weight, K=depth, N=columns, bits=4, block_size=32, domain=MS)


def gated(g, x, dtype):
    gate, up = (project(g, x, WIDTH, 96, dtype) for _ in range(2))
    return project(g, g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), 96, WIDTH, dtype)


def decoder(g, dtype=np.float32, layers=2, tied=True, **attributes):
    """`g.feed` becomes a first prompt of two sequences."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    g.feed["input_ids"], g.feed["attention_mask"] = g.rng.integers(0, VOCABULARY, (2, 9)), np.ones((2, 9), np.int64)
    for name, length in ("input_ids", "sequence_length"), ("attention_mask", "total_sequence_length"):
        g.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["batch_size", length]))
    last = g.Cast(g.Sub(g.ReduceSum("attention_mask", np.array([1]), keepdims=0), np.array([1])), to=6)
    total = g.Cast(g.Gather(g.Shape("attention_mask"), np.array(1)), to=6)
    table, tables = four_bits(g, WIDTH, VOCABULARY, dtype), [*map(g.name, rotary_tables(POSITIONS, DEPTH // 2, dtype))]
    if tied:
        codes = g.Reshape(table[0], np.array([VOCABULARY, WIDTH // 2]))
        x = g.GatherBlockQuantized(codes, "input_ids", table[1], bits=4, block_size=32, domain=MS)
    else:
        x = g.Gather(g.normal(VOCABULARY, WIDTH).astype(dtype), "input_ids")
    normed = g.SimplifiedLayerNormalization(x, g.spread(WIDTH).astype(dtype), epsilon=1e-5)
    outputs = [helper.make_tensor_value_info("logits", kind, ["batch_size", "sequence_length", VOCABULARY])]

    def add_and_norm(x, y):
        made = g.SkipSimplifiedLayerNormalization(x, y, g.spread(WIDTH).astype(dtype), outputs=4, domain=MS)
        g.nodes[-1].output[1] = g.nodes[-1].output[2] = ""
        return made[3], made[0]

    for layer in range(layers):
        past, present = (
            [f"{stem}.{layer}.{part}" for part in ("key", "value")] for stem in ("past_key_values", "present")
        )
        for names, length, declared in (past, "past", g.inputs), (present, "total", outputs):
            shape = ["batch_size", KV_HEADS, f"{length}_sequence_length", "kv_cache_dim"]
            declared += [helper.make_tensor_value_info(name, kind, shape) for name in names]
        g.feed |= dict.fromkeys(past, np.zeros((2, KV_HEADS, 0, DEPTH), dtype))
        qkv = project(g, normed, WIDTH, (HEADS + 2 * KV_HEADS) * DEPTH, dtype)
        sizes = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1, **attributes}
        y = g.GroupQueryAttention(qkv, "", "", *past, last, total, *tables, domain=MS, **sizes)
        g.nodes[-1].output.extend(present)
        g.nodes[-1].name = f"attention{layer}"
        x, normed = add_and_norm(x, project(g, y, HEADS * DEPTH, WIDTH, dtype))
        x, normed = add_and_norm(x, gated(g, normed, dtype))
    project(g, normed, WIDTH, VOCABULARY, dtype, table)
    g.nodes[-1].output[0] = "logits"
    model = g.model([], opset=21)
    model.graph.output.extend(outputs)
    return model


def genai_folder(path, model):
    """Without a tokenizer, which genai needs only for text."""
    path.mkdir()
    onnx.save(model, path / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    sizes = {"head_size": DEPTH, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "num_hidden_layers": 2}
    decoder = {"filename": "model.onnx", "session_options": {"provider_options": []}, "hidden_size": WIDTH, **sizes}
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    config = {"type": "llama", "context_length": POSITIONS, "decoder": decoder, **tokens}
    search = {"max_length": POSITIONS, "past_present_share_buffer": True}
    (path / "genai_config.json").write_text(json.dumps({"model": config, "search": search}))
    return path
