#!/usr/bin/env python3
"""Usage: racecheck run --virtual --devices=N -- python serve.py [FLAG]...

Has vLLM serve several requests from a tiny Llama with random weights, with a rank on each device.
It exits with 1 unless transformers, on the CPU and in 32-bit floats, agrees with every token.

  --eager         Turns compilation and graphs off.
  --mend          Adds the waits that vLLM lacks in its warm-up, and on each rank but the first.
  --without-wait  Plants a bug: the copy stream downloads the tokens, and does not wait for them.
"""

import importlib
import inspect
import os
import sys
import tempfile

import torch
from transformers import LlamaConfig, LlamaForCausalLM

ENVIRONMENT = {
    # Nothing leaves this host.
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    # FlashInfer would first build its sampler with nvcc.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS": "60",
}
CONFIG = LlamaConfig(
    vocab_size=512,
    hidden_size=256,
    intermediate_size=256,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=128,
    initializer_range=0.1,
)
# There are more than fit in one batch. Some cross a page, and some share their first page.
PROMPTS = [list(range(first, first + size)) for first in (3, 200) for size in (1, 14, 37)]
NEW_TOKENS = 8
# In 16 bits, a token this close to the best logit can win. The logits' deviation is about 1.6.
MOST_SHORTFALL = 0.15


def edit(name: str, old: str, new: str) -> None:
    """Runs one of vLLM's modules again with a line changed, so reports still show its own lines."""
    module = importlib.import_module(f"vllm.v1.{name}")
    source = inspect.getsource(module)
    if old not in source:
        sys.exit(f"{module.__file__} no longer has {old!r}")
    exec(compile(source.replace(old, new), str(module.__file__), "exec"), vars(module))


def add_waits() -> None:
    """Waits for each sampling step whose output nobody asks for."""
    wait = "torch.cuda.synchronize()"
    edit(
        "worker.gpu.warmup",
        " worker_sample_tokens(",
        f" (lambda *a: [worker_sample_tokens(*a), {wait}])(",
    )
    dummy_run = "_dummy_sampler_run(hidden_states=sample_hidden_states)"
    edit("worker.gpu_worker", dummy_run, f"{dummy_run}; {wait}")
    call = "output = func(*args, **kwargs)"
    edit("executor.multiproc_executor", call, f"{call}; self.rank == 0 or {wait}")


def serve(folder: str) -> list[list[int]]:
    from vllm import LLM, SamplingParams

    engine = LLM(
        folder,
        dtype="bfloat16",
        skip_tokenizer_init=True,
        max_num_seqs=4,
        kv_cache_memory_bytes=8 << 20,
        tensor_parallel_size=torch.cuda.device_count(),
        enforce_eager="--eager" in sys.argv,
    )
    greedy = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True)
    replies = engine.generate([{"prompt_token_ids": prompt} for prompt in PROMPTS], greedy)
    # After five seconds, vLLM would kill its workers, and the verdict would be incomplete.
    engine.llm_engine.engine_core.shutdown(timeout=60)
    return [list(reply.outputs[0].token_ids) for reply in replies]


def shortfalls(model: LlamaForCausalLM, prompt: list[int], reply: list[int]) -> list[float]:
    """Returns how far each token's logit is below the best, given the tokens before it."""
    logits = model(torch.tensor([prompt + reply[:-1]])).logits[0, len(prompt) - 1 :]
    return [float(row.max() - row[token]) for row, token in zip(logits, reply, strict=True)]


def main() -> int:
    torch.set_grad_enabled(False)
    # A process that has used OpenMP's threads can hang in a fork, and vLLM forks its engine.
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = LlamaForCausalLM(CONFIG).bfloat16()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        replies = serve(folder)
    model.float()
    gaps = []
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        print(f"{len(prompt)} tokens from {prompt[0]}: {reply}")
        gaps += shortfalls(model, prompt, reply)
    print(f"{gaps.count(0)} of {len(gaps)} tokens are the CPU's; worst shortfall {max(gaps):.3f}")
    return 0 if len(gaps) == len(PROMPTS) * NEW_TOKENS and max(gaps) <= MOST_SHORTFALL else 1


# A worker that is spawned imports this file, so all this holds there too.
os.environ.update(ENVIRONMENT)
if "--without-wait" in sys.argv:
    edit("worker.gpu.async_utils", " copy_stream.wait_stream(main_stream)", " pass")
if "--mend" in sys.argv:
    add_waits()
if __name__ == "__main__":
    sys.exit(main())
