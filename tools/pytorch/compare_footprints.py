#!/usr/bin/env python3
"""Usage: compare_footprints.py RACECHECK PYTHON_WITHOUT_PTX PYTHON_WITH_PTX

Tests the footprints that the adapter derives from tensors. It runs the same ops with PyPI's torch,
and with one whose kernels have PTX for sm_120, such as conda-forge's, which are interpreted.

It exits with 1 if a kernel touched a byte that the derived footprint lacks, or if that footprint
calls a byte exact which no kernel touched.
"""

import collections
import itertools
import os
import re
import subprocess
import sys
import tempfile

# `a` and `b` are float32[16, 64]. `rows` lists 5, 0 and 3, and `picks` is int64[16, 4].
OPS = [
    "a[::2, 3:9].mul_(2)",
    "torch.add(a[:8], a[8], out=b[::2])",
    "b.t()[1:5].copy_(a[:4, :16])",
    "b[:, 7].fill_(1)",
    "b[2:5, ::3].zero_()",
    "b[1].normal_()",
    "a[1:, 1:].half()",
    "a[:, :33].sum(0)",
    "a[3:7].argmax(1)",
    "torch.cumsum(a[:4], 1, out=b[4:8])",
    "torch.cat([a[:2], a[9:12]], out=b[:5])",
    "torch.where(a[:2] > 0, a[4:6], b[8:10])",
    "b[:3].masked_fill_(a[:3] > 0, 1)",
    "b[:2].addcmul_(a[:2], a[4:6])",
    "a[2:6].softmax(1)",
    "a[:3].sort(1)",
    "a[:3].topk(2)",
    "a[4:8].flip(0)",
    "a[4:8].roll(1, 1)",
    "a[:8, :8].triu()",
    "F.layer_norm(a[:4], (64,), b[0], b[1])",
    "F.rms_norm(a[:4], (64,), b[0])",
    "F.silu(a[:, 32:])",
    "F.pad(a[:2], (1, 1))",
    "F.max_pool1d(a[:2], 2)",
    "F.cross_entropy(a[:3], rows)",
    "F.embedding(rows, a)",
    "a[rows]",
    "a[rows, rows]",
    "a.index_select(1, rows)",
    "b.index_put_((rows,), a[:3])",
    "b.index_put_((rows,), a[:3], accumulate=True)",
    "b.index_copy_(0, rows, a[:3])",
    "b.index_add_(0, rows, a[:3])",
    "b.index_fill_(1, rows, 2)",
    "a.gather(1, picks)",
    "b.scatter_(1, picks, a)",
    "b.scatter_add_(1, picks, a)",
    "torch._foreach_add_([b[0], b[5]], [a[1], a[2]])",
]
PROGRAM = f"""
import torch, torch.nn.functional as F
kept = []
for number, op in enumerate({OPS}):
    tensors = dict(
        a=torch.randn(16, 64), b=torch.randn(16, 64), rows=torch.tensor([5, 0, 3]),
        picks=torch.arange(64).view(16, 4))
    tensors = {{name: tensor.cuda() for name, tensor in tensors.items()}}
    kept.append(module := torch.nn.Module())
    for name, tensor in tensors.items():
        module.register_buffer(f"{{name}} of {{number}}", tensor)
    module.eval()
    with torch.cuda.nvtx.range(f"step {{number}}"):
        eval(op, globals(), tensors)
torch.cuda.synchronize()
"""
_MODES = {"READ": "r", "WRITE": "w", "READ_WRITE": "rw", "ATOMIC": "rw"}

# By op, tensor and "r" or "w": whether each byte's access is exact.
Footprints = dict[tuple[int, str, str], dict[int, bool]]


def numbers(field: str, access: str) -> list[int]:
    found = re.search(rf"\b{field}: \[?([-\d, ]+)", access)
    return [int(number) for number in found[1].split(",")] if found else []


def bytes_of(access: str) -> list[int]:
    axes = zip(numbers("count", access), numbers("stride", access), strict=True)
    steps = [[i * stride for i in range(count)] for count, stride in axes]
    parts = [numbers("offset", access) or [0], range(numbers("size", access)[0]), *steps]
    return [sum(terms) for terms in itertools.product(*parts)]


def footprints(racecheck: str, python: str, **variables: str) -> Footprints:
    with tempfile.NamedTemporaryFile(suffix=".pb") as trace:
        run = [racecheck, "run", "--virtual", f"--trace={trace.name}", "--", python, "-c", PROGRAM]
        subprocess.run(run, env=os.environ | variables, check=True)
        text = subprocess.check_output([racecheck, "dump", trace.name], text=True)
    names = {
        buffer: (int(op), name)
        for buffer, name, op in re.findall(r'buffer { id: (\d+) name: "(\w+) of (\d+)"', text)
    }
    found: Footprints = collections.defaultdict(dict)
    # The uploads are in no step.
    for op in re.findall(r"^op .* step: .*", text, re.MULTILINE):
        for mode, buffer, access in re.findall(r"access { mode: (\w+) buffer: (\d+)([^{}]*)", op):
            for letter in _MODES[mode] if buffer in names else "":
                touched = found[(*names[buffer], letter)]
                for byte in bytes_of(access):
                    touched[byte] = touched.get(byte, False) or "approximate" not in access
    return found


def main() -> int:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    derived = footprints(sys.argv[1], sys.argv[2])
    seen = footprints(sys.argv[1], sys.argv[3], RACECHECK_VIRTUAL_SM="120")
    verdicts = collections.Counter[str]()
    for key in sorted(derived.keys() | seen.keys()):
        if any(is_exact and byte not in derived[key] for byte, is_exact in seen[key].items()):
            verdict = "missed"
        elif any(is_exact and byte not in seen[key] for byte, is_exact in derived[key].items()):
            verdict = "overstated"
        elif not all(seen[key].values()):
            verdict = "not seen exactly"
        else:
            verdict = "equal" if all(derived[key].values()) else "bounded"
        verdicts[verdict] += 1
        if verdict != "equal":
            sizes = f"{len(derived[key])} bytes derived, {len(seen[key])} seen"
            print(f"{verdict}: {OPS[key[0]]}: {key[2]} of {key[1]}: {sizes}")
    print(f"{len(OPS)} ops:", ", ".join(f"{count} {name}" for name, count in verdicts.items()))
    return 1 if verdicts["missed"] or verdicts["overstated"] or not verdicts["equal"] else 0


if __name__ == "__main__":
    sys.exit(main())
