# expect: read-write
"""A parameter is updated on a side stream while the model runs."""

import sys

import torch

bad = {"bad": True, "ok": False}[sys.argv[1]]

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU()).cuda()
tokens = torch.ones(8, 64, device="cuda")
loader = torch.cuda.Stream()
torch.cuda.synchronize()

with torch.no_grad():
    with torch.cuda.stream(loader):
        model[0].weight.mul_(0.5)
    if not bad:
        torch.cuda.current_stream().wait_stream(loader)
    out = model(tokens)
torch.cuda.synchronize()
