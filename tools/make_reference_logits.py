#!/usr/bin/env python3
"""Rebuilds runtime/testdata: small random checkpoints, and what Hugging Face computes from them.

Needs torch, transformers (one that has qwen3_5) and tokenizers. The tests read only the output.
Sizes are no multiples of a vector or a tile, so that the kernels' ragged edges are compared too.
"""

import argparse
import json
import random
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

TESTDATA = Path(__file__).resolve().parent.parent / "runtime" / "testdata"
VOCABULARY = 331
# Longer than the reference's prefill chunk and than two of the runtime's.
SEQUENCE = 75
COMPARED_POSITIONS = 4

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEXTS = [
    "",
    "I'LL pay 123, and they'll pay 4567; it's the other one's turn.",
    "a   b a  1 the  end  ",
    "tabs\t\tand\r\nlines\n\n  indented\n \n",
    "caf\u00e9 cafe\u0301 \u212b \u1112\u1161\u11ab \u0928\u092e\u0938\u094d\u0924\u0947",
    "\u4f60\u597d\u3000\u3000\u4e16\u754c\u00a0\u00a0x\u2028y\x0b\x85 z \u0663\u00bd\u2167",
    "\U0001f469\u200d\U0001f4bb -> x[i]+=1;\n\x00\x7f",
    "<|im_start|>user\nthe <|im_end|><|im_end|> <|im_ <|endoftext|>",
    "aaaaaaa the the then there",
]


def train_tokenizer(family: str) -> Any:
    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama"))
    if family != "llama":
        tokenizer.normalizer = normalizers.NFC()
        split = pre.Split(Regex(QWEN_PATTERN), "isolated")
    else:
        split = pre.Digits(individual_digits=True)
    byte_level = pre.ByteLevel(add_prefix_space=False, use_regex=family == "llama")
    tokenizer.decoder = decoders.ByteLevel()
    # Trained on unsplit text, merges cross the pieces' edges, so a wrong split changes the ids.
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - len(SPECIAL_TOKENS) - 2,
        initial_alphabet=pre.ByteLevel.alphabet(),
        max_token_length=4,
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS[:-2] + TEXTS[-1:], trainer)
    tokenizer.pre_tokenizer = pre.Sequence([split, byte_level])
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    if family == "llama":
        first = SPECIAL_TOKENS[0]
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{first} $A", special_tokens=[(first, tokenizer.token_to_id(first))]
        )
    return tokenizer


def randomize(model: Any, stored: Any) -> dict[str, Any]:
    """Gives every parameter, norms included, a value that its stored type holds exactly."""
    tensors = {}
    for name, parameter in model.named_parameters():
        scale = parameter.shape[-1] ** -0.5 if parameter.dim() > 1 else 0.5
        kind = torch.float32 if name.endswith("A_log") else stored
        tensors[name] = (torch.randn_like(parameter) * scale).to(kind)
        parameter.copy_(tensors[name])
    return tensors


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n")


def write_qwen(folder: Path) -> Any:
    """Sharded bf16, named as the multimodal releases are, with two value heads per key head."""
    config = transformers.Qwen3_5TextConfig(
        vocab_size=VOCABULARY,
        hidden_size=20,
        intermediate_size=67,
        num_hidden_layers=5,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=16,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=6,
        linear_value_head_dim=10,
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 1000.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [2, 1, 1],
            "mrope_interleaved": True,
        },
    )
    model = transformers.Qwen3_5ForCausalLM(config)
    shards: dict[str, dict[str, Any]] = {}
    for index, (name, tensor) in enumerate(randomize(model, torch.bfloat16).items()):
        shard = shards.setdefault(f"model-{index % 2 + 1}-of-2.safetensors", {})
        shard[name.replace("model.", "model.language_model.", 1)] = tensor
    for file, shard in shards.items():
        save_file(shard, folder / file)
    weight_map = {name: file for file, shard in shards.items() for name in shard}
    write_json(folder / "model.safetensors.index.json", {"weight_map": weight_map})
    write_json(folder / "config.json", {"model_type": "qwen3_5", "text_config": config.to_dict()})
    return model


def write_qwen_moe(folder: Path) -> Any:
    """Experts fused in even layers and one by one in odd ones, as different exports store them.

    An odd number of rows of this width is no whole number of vectors, so all-reduce takes the ring.
    """
    config = transformers.Qwen3_5MoeTextConfig(
        vocab_size=VOCABULARY,
        hidden_size=18,
        num_hidden_layers=3,
        layer_types=["linear_attention", "full_attention", "linear_attention"],
        experts_implementation="eager",
        num_experts=5,
        num_experts_per_tok=2,
        moe_intermediate_size=9,
        shared_expert_intermediate_size=11,
        num_attention_heads=6,
        num_key_value_heads=3,
        head_dim=8,
        linear_num_key_heads=3,
        linear_num_value_heads=6,
        linear_key_head_dim=4,
        linear_value_head_dim=5,
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 1000.0,
            "partial_rotary_factor": 1.0,
            "mrope_section": [2, 1, 1],
            "mrope_interleaved": True,
        },
    )
    model = transformers.Qwen3_5MoeForCausalLM(config)
    tensors = randomize(model, torch.bfloat16)
    experts = "model.layers.1.mlp.experts."
    gates, ups = tensors.pop(experts + "gate_up_proj").chunk(2, dim=1)
    for name, stack in (("gate", gates), ("up", ups), ("down", tensors.pop(experts + "down_proj"))):
        for index, tensor in enumerate(stack):
            tensors[f"{experts}{index}.{name}_proj.weight"] = tensor.clone()
    save_file(tensors, folder / "model.safetensors")
    write_json(folder / "config.json", config.to_dict())
    return model


def write_llama(folder: Path) -> Any:
    """One f16 file, with a tied head and Llama 3's scaling of low frequencies."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=24,
        intermediate_size=35,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        tie_word_embeddings=True,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    )
    model = transformers.LlamaForCausalLM(config)
    save_file(randomize(model, torch.float16), folder / "model.safetensors")
    write_json(folder / "config.json", config.to_dict())
    return model


def write_expected(folder: Path, model: Any, texts: list[str]) -> None:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = torch.randint(model.config.vocab_size, (1, SEQUENCE))
    logits = model.eval()(tokens).logits[0, -COMPARED_POSITIONS:]
    examples = []
    for text in texts:
        bare_ids = tokenizer.encode(text, add_special_tokens=False).ids
        decoded = tokenizer.decode(bare_ids, skip_special_tokens=False)
        examples.append({"text": text, "ids": tokenizer.encode(text).ids, "decoded": decoded})
    expected = {
        "transformers": transformers.__version__,
        "tokens": tokens[0].tolist(),
        "last_logits": [[float(f"{x:.7g}") for x in row] for row in logits.tolist()],
        "texts": examples,
    }
    write_json(folder / "expected.json", expected)


def spliced_texts(count: int) -> list[str]:
    """Joins random cuts of TEXTS, so that every kind of character meets every other."""
    source = "".join(TEXTS)
    generator = random.Random(1)
    starts = range(len(source))
    return [
        "".join(source[at : at + generator.randint(1, 6)] for at in generator.sample(starts, 8))
        for _ in range(count)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="instead, write expected.json in this folder")
    pretrained = parser.parse_args().model
    torch.set_grad_enabled(False)
    if pretrained:
        torch.manual_seed(1)
        model = transformers.AutoModelForCausalLM.from_pretrained(pretrained, dtype=torch.float32)
        write_expected(pretrained, model, TEXTS + spliced_texts(5000))
        return
    writers = {"qwen": write_qwen, "qwen_moe": write_qwen_moe, "llama": write_llama}
    for family, write_model in writers.items():
        torch.manual_seed(1)
        folder = TESTDATA / family
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        train_tokenizer(family).save(str(folder / "tokenizer.json"), pretty=False)
        write_expected(folder, write_model(folder), TEXTS)


if __name__ == "__main__":
    main()
