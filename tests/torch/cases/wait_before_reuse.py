# expect: use-after-free
"""The owning stream waits for a block's user, but in the bug only after it allocates again."""

import sys

import torch

bad = {"bad": True, "ok": False}[sys.argv[1]]

main, side = torch.cuda.current_stream(), torch.cuda.Stream()
total = torch.zeros(4096, device="cuda")
routing = torch.ones(4096, device="cuda")

side.wait_stream(main)
with torch.cuda.stream(side):
    total.add_(routing)
del routing
if not bad:
    main.wait_stream(side)
# It comes from another pool, so this run never reuses the block.
large = torch.empty(4 << 20, device="cuda")
torch.cuda.synchronize()
