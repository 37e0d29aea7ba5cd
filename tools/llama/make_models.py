#!/usr/bin/env python3
"""Writes the models that llama.cpp is checked with."""

import argparse
import json
import math
import random
import struct
from pathlib import Path
from typing import NamedTuple

import gguf
from gguf import BF16, F16, F32, Q4_0, Q8_0, Metadata, Tensor

Model = tuple[Metadata, dict[str, Tensor]]


class Sizes(NamedTuple):
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    vocabulary: int


TINY = Sizes(8, 256, 512, 4, 2, 512)
EIGHT_BILLION = Sizes(32, 4096, 14336, 32, 8, 128256)


def describe(architecture: str, sizes: Sizes, more: Metadata | None = None) -> Metadata:
    own: Metadata = {
        "vocab_size": sizes.vocabulary,
        "context_length": 2048,
        "embedding_length": sizes.width,
        "block_count": sizes.layers,
        "feed_forward_length": sizes.feed_forward,
        "attention.head_count": sizes.heads,
        "attention.head_count_kv": sizes.kv_heads,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    general: Metadata = {"general.architecture": architecture, "tokenizer.ggml.model": "none"}
    return general | {f"{architecture}.{key}": value for key, value in (own | (more or {})).items()}


def zero_llama(sizes: Sizes, half: gguf.Type = F16, byte: gguf.Type = Q8_0) -> Model:
    """Matrices of several types take llama.cpp's quantised paths and its cuBLAS ones."""
    width, kv_width = sizes.width, sizes.width // sizes.heads * sizes.kv_heads
    layer = {
        "attn_norm": Tensor(F32, [width]),
        "attn_q": Tensor(byte, [width, width]),
        "attn_k": Tensor(byte, [width, kv_width]),
        "attn_v": Tensor(byte, [width, kv_width]),
        "attn_output": Tensor(half, [width, width]),
        "ffn_norm": Tensor(F32, [width]),
        "ffn_gate": Tensor(Q4_0, [width, sizes.feed_forward]),
        "ffn_up": Tensor(Q4_0, [width, sizes.feed_forward]),
        "ffn_down": Tensor(Q4_0, [sizes.feed_forward, width]),
    }
    tensors = {
        "token_embd": Tensor(half, [width, sizes.vocabulary]),
        "output_norm": Tensor(F32, [width]),
        "output": Tensor(half, [width, sizes.vocabulary]),
    } | {f"blk.{i}.{name}": tensor for i in range(sizes.layers) for name, tensor in layer.items()}
    return describe("llama", sizes), {f"{name}.weight": tensor for name, tensor in tensors.items()}


def drawn(shape: list[int], mean: float = 0) -> Tensor:
    values = [random.gauss(mean, shape[0] ** -0.5) for _ in range(math.prod(shape))]
    return Tensor(F32, shape, struct.pack(f"<{len(values)}f", *values))


def with_vocabulary(metadata: Metadata, sizes: Sizes, layer: dict[str, list[int]]) -> Model:
    """A model of random weights, whose tokens are the bytes and some numbers."""
    normal, unknown, control, byte = 1, 2, 3, 6
    numbers = [f"[{number}]" for number in range(259, sizes.vocabulary)]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{code:02X}>" for code in range(256)), *numbers]
    metadata |= {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [unknown, control, control]
        + [byte] * 256
        + [normal] * len(numbers),
    }
    shapes = {
        "token_embd.weight": [sizes.width, sizes.vocabulary],
        "output_norm.weight": [sizes.width],
        "output.weight": [sizes.width, sizes.vocabulary],
    } | {f"blk.{i}.{name}": shape for i in range(sizes.layers) for name, shape in layer.items()}
    means = {name: 1 if "norm" in name else -1 if name.endswith("ssm_a") else 0 for name in shapes}
    return metadata, {name: drawn(shape, means[name]) for name, shape in shapes.items()}


def mixture_of_experts() -> Model:
    sizes, experts = TINY._replace(layers=2, feed_forward=256), 4
    width, kv_width = sizes.width, sizes.width // sizes.heads * sizes.kv_heads
    layer = {
        "attn_norm": [width],
        "attn_q": [width, width],
        "attn_k": [width, kv_width],
        "attn_v": [width, kv_width],
        "attn_output": [width, width],
        "ffn_norm": [width],
        "ffn_gate_inp": [width, experts],
        "ffn_gate_exps": [width, sizes.feed_forward, experts],
        "ffn_up_exps": [width, sizes.feed_forward, experts],
        "ffn_down_exps": [sizes.feed_forward, width, experts],
    }
    metadata = describe("llama", sizes, {"expert_count": experts, "expert_used_count": 2})
    return with_vocabulary(metadata, sizes, {f"{name}.weight": layer[name] for name in layer})


def mamba() -> Model:
    sizes, state, window, rank = Sizes(2, 256, 0, 0, 0, 512), 16, 4, 32
    inner = 2 * sizes.width
    layer = {
        "attn_norm.weight": [sizes.width],
        "ssm_in.weight": [sizes.width, 2 * inner],
        "ssm_conv1d.weight": [window, inner],
        "ssm_conv1d.bias": [inner],
        "ssm_x.weight": [inner, rank + 2 * state],
        "ssm_dt.weight": [rank, inner],
        "ssm_dt.bias": [inner],
        "ssm_a": [state, inner],
        "ssm_d": [inner],
        "ssm_out.weight": [inner, sizes.width],
    }
    more: Metadata = {
        "ssm.conv_kernel": window,
        "ssm.inner_size": inner,
        "ssm.state_size": state,
        "ssm.time_step_rank": rank,
    }
    return with_vocabulary(describe("mamba", sizes, more), sizes, layer)


def read_tokenizer(folder: Path) -> Metadata:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if token in special else 1 for token in tokens],
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }


def smol_lm2(folder: Path) -> Model:
    """Converts the checkpoint, which has bfloat16 weights."""
    config = json.loads((folder / "config.json").read_text())
    keys = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads"
    sizes = Sizes(*(config[key] for key in [*keys.split(), "vocab_size"]))
    checkpoint = memoryview((folder / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(checkpoint[:8], "little")
    index = json.loads(bytes(checkpoint[8:start]))

    def convert(name: str) -> Tensor:
        entry = index[f"model.{name}.weight"]
        first, last = entry["data_offsets"]
        data, shape = bytes(checkpoint[start + first : start + last]), entry["shape"][::-1]
        if len(shape) == 1:
            return Tensor(
                F32, shape, b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2))
            )
        if name.endswith(("q_proj", "k_proj")):
            # llama.cpp rotates neighbours, where the checkpoint pairs the two halves of a head.
            head, row_bytes = sizes.width // sizes.heads, 2 * shape[0]
            rows = (i - i % head + i % head // 2 + i % 2 * head // 2 for i in range(shape[1]))
            data = b"".join(data[row * row_bytes : (row + 1) * row_bytes] for row in rows)
        return Tensor(BF16, shape, data)

    layer = {"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm"}
    layer |= {f"attn_{part}": f"self_attn.{part[0]}_proj" for part in ("q", "k", "v", "output")}
    layer |= {f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")}
    names = {"token_embd": "embed_tokens", "output_norm": "norm"}
    for i in range(sizes.layers):
        names |= {f"blk.{i}.{ours}": f"layers.{i}.{theirs}" for ours, theirs in layer.items()}
    metadata = describe("llama", sizes, {"rope.freq_base": float(config["rope_theta"])})
    tensors = {f"{ours}.weight": convert(theirs) for ours, theirs in names.items()}
    return metadata | read_tokenizer(folder), tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a folder that holds SmolLM2")
    parser.add_argument("output", type=Path, help="a folder")
    arguments = parser.parse_args()
    random.seed(1)
    models = {
        "zeros": zero_llama(TINY),
        "zeros-8b": zero_llama(EIGHT_BILLION, Q4_0, Q4_0),
        "moe": mixture_of_experts(),
        "mamba": mamba(),
        "smollm2": smol_lm2(arguments.checkpoint),
    }
    for name, (metadata, tensors) in models.items():
        gguf.write(arguments.output / f"{name}.gguf", metadata, tensors)


if __name__ == "__main__":
    main()
