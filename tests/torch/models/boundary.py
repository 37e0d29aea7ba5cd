"""Usage: boundary.py [WORD...]

Runs a small model that is split over all devices, and reads back its tokens. "half" hands over
16-bit floats. "batch=N" gives request 1 company, in a batch that is always padded to four.
"""

import sys

import torch

import racecheck

words = dict(word.partition("=")[::2] for word in sys.argv[1:])
torch.manual_seed(0)
layers = [torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()) for _ in range(4)]
requests = torch.randn(4, 64) + float(words.get("shift", 0))
count = int(words.get("batch", 4))
x = torch.zeros(4, 64)
x[:count] = requests[:count].flip(0)
x = x.cuda()
with torch.no_grad():
    for number, layer in enumerate(layers):
        device = torch.device("cuda", number * torch.cuda.device_count() // len(layers))
        if x.device != device:
            x = x.half().to(device).float() if "half" in words else x.to(device)
        x = layer.to(device)(x * 2)
if "batch" in words:
    with racecheck.label_rows({count - row: x[row] for row in range(count)}):
        x.cpu()
else:
    x.argmax(dim=1).cpu()
