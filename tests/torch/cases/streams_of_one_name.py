# expect: write-write
"""Each call of a function adds to a total on a stream of its own, and does not wait for it."""

import sys

import torch

bad = {"bad": True, "ok": False}[sys.argv[1]]


def add_to(total):
    own = torch.cuda.Stream()
    with torch.cuda.stream(own):
        total.add_(1.0)
    if not bad:
        own.synchronize()


total = torch.zeros(64, device="cuda")
torch.cuda.synchronize()
for _ in range(2):
    add_to(total)
torch.cuda.synchronize()
