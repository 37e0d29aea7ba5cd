#!/usr/bin/env python3
"""Usage: measure.py RACECHECK

Prints what the adapter adds to one op, beside what PyTorch's stream sanitizer adds. All three runs
are on a virtual device that computes nothing. This Python must have torch.
"""

import os
import re
import subprocess
import sys

LOOP = """
import time, timeit, torch
x = torch.ones(64, device="cuda")
seconds = min(timeit.repeat(lambda: x + x, timer=time.process_time, number=2000, repeat=7))
print("microseconds", seconds / 2000 * 1e6)
"""


def microseconds(racecheck: str, *python_flags: str, **variables: str) -> float:
    run = [racecheck, "run", "--virtual", "--execute=never", "--"]
    output = subprocess.check_output(
        [*run, sys.executable, *python_flags, "-c", LOOP], env=os.environ | variables, text=True
    )
    return float(re.findall(r"microseconds (\S+)", output)[0])


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    # With -E, Python ignores PYTHONPATH, and so loads no adapter.
    bare = microseconds(sys.argv[1], "-E")
    adapter = microseconds(sys.argv[1]) - bare
    sanitizer = microseconds(sys.argv[1], "-E", TORCH_CUDA_SANITIZER="1") - bare
    print(
        f"an op takes {bare:.1f} us; the adapter adds {adapter:.1f}, the sanitizer {sanitizer:.1f}"
    )
    print(f"ratio {adapter / sanitizer:.3f}")


if __name__ == "__main__":
    main()
