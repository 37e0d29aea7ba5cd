#!/usr/bin/env python3
"""Runs racecheck on every case in a folder and compares the report with the case's comments.

A case is a text trace, or a folder with one for each process. Its first file says:

    # exit: 1
    # flags: --strict                        if it needs any
    # expect: error read-write copy gemm     for each finding: severity, kind, then site names

Names may come in any order, and a deadlock needs none.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path

EXIT_REFUSED = 2
VERDICTS = {0: "clean", 1: "findings", 3: "incomplete"}


def directives(case: Path, key: str) -> list[list[str]]:
    """The words of each `# key:` line."""
    first = sorted(case.iterdir())[0] if case.is_dir() else case
    lines = (line.split() for line in first.read_text(encoding="utf-8").splitlines())
    return [words[2:] for words in lines if words[:2] == ["#", f"{key}:"]]


def describe(words: list[str]) -> str:
    severity, kind, *names = words
    return " ".join([severity, kind, *([] if kind == "deadlock" else sorted(names))])


def check(racecheck: Path, case: Path) -> list[str]:
    """What is wrong with racecheck's answer to this case."""
    exits = directives(case, "exit")
    if len(exits) != 1:
        return ["it must have exactly one `# exit:` line"]
    flags = [flag for line in directives(case, "flags") for flag in line]
    run = subprocess.run(
        [racecheck, "--format=json", *flags, case], capture_output=True, text=True, check=False
    )
    if [str(run.returncode)] != exits[0] and run.returncode not in VERDICTS:
        return [f"exit {run.returncode} instead of {exits[0][0]}: {run.stderr.strip()}"]
    if run.returncode == EXIT_REFUSED:
        lines = run.stderr.splitlines()
        if len(lines) == 1 and case.name in lines[0]:
            return []
        return [f"a refusal must be one line that names the file, not {run.stderr!r}"]

    report = json.loads(run.stdout)
    found = {
        describe([f["severity"], f["kind"], *(op["name"] for op in f.get("ops", []))])
        for f in report["findings"]
    }
    expected = {describe(words) for words in directives(case, "expect")}
    faults = [f"missed: {finding}" for finding in sorted(expected - found)]
    faults += [f"false alarm: {finding}" for finding in sorted(found - expected)]
    if [str(run.returncode)] != exits[0]:
        faults.append(f"exit {run.returncode} instead of {exits[0][0]}")
    if report["verdict"] != VERDICTS[run.returncode]:
        faults.append(f"exit {run.returncode} with the verdict {report['verdict']}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("racecheck", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()

    results = {
        case.name: check(arguments.racecheck.absolute(), case)
        for case in sorted(arguments.folder.iterdir())
    }
    for name, faults in results.items():
        for fault in faults:
            print(f"{name}: {fault}")
    right = sum(not faults for faults in results.values())
    print(f"{right} of {len(results)} cases are right")
    return 0 if results and right == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
