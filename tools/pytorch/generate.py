#!/usr/bin/env python3
"""Usage: racecheck run --virtual --devices=N -- python generate.py [MODEL]

Generates greedy text with transformers, with the layers split over all devices, and exits with 1
unless the CPU gives the same tokens in 32-bit floats. It needs transformers and accelerate, and
downloads the model. If `kernels` is installed, USE_HUB_KERNELS=NO keeps it from downloading those.
"""

import sys
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

NEW_TOKENS = 12


def split_of(name: str) -> dict[str, int]:
    layers = AutoConfig.from_pretrained(name).num_hidden_layers
    devices = torch.cuda.device_count()
    ends = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.norm", "lm_head"], 0)
    return ends | {f"model.layers.{layer}": layer * devices // layers for layer in range(layers)}


def generate(name: str, **options: Any) -> str:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, **options)
    prompt = tokenizer("The capital of France is", return_tensors="pt").to(model.device)
    tokens = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    return str(tokenizer.decode(tokens[0]))


def main() -> int:
    name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    on_devices = generate(name, device_map=split_of(name))
    # In the model's own 16 bits, the CPU's two best logits can tie.
    on_cpu = generate(name, dtype=torch.float32)
    print(f"devices: {on_devices!r}\nCPU:     {on_cpu!r}")
    return 0 if on_devices == on_cpu else 1


if __name__ == "__main__":
    sys.exit(main())
