#!/usr/bin/env python3
"""Holds llama.cpp's greedy tokens on virtual devices against those of its CPU back end."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from check_races import errors, is_inside

PROMPT = "The three largest cities of France are Paris, Marseille and"
FLAGS = "-n 8 -c 256 -t 1 --temp 0 --ignore-eos -no-cnv --no-warmup --no-display-prompt -fit off"
RACY_KERNELS = ("ssm_scan_f32", "topk_moe_cuda")  # docs/virtual.md says why.


def generate(arguments: argparse.Namespace, devices: int, flags: list[str]) -> tuple[bytes, Any]:
    """Returns the text and racecheck's report."""
    with tempfile.NamedTemporaryFile() as report:
        command = [arguments.racecheck, "run", "--virtual", f"--devices={devices}"]
        command += ["--format=json", f"--output={report.name}", "--", arguments.completion]
        result = subprocess.run(
            [*command, "-p", PROMPT, *FLAGS.split(), *flags],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if result.returncode not in (0, 1, 3) or not result.stdout.strip():
            sys.exit(result.stderr.decode(errors="replace"))
        return result.stdout, json.loads(Path(report.name).read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("racecheck")
    parser.add_argument("completion", help="llama-completion")
    parser.add_argument("models", nargs="+", type=Path)
    arguments = parser.parse_args()
    faults = 0
    for model, flash_attention in itertools.product(arguments.models, ("on", "off")):
        flags = ["-m", str(model), "-fa", flash_attention]
        wanted, _ = generate(arguments, 1, [*flags, "--device", "none"])
        for devices in (1, 2):
            text, report = generate(arguments, devices, [*flags, "-ngl", "99"])
            summary = report["summary"]
            inexact = summary["approximate_ops"] + summary["opaque_ops"]
            others = [each for each in errors(report) if not is_inside(each, *RACY_KERNELS)]
            print(
                f"{model.stem}, flash attention {flash_attention}, --devices={devices}:",
                f"{text.strip()!r}, {'the same' if text == wanted else f'not {wanted.strip()!r}'};",
                f"{report['verdict']}, {summary['exact_ops']} exact ops and {inexact} others",
                *report["not_checked"],
                *(f"{each['message']}: {each['ops'][0]['name']}" for each in others),
                flush=True,
            )
            faults += text != wanted or inexact != 0 or bool(report["not_checked"] or others)
    sys.exit(f"{faults} runs were not as expected." if faults else 0)


if __name__ == "__main__":
    main()
