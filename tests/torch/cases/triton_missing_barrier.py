# expect: read-write
"""A Triton program reads what its other warps have stored, with no barrier between."""

import sys

import torch
import triton
import triton.language as tl

bad = {"bad": True, "ok": False}[sys.argv[1]]


@triton.jit
def reverse(values, scratch, WAITS: tl.constexpr):
    index = tl.arange(0, 512)
    tl.store(scratch + index, tl.load(values + index))
    if WAITS:
        tl.debug_barrier()
    mirrored = tl.load(scratch + 511 - index)
    tl.store(values + index, mirrored)


values = torch.arange(512.0, device="cuda")
scratch = torch.zeros(512, device="cuda")
reverse[(1,)](values, scratch, WAITS=not bad)
torch.cuda.synchronize()
