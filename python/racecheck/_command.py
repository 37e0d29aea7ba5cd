"""Finds and runs the command that the wheel carries."""

import importlib.metadata
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from racecheck._report import Report

# The exit codes of a check that gave a report: clean, findings and incomplete.
_VERDICTS = (0, 1, 3)


class Error(Exception):
    """The input or a flag was bad. The message is the command's."""


def command() -> Path:
    """Returns the path of the `racecheck` that was installed with this package."""
    for file in importlib.metadata.files("racecheck") or []:
        if file.parts[-2:] == ("bin", "racecheck"):
            return Path(file.locate()).resolve()
    raise Error("the racecheck package has lost its command; install it again")


def check(*traces: str | os.PathLike[str], flags: Sequence[str] = ()) -> Report:
    """Checks the files or folders of one job. `flags` are those of `racecheck check`."""
    paths = [os.path.join(os.curdir, trace) for trace in traces]  # None then looks like a flag.
    result = subprocess.run(
        [command(), "check", *flags, "--format=json", *paths],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if result.returncode not in _VERDICTS:
        message = result.stderr.decode(errors="replace").strip()
        raise Error(message or f"racecheck ended with status {result.returncode}")
    return Report.from_json(json.loads(result.stdout))
