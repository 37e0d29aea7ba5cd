# expect: read-write
"""A worker hands a tensor over by a queue. In the bug it does not wait for its stream first."""

import queue
import sys
import threading

import torch

bad = {"bad": True, "ok": False}[sys.argv[1]]

hidden = torch.zeros(4096, device="cuda")
out = torch.zeros(4096, device="cuda")
side = torch.cuda.Stream()
ready = queue.Queue()
torch.cuda.synchronize()


def produce():
    with torch.cuda.stream(side):
        hidden.fill_(1.0)
    if not bad:
        side.synchronize()
    ready.put(hidden)


worker = threading.Thread(target=produce)
worker.start()
torch.neg(ready.get(), out=out)
worker.join()
torch.cuda.synchronize()
