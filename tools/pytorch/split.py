#!/usr/bin/env python3
"""Usage: racecheck verify --virtual --devices=1,2 -- python split.py [--half]

Generates two tokens with transformers in 32-bit floats, with the layers split over all devices.
With --half, activations go from one device to the next as 16-bit floats. It needs what generate.py
does.
"""

import sys
from typing import Any

import torch
from generate import split_of
from transformers import AutoModelForCausalLM

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def hand_over_halves(_layer: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return inputs[0].half().to(inputs[0].device.index + 1).float(), *inputs[1:]


def main() -> None:
    split = split_of(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME, device_map=split, dtype=torch.float32)
    for number, layer in enumerate(model.model.layers[1:]):
        is_boundary = split[f"model.layers.{number + 1}"] != split[f"model.layers.{number}"]
        if is_boundary and "--half" in sys.argv:
            layer.register_forward_pre_hook(hand_over_halves)
    prompt = torch.tensor([[504, 3575, 282, 4649, 314]], device=model.device)
    print(model.generate(prompt, max_new_tokens=2, do_sample=False).tolist())


if __name__ == "__main__":
    main()
