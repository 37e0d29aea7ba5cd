"""Ranks 0 and 2 of three go on without rank 1, and sum their numbers."""

import os

import torch
import torch.distributed as dist

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
everyone = dist.new_group()
number = torch.tensor([rank + 1], device="cuda")
dist.all_reduce(number.clone(), group=everyone)
if rank != 1:
    rest = dist.shrink_group([1], group=everyone)
    dist.all_reduce(number, group=rest)
    assert number.item() == 4
dist.barrier()
dist.destroy_process_group()
