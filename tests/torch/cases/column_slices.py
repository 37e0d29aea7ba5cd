# expect: write-write
"""Two streams fill interleaved columns of one tensor. The bug gives column 64 to both."""

import sys

import torch

bad = {"bad": True, "ok": False}[sys.argv[1]]

heads = torch.zeros(32, 128, device="cuda")
first, second = torch.cuda.Stream(), torch.cuda.Stream()
torch.cuda.synchronize()

with torch.cuda.stream(first):
    heads[:, : 65 if bad else 64].fill_(1.0)
with torch.cuda.stream(second):
    heads[:, 64:].fill_(2.0)
torch.cuda.synchronize()
