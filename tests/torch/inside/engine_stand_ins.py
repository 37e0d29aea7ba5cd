"""Ops with the names and arguments of vLLM's, which the adapter knows.

Each launches a kernel that has no PTX and does nothing, so all its values come from the adapter.
"""

import functools

import torch
import triton
import triton.language as tl

_libraries = []


@functools.cache
def _leftover():
    """What an old pointer in the unused bytes of a kernel's struct may lead to."""
    return torch.empty(16, dtype=torch.int8, device="cuda")


@triton.jit
def _keep(pointer, leftover):
    tl.store(pointer, tl.load(pointer, volatile=True))


def _define(name, arguments, results="()", make=lambda *_: None):
    def launch(*values):
        with triton.knobs.compilation.scope():
            triton.knobs.compilation.disable_line_info = True
            first = next(value for value in values if isinstance(value, torch.Tensor))
            _keep[(1,)](triton.reinterpret(first, torch.int8), _leftover())
        return make(*values)

    space, op = name.split("::")
    _libraries.append(library := torch.library.Library(space, "FRAGMENT"))
    library.define(f"{op}({arguments}) -> {results}")
    library.impl(op, launch, "CUDA")
    return getattr(getattr(torch.ops, space), op)


def _attention_results(q, *_):
    return [torch.empty_like(q), q.new_empty(q.shape[1], q.shape[0], dtype=torch.float32)]


attention = _define(
    "_vllm_fa3_C::fwd",
    "Tensor q, Tensor k, Tensor v, Tensor cu_seqlens_q, Tensor? seqused_k=None, "
    "Tensor? page_table=None, Tensor? cu_seqlens_k=None, float softmax_scale=0.25, "
    "bool is_causal=True, int window_size_left=-1, int window_size_right=-1, float softcap=0., "
    "Tensor? s_aux=None",
    "Tensor[]",
    _attention_results,
)
append = _define(
    "_C_cache_ops::reshape_and_cache_flash",
    "Tensor key, Tensor value, Tensor! key_cache, Tensor! value_cache, Tensor slot_mapping",
)
rms_norm = _define("_C::rms_norm", "Tensor! result, Tensor input, Tensor? weight, float epsilon")
add_and_rms_norm = _define(
    "_C::fused_add_rms_norm", "Tensor! input, Tensor! residual, Tensor? weight, float epsilon"
)
# `added` stands for an argument of a later release.
silu_and_multiply = _define("_C::silu_and_mul", "Tensor! result, Tensor input, Tensor? added=None")
rotate = _define(
    "_C::rotary_embedding",
    "Tensor positions, Tensor! query, Tensor!? key, int head_size, Tensor cos_sin_cache, "
    "bool is_neox",
)
embed = _define(
    "_C::vocab_parallel_embedding",
    "Tensor! out, Tensor input_ids, Tensor weight, int org_vocab_start_index, "
    "int org_vocab_end_index, int num_org_vocab_padding, int added_vocab_start_index, "
    "int added_vocab_end_index",
)
