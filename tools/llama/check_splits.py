#!/usr/bin/env python3
"""Runs `racecheck verify` on llama.cpp: layer splits, two prompts and two micro-batch sizes."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from check_tokens import FLAGS, PROMPT


def verify(arguments: argparse.Namespace, model: Path, flags: str, *words: str) -> Any:
    command = [arguments.racecheck, "verify", "--virtual", "--format=json", *flags.split(), "--"]
    command += [arguments.completion, "-m", str(model), *FLAGS.split(), "-ngl", "99", "-n", "2"]
    result = subprocess.run([*command, *words], capture_output=True, text=True, check=False)
    if not result.stdout:
        sys.exit(result.stderr)
    report = json.loads(result.stdout)
    print(f"{model.stem} {flags}: {report['determinism']['conclusion']}", flush=True)
    for finding in report["findings"]:
        if finding["kind"] == "divergence":
            print(f"  {finding['message']}", *finding["details"][:3], sep="\n    ", flush=True)
    return report


def outcomes(report: Any) -> set[str]:
    return {comparison["outcome"] for comparison in report["determinism"]["comparisons"]}


def causes(report: Any) -> set[str]:
    return {each["divergence"]["cause"] for each in report["findings"] if "divergence" in each}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("racecheck")
    parser.add_argument("completion", help="llama-completion")
    parser.add_argument("models", nargs="+", type=Path)
    arguments = parser.parse_args()
    faults = 0
    for model in arguments.models:
        splits = verify(arguments, model, "--devices=1,2,4", "-p", PROMPT)
        prompts = verify(arguments, model, "--runs=1 --vary=p=France,Spain", "-p", "Towns in {p}")
        sizes = verify(arguments, model, "--runs=1 --vary=n=4,512", "-p", PROMPT, "-ub", "{n}")
        faults += outcomes(splits) != {"same"}
        faults += causes(prompts) != {"input"}
        faults += outcomes(sizes) != {"same"} and causes(sizes) != {"config"}
    sys.exit(f"{faults} comparisons were not as expected." if faults else 0)


if __name__ == "__main__":
    main()
