# expect: use-after-free
"""A graph's static input is rebound, and not copied into. Another tensor then takes its block."""

import sys

import torch

bad = {"bad": True, "ok": False}[sys.argv[1]]

static_in = torch.ones(64, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    static_out = (static_in * 2.0).relu()

if bad:
    static_in = torch.full((64,), 5.0, device="cuda")
else:
    static_in.fill_(5.0)
other = torch.full((64,), 100.0, device="cuda")
graph.replay()
torch.cuda.synchronize()
