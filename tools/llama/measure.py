#!/usr/bin/env python3
"""Times llama.cpp on a virtual device, each figure beside a baseline from the same run."""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path


def bench(command: list[str], flags: str, cores: int) -> tuple[float, float]:
    """Returns the seconds of the whole run, and of a token in its best repetition."""
    usable = sorted(os.sched_getaffinity(0))[:cores]
    start = time.monotonic()
    result = subprocess.run(
        ["taskset", "-c", ",".join(map(str, usable)), *command, *f"-t 1 -o json {flags}".split()],
        capture_output=True,
        text=True,
        check=False,
    )
    tests, _ = json.JSONDecoder().raw_decode(result.stdout.lstrip())
    return time.monotonic() - start, 1 / max(tests[-1]["samples_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("racecheck")
    parser.add_argument("bench", help="llama-bench")
    parser.add_argument("models", type=Path, help="the folder of tools/check_llama_cpp")
    arguments = parser.parse_args()

    def command(model: str, *flags: str) -> list[str]:
        run = [arguments.racecheck, "run", "--virtual", *flags, "--"]
        return [*run, arguments.bench, "-m", str(arguments.models / f"{model}.gguf")]

    small, tokens = command("smollm2-q8"), "-p 0 -n 3 -r 3 -fa 1"
    _, on_cpu = bench(small, f"{tokens} -dev none", 1)
    _, alone = bench(small, tokens, 1)
    plain, shared = bench(small, tokens, 2)
    print(f"A token of SmolLM2 takes {alone:.2f} s on one core.")
    print(f"That is {alone / on_cpu:.0f} times the {on_cpu:.3f} s of the CPU back end.")
    print(f"On two cores it is {alone / shared:.2f} times as fast.")
    hashed, _ = bench(command("smollm2-q8", "--digests"), tokens, 2)
    print(f"With --digests the whole run takes {hashed / plain:.2f} times as long.")
    never, _ = bench(command("zeros-8b", "--execute=never"), "-r 1", 2)
    auto, _ = bench(command("zeros-8b"), "-r 1", 2)
    print(f"8B shapes take {auto:.1f} s, which is {auto / never:.2f} times --execute=never.")


if __name__ == "__main__":
    main()
