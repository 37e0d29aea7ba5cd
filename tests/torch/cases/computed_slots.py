# expect: read-write
"""The rows that index_copy_ writes are known only from values that the device computes."""

import sys

import torch

bad = {"bad": True, "ok": False}[sys.argv[1]]

cache = torch.zeros(64, 128, device="cuda")
keys = torch.ones(4, 128, device="cuda")
slots = torch.arange(4, device="cuda") * 8 + 1
snapshot = torch.zeros(128, device="cuda")
side = torch.cuda.Stream()
torch.cuda.synchronize()

cache.index_copy_(0, slots, keys)
with torch.cuda.stream(side):
    torch.neg(cache[17 if bad else 18], out=snapshot)
torch.cuda.synchronize()
