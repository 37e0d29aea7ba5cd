#!/usr/bin/env python3
"""Writes a tiny Llama model in GGUF, with all weights zero, for runs in which no kernel executes.

Its matrices are of several types, so that llama.cpp takes its quantised paths and its cuBLAS ones.
"""

import argparse
import math
import struct
from pathlib import Path
from typing import NamedTuple

LAYERS, WIDTH, FEED_FORWARD, HEADS, KV_HEADS, VOCABULARY = 8, 256, 512, 4, 2, 512
ALIGNMENT = 32


class Type(NamedTuple):
    code: int
    block_elements: int
    block_bytes: int


F32, F16, Q4_0, Q8_0 = Type(0, 1, 4), Type(1, 1, 2), Type(2, 32, 18), Type(8, 32, 34)


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def metadata() -> list[bytes]:
    values: dict[str, str | int | float] = {
        "general.architecture": "llama",
        "general.name": "tiny",
        "tokenizer.ggml.model": "none",
        "llama.vocab_size": VOCABULARY,
        "llama.context_length": 2048,
        "llama.embedding_length": WIDTH,
        "llama.block_count": LAYERS,
        "llama.feed_forward_length": FEED_FORWARD,
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": KV_HEADS,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": WIDTH // HEADS,
    }

    def typed(value: str | int | float) -> bytes:
        if isinstance(value, str):
            return struct.pack("<I", 8) + string(value)
        if isinstance(value, int):
            return struct.pack("<II", 4, value)
        return struct.pack("<If", 6, value)

    return [string(key) + typed(value) for key, value in values.items()]


def tensors() -> dict[str, tuple[Type, list[int]]]:
    kv_width = WIDTH // HEADS * KV_HEADS
    found = {
        "token_embd": (F16, [WIDTH, VOCABULARY]),
        "output_norm": (F32, [WIDTH]),
        "output": (F16, [WIDTH, VOCABULARY]),
    }
    for layer in range(LAYERS):
        found |= {
            f"blk.{layer}.attn_norm": (F32, [WIDTH]),
            f"blk.{layer}.attn_q": (Q8_0, [WIDTH, WIDTH]),
            f"blk.{layer}.attn_k": (Q8_0, [WIDTH, kv_width]),
            f"blk.{layer}.attn_v": (Q8_0, [WIDTH, kv_width]),
            f"blk.{layer}.attn_output": (F16, [WIDTH, WIDTH]),
            f"blk.{layer}.ffn_norm": (F32, [WIDTH]),
            f"blk.{layer}.ffn_gate": (Q4_0, [WIDTH, FEED_FORWARD]),
            f"blk.{layer}.ffn_up": (Q4_0, [WIDTH, FEED_FORWARD]),
            f"blk.{layer}.ffn_down": (Q4_0, [FEED_FORWARD, WIDTH]),
        }
    return found


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def model() -> bytes:
    pairs, weights = metadata(), tensors()
    header = b"GGUF" + struct.pack("<IQQ", 3, len(weights), len(pairs)) + b"".join(pairs)
    offset = 0
    for name, (kind, shape) in weights.items():
        header += string(f"{name}.weight")
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind.code, offset)
        offset += aligned(math.prod(shape) // kind.block_elements * kind.block_bytes)
    return header.ljust(aligned(len(header)) + offset, b"\0")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.parse_args().output.write_bytes(model())
