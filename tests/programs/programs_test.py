#!/usr/bin/env python3
"""Usage: programs_test.py EXECUTABLE SOURCE...

Runs each program under `racecheck run --virtual`: with no argument it has a bug, and with `ok` it
is mended. Its opening comment may hold these lines:

  // bad: SEVERITY KIND   what the buggy run must report, at error, warning or any severity
  // ok: warnings         the mended run may warn; otherwise it must report nothing
  // devices: N           how many it needs
  // nvcc: FLAGS          what it needs when it is built alone
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def findings(command: list[str], devices: str) -> tuple[set[str], str]:
    """Each as "SEVERITY KIND", with "incomplete" if there is a gap; and all that was printed."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        flags = ["--virtual", f"--devices={devices}", "--timeout=60", f"--also=json:{file.name}"]
        done = subprocess.run(
            ["cli/racecheck", "run", *flags, "--", *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        report = json.loads(Path(file.name).read_text() or '{"not_checked": ["no report"]}')
    found = {f"{each['severity']} {each['kind']}" for each in report.get("findings", [])}
    return found | ({"incomplete"} if report.get("not_checked") else set()), done.stdout


def faults(executable: str, source: Path) -> list[str]:
    says = dict(re.findall(r"^// (bad|ok|devices): (.*)$", source.read_text(), re.MULTILINE))
    devices = says.get("devices", "1")
    wrong = []
    found, output = findings([executable, source.stem, "ok"], devices)
    if any(not (says.get("ok") == "warnings" and f.startswith("warning")) for f in found):
        wrong.append(f"{source.name}, mended: expected nothing\n{output}")
    if "bad" in says:
        found, output = findings([executable, source.stem], devices)
        wanted = {says["bad"].replace("any", severity, 1) for severity in ("error", "warning")}
        if not wanted & found or "API call failed" in output:
            wrong.append(f"{source.name}: expected {says['bad']}\n{output}")
    return wrong


def main() -> int:
    executable, *sources = sys.argv[1:]
    wrong = [fault for source in sources for fault in faults(executable, Path(source))]
    print(*wrong, f"{len(sources)} programs, {len(wrong)} wrong verdicts", sep="\n")
    return 1 if wrong or not sources else 0


if __name__ == "__main__":
    sys.exit(main())
