"""torch.compile replays a graph for a second model, whose weights lie where the first's did."""

import torch
from torch import nn

forward = torch.compile(lambda model, batch: model(batch), mode="reduce-overhead")
batch = torch.ones(4, 8, device="cuda")


def run_and_drop(model):
    with torch.no_grad():
        for _ in range(3):
            forward(model, batch)
    return model.weight.data_ptr()


first = run_and_drop(nn.Linear(8, 8, bias=False).cuda())
second = run_and_drop(nn.Linear(8, 8, bias=False).cuda())
assert first == second
