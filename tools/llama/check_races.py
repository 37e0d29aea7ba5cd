#!/usr/bin/env python3
"""Checks llama-bench on virtual devices. tools/check_llama_cpp prepares its arguments."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MICRO_BATCH_TOKENS = 32
BENCH_FLAGS = f"-ub {MICRO_BATCH_TOKENS} -n 4 -r 1 -t 1 -ngl 99 -sm layer -o json"
INPUT_SLOTS = 4  # GGML_SCHED_MAX_COPIES
PEER_COPY = "cudaMemcpyPeerAsync"

Report = dict[str, Any]
Finding = dict[str, Any]


@dataclass(frozen=True)
class Case:
    devices: int
    prompt_tokens: int
    reuses_graphs: bool

    def refills_a_slot(self) -> bool:
        """Whether a prompt's micro-batches send one device two inputs through the same slot."""
        slots = 1 if self.reuses_graphs else INPUT_SLOTS
        return self.devices > 1 and self.prompt_tokens > slots * MICRO_BATCH_TOKENS

    def __str__(self) -> str:
        reusing = "with" if self.reuses_graphs else "without"
        return f"--devices={self.devices}, -p {self.prompt_tokens}, {reusing} graph reuse"


CASES = [
    Case(1, 160, True),
    Case(2, 128, True),
    Case(4, 128, True),
    Case(2, 128, False),
    Case(2, 160, False),
]


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(f"check_races: {complaint}")


def report_of(command: list[str], flags: list[str], settings: dict[str, str]) -> tuple[Report, str]:
    """Runs `racecheck run` or `racecheck check`. Also returns what the program printed."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "report.json"
        result = subprocess.run(
            [*command, "--format=json", f"--output={path}", *flags],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=False,
        )
        require(result.returncode in (0, 1, 3), f"racecheck failed:\n{result.stderr}")
        report = json.loads(path.read_text())
    print(f"  exit {result.returncode}")
    for finding in report.get("findings", []):
        names = " and ".join(op["name"].split("<")[0] for op in finding["ops"])
        print(f"  {finding['severity']} {finding['kind']}, {finding['count']} times: {names}")
    sys.stdout.flush()
    return report, result.stdout


def is_inside(finding: Finding, *kernels: str) -> bool:
    """Whether it is a race among the threads of one of these kernels."""
    is_theirs = all(op["name"].startswith(kernels) for op in finding["ops"])
    return is_theirs and bool(finding.get("inside_kernel"))


def is_softmax_race(finding: Finding) -> bool:
    return is_inside(finding, "soft_max_f32")


def errors(report: Report) -> list[Finding]:
    """Those between launches."""
    found = [finding for finding in report.get("findings", []) if finding["severity"] == "error"]
    return [finding for finding in found if not is_softmax_race(finding)]


def is_peer_copy_race(finding: Finding) -> bool:
    is_race = finding["kind"] in ("read-write", "write-write")
    return is_race and any(op["name"] == PEER_COPY for op in finding["ops"])


def bench(arguments: argparse.Namespace, case: Case, trace: Path) -> Report:
    program = [arguments.bench, "-m", arguments.model, "-p", str(case.prompt_tokens)]
    flags = ["--virtual", f"--devices={case.devices}", f"--trace={trace}"]
    report, output = report_of(
        [arguments.racecheck, "run"],
        [*flags, "--", *program, *BENCH_FLAGS.split()],
        {} if case.reuses_graphs else {"LLAMA_GRAPH_REUSE_DISABLE": "1"},
    )
    require(output.count('"avg_ts"') == 2, "llama-bench did not finish")
    return report


def sites_with(text: str, lines: list[str]) -> set[str]:
    return {line.split()[3] for line in lines if line.startswith("site {") and text in line}


def wait_on_the_source_too(lines: list[str]) -> list[str]:
    """Repeats the scheduler's wait for a slot on the stream that then copies into the slot."""
    waits = sites_with('"ggml_backend_cuda_event_wait"', lines)
    copies = sites_with(f'name: "{PEER_COPY}"', lines)
    mended = []
    last_wait = ""
    for line in lines:
        if op := re.match(r"op { (?:id: \d+ )?(queue: \d+) .*?site: (\d+)", line):
            if op[2] in waits:
                last_wait = re.sub(r" id: \d+| release {.*?}", "", line)
            elif op[2] in copies:
                mended.append(re.sub(r"queue: \d+", op[1], last_wait, count=1))
        if not line.startswith("footer"):
            mended.append(line)
    return mended


def check_case(arguments: argparse.Namespace, case: Case, scratch: Path) -> None:
    print(f"{case}:")
    trace = scratch / "run.trace"
    report = bench(arguments, case, trace)
    require(any(map(is_softmax_race, report["findings"])), "the race in soft_max_f32 was missed")
    found = errors(report)
    require(all(map(is_peer_copy_race, found)), "an error is not the known hazard")
    require(bool(found) == case.refills_a_slot(), "errors and refilled slots do not go together")

    dump = subprocess.check_output([arguments.racecheck, "dump", trace], text=True).splitlines()
    require(not any(line.startswith("gap") for line in dump), "a call was not modelled")
    if not found:
        return
    print("The same trace, with each wait for a slot also on the stream that copies:")
    mended = scratch / "mended.txt"
    mended.write_text("\n".join(wait_on_the_source_too(dump)) + "\n")
    report, _ = report_of([arguments.racecheck, "check"], [str(mended)], {})
    require(not errors(report), "errors remain")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("racecheck", "bench", "model"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            check_case(arguments, case, Path(scratch))
    print("All as expected.")


if __name__ == "__main__":
    main()
