#!/usr/bin/env python3
"""Usage: programs_test.py EXECUTABLE SOURCE...

Runs each program under `racecheck run --virtual`: with no argument it has a bug, and with `ok` it
is mended. Its opening comment may hold these lines:

  // bad: error KIND      the buggy run exits 1 with that finding, at the sites of sites.txt
  // bad: warning KIND    it has that warning and no error
  // bad: any KIND        it has that error and exits 1, or that warning and exits 3
  // bad: not clean       it exits 1 or 3; with no `bad:` line there is no buggy run
  // ok: no errors        the mended run may warn, and exit 3; otherwise it exits 0 with no finding
  // ok: warnings         the mended run may warn, but exits 0
  // prints: TEXT         the mended run prints this
  // devices: N           how many it needs
  // nvcc: FLAGS          what it needs when it is built alone

A program with threads or children must give one verdict in RACECHECK_RUNS runs, by default 5.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CLEAN, FINDINGS, INCOMPLETE = 0, 1, 3
RUNS = int(os.environ.get("RACECHECK_RUNS", "5"))
CONCURRENT = re.compile(r"std::(j?thread|async)|pthread_create|fork\(|LaunchHostFunc")


@dataclass(frozen=True)
class Finding:
    severity: str
    kind: str
    sites: frozenset[str]


@dataclass
class Run:
    code: int
    findings: set[Finding]
    output: str


def site_of(op: dict[str, Any], source: Path) -> str:
    """The op's name, and its innermost line in the program's own file, as "NAME:LINE"."""
    frames = [
        frame for frame in op.get("frames", []) if Path(frame.get("file", "")).name == source.name
    ]
    name = op["name"].removeprefix(f"{source.stem}::")  # combine.sh adds that namespace.
    return f"{name}:{frames[0]['line'] if frames else '?'}"


def run(command: list[str], source: Path, devices: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "report.json"
        flags = ["--virtual", f"--devices={devices}", "--timeout=60", f"--also=json:{file}"]
        done = subprocess.run(
            ["cli/racecheck", "run", *flags, "--", *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        report = json.loads(file.read_text()) if file.exists() else {}
    findings = {
        Finding(
            each["severity"],
            each["kind"],
            frozenset(site_of(op, source) for op in each.get("ops", [])),
        )
        for each in report.get("findings", [])
    }
    return Run(done.returncode, findings, done.stdout)


def expected_sites(source: Path) -> frozenset[str] | None:
    for line in Path(__file__).with_name("sites.txt").read_text().splitlines():
        program, _, sites = line.partition(" ")
        if program == source.stem:
            return frozenset(site.strip() for site in sites.split(","))
    return None


def holds(expectation: str, result: Run, sites: frozenset[str] | None) -> bool:
    has_errors = any(finding.severity == "error" for finding in result.findings)
    if has_errors != (result.code == FINDINGS) or "API call failed" in result.output:
        return False

    def reports(severity: str, kind: str) -> bool:
        return sites is not None and Finding(severity, kind, sites) in result.findings

    match expectation.split():
        case ["nothing"]:
            return result.code == CLEAN and not result.findings
        case ["warnings"]:
            return result.code == CLEAN
        case ["no", "errors"]:
            return result.code == INCOMPLETE or (result.code == CLEAN and not result.findings)
        case ["not", "clean"]:
            return result.code in (FINDINGS, INCOMPLETE)
        case ["error", kind]:
            return reports("error", kind)
        case ["warning", kind]:
            return reports("warning", kind) and result.code in (CLEAN, INCOMPLETE)
        case ["any", kind]:
            return reports("error", kind) or (reports("warning", kind) and result.code != CLEAN)
    raise ValueError(f"unknown expectation: {expectation}")


def faults(executable: str, source: Path) -> list[str]:
    text = source.read_text()
    says = dict(re.findall(r"^// (bad|ok|prints|devices): (.*)$", text, re.MULTILINE))
    sites = expected_sites(source)
    wrong = []
    for twin in ("ok", "bad") if "bad" in says else ("ok",):
        expectation = says.get(twin, "nothing")
        command = [executable, source.stem, *(["ok"] if twin == "ok" else [])]
        count = RUNS if CONCURRENT.search(text) else 1
        results = [run(command, source, says.get("devices", "1")) for _ in range(count)]
        printed = says.get("prints", "") if twin == "ok" else ""
        for result in results:
            is_right = holds(expectation, result, sites) and printed in result.output
            if is_right and result.code == results[0].code:
                continue
            where = f" at {sorted(sites or ['a line of sites.txt'])}" if twin == "bad" else ""
            codes = [each.code for each in results]
            wrong.append(
                f"{source.name} ({twin}): expected {expectation}{where}\n"
                f"got exit codes {codes} and {result.findings or 'nothing'}\n{result.output}"
            )
            break
    return wrong


def main() -> int:
    executable, *sources = sys.argv[1:]
    wrong = [fault for source in sources for fault in faults(executable, Path(source))]
    print(*wrong, f"{len(sources)} programs, {len(wrong)} wrong verdicts", sep="\n")
    return 1 if wrong or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
