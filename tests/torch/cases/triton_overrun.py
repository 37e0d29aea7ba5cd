# expect: out-of-bounds
"""Without its mask, a Triton store runs off its tensor, into the allocator's rounding."""

import sys

import torch
import triton
import triton.language as tl

bad = {"bad": True, "ok": False}[sys.argv[1]]


@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out + index, 1.0, mask=index < count)


scores = torch.zeros(100, device="cuda")
fill[(1,)](scores, 128 if bad else 100, BLOCK=128)
torch.cuda.synchronize()
