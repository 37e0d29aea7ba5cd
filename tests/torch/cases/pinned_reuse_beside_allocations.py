# expect: read-write
"""A pinned buffer is reused too early, in a loop whose other uploads make the allocator ask."""

import sys

import torch

bad = {"bad": True, "ok": False}[sys.argv[1]]

staging = torch.zeros(1024).pin_memory()
positions = torch.zeros(1024, device="cuda")
uploaded = torch.cuda.Event()

for step in range(3):
    extras = [torch.ones(256).pin_memory() for _ in range(3)]
    if not bad:
        uploaded.synchronize()
    staging.fill_(step)
    positions.copy_(staging, non_blocking=True)
    uploaded.record()
    on_device = [extra.to("cuda", non_blocking=True) for extra in extras]
    del extras
torch.cuda.synchronize()
