"""Usage: split.py [none|skip|moved|gap]

Runs four layers that are split over two devices, or under torchrun over two ranks. With `skip` the
second stage never runs its first layer, and with `gap` it does not even hold it. `moved` is
`skip` for a model that was whole on the first device.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

fault = sys.argv[1]
rank = int(os.environ.get("LOCAL_RANK", "-1"))
held = [range(2), range(3 if fault == "gap" else 2, 4)]
model = nn.Module()
model.layers = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.GELU()) for _ in range(4))
model.eval()
if fault == "moved":
    model.cuda()
stages = [rank] if rank >= 0 else [0, 1]
for stage in [1] if fault == "moved" else stages:
    for layer in held[stage]:
        model.layers[layer].to(f"cuda:{stage}")
if rank >= 0:
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", device_id=torch.device("cuda", rank))

hidden = torch.ones(4, 16)
with torch.no_grad():
    for stage in stages:
        hidden = hidden.to(f"cuda:{stage}")
        if rank == 1:
            dist.recv(hidden, 0)
        for layer in held[stage]:
            if layer != 2 or fault not in ("skip", "moved"):
                hidden = model.layers[layer](hidden)
        if rank == 0:
            dist.send(hidden, 1)
print(hidden.sum().item())
if rank >= 0:
    dist.destroy_process_group()
