"""Usage: two_streams.py [ok]

One stream fills a tensor and another copies it. Only with `ok` does the second wait for the first.
"""

import sys

import torch  # type: ignore[import-not-found,unused-ignore]

source = torch.ones(1 << 20, device="cuda")
middle = torch.zeros_like(source)
result = torch.zeros_like(source)
first, second = torch.cuda.Stream(), torch.cuda.Stream()
torch.cuda.synchronize()

with torch.cuda.stream(first):
    middle.copy_(source)
if sys.argv[1:] == ["ok"]:
    second.wait_stream(first)
with torch.cuda.stream(second):
    result.copy_(middle)
    result.add_(1)
torch.cuda.synchronize()
