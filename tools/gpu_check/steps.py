"""What the steps have in common. See `run` for what a step is."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

BUNDLE = Path(os.environ["BUNDLE"])
DEVICES = int(os.environ["DEVICES"])
IS_VIRTUAL = bool(os.environ["VIRTUAL"])
RUN = ["racecheck", "run", *(["--virtual", f"--devices={DEVICES}"] if IS_VIRTUAL else [])]


def skip(reason: str) -> NoReturn:
    print(reason)
    sys.exit(77)


def call(command: list[str]) -> int:
    """Runs a program on the devices, and returns its own exit code, which is not racecheck's."""
    if not IS_VIRTUAL:
        return subprocess.call(command)
    shell = ["sh", "-c", '"$@"; echo $? >status', "sh"]
    subprocess.call([*RUN, "--output=report.txt", "--", *shell, *command])
    return int(Path("status").read_text())


def check(name: str, command: list[str], *flags: str) -> set[str]:
    """Returns the findings as "SEVERITY KIND", with "incomplete" if something was not checked.

    Leaves the report in NAME.txt, and in logs/NAME what `racecheck run --replay` needs.
    """
    report = Path(f"{name}.json")
    Path("logs").mkdir(exist_ok=True)
    flags += ("--timeout=120", f"--also=json:{report}", f"--keep-logs=logs/{name}")
    with Path(f"{name}.txt").open("w") as output:
        subprocess.run([*RUN, *flags, "--", *command], stdout=output, stderr=output, check=False)
    if not report.exists() or report.stat().st_size == 0:
        return {"incomplete"}
    parsed = json.loads(report.read_text())
    found = {f"{each['severity']} {each['kind']}" for each in parsed.get("findings", [])}
    return found | ({"incomplete"} if parsed.get("not_checked") else set())
