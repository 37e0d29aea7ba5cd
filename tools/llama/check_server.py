#!/usr/bin/env python3
"""Holds llama-server to a baseline of its own. tools/check_llama_cpp prepares its arguments."""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from check_races import Report, report_of, require, sites_with

SERVE = str(Path(__file__).with_name("serve.py"))
BATCH_TOKENS = 16
OTHER_BATCHES = (8, 24, 32)
RACING = ("llama_kv_cache::clear", "cudaMemcpyPeerAsync", "flash_attn_mask_to_KV_max")
# The functions whose waits are taken out, one at a time.
WAITS = ("ggml_backend_cuda_cpy_tensor_async", "ggml_backend_cuda_synchronize")


def serve(arguments: argparse.Namespace, batch: int, *flags: str) -> Report:
    program = [SERVE, arguments.server, arguments.model, f"--batch={batch}"]
    run = [arguments.racecheck, "run", "--virtual", "--devices=2", "--fail-on=warning"]
    return report_of(run, [*flags, "--", *program], {})[0]


def without_waits(function: str, lines: list[str]) -> list[str]:
    """The ops stay, since others may name them, but wait for nothing."""
    sites = sites_with(f'frame {{ function: "{function}"', lines)

    def changed(line: str) -> str:
        op = re.match(r"op {.*? site: (\d+)", line)
        return re.sub(r" wait: \d+| join {.*?}", "", line) if op and op[1] in sites else line

    return [changed(line) for line in lines if not line.startswith("footer")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("racecheck", "server", "model"):
        parser.add_argument(name)
    parser.add_argument("--reruns", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        known, trace, edited = (Path(scratch) / name for name in ("known", "run.pb", "edited.txt"))
        print("Writing the baseline:")
        first = serve(arguments, BATCH_TOKENS, f"--write-baseline={known}", f"--trace={trace}")
        for function in RACING:
            require(function in str(first["accepted"]), f"the race of {function} was missed")
        for batch in (*[BATCH_TOKENS] * arguments.reruns, *OTHER_BATCHES):
            print(f"Against it, with -ub {batch}:")
            report = serve(arguments, batch, f"--baseline={known}")
            require(report["verdict"] == "clean", "a rerun does not pass the baseline")

        dump = subprocess.check_output([arguments.racecheck, "dump", trace], text=True).splitlines()
        for function in WAITS:
            print(f"The first trace, without the waits of {function}:")
            edited.write_text("\n".join(without_waits(function, dump)) + "\n")
            flags = [f"--baseline={known}", str(edited)]
            report, _ = report_of([arguments.racecheck, "check"], flags, {})
            require(report["verdict"] == "findings", "the baseline hides a missing wait")
    print("All as expected.")


if __name__ == "__main__":
    main()
