"""Runs a program under `racecheck run`, for the tests in this folder."""

import json
import os
import subprocess
import tempfile
import unittest
from dataclasses import dataclass
from pathlib import Path

HERE = Path("tests/probes").absolute()
RACECHECK = Path("cli/racecheck").absolute()
PROBES = Path("tools/probes/racecheck").absolute()
CLEAN, FINDINGS, INCOMPLETE = 0, 1, 3
READ_WRITE = "error read-write"
WRITE_WRITE = "error write-write"
# Makes HIP's stand-in the runtime. It is called inside the probe's own call, so it logs nothing.
AS_REAL = {"LD_LIBRARY_PATH": str(PROBES / "virtual"), "RACECHECK_DEVICES": "2"}

HAS_KEYS = "ospke" in Path("/proc/cpuinfo").read_text().split()  # Memory protection keys.
WITHOUT_KEYS = {"TAKE_ALL_KEYS": "1"}  # For twins.hip.
# Without keys, the HIP probe watches no memory.
HIP_PROBE = [] if HAS_KEYS else ["--watch-host=off"]


@dataclass
class Outcome:
    status: int
    findings: set[str]  # Each as "SEVERITY KIND".
    text: str  # The JSON report, and all that was printed.


def run(flags: list[str], command: list[str], **variables: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        arguments = ["run", "--timeout=30", "--format=json", f"--output={report}", *flags]
        done = subprocess.run(
            [RACECHECK, *arguments, "--", *command],
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        text = report.read_text() if report.exists() else "{}"
    findings = {f"{one['severity']} {one['kind']}" for one in json.loads(text).get("findings", [])}
    return Outcome(done.returncode, findings, done.stdout + text)


class TwinsTest(unittest.TestCase):
    def expect_twins(
        self, twins: dict[str, str], flags: list[str], program: Path, **variables: str
    ) -> None:
        """Each name gives its finding and no other, and with `ok` is clean."""
        for name, finding in twins.items():
            with self.subTest(name, twin="faulty"):
                outcome = run(flags, [str(program), name], **variables)
                self.assertEqual(outcome.findings, {finding}, outcome.text)
                self.assertNotRegex(outcome.text, r"line \d+: ")
            with self.subTest(name, twin="mended"):
                outcome = run(flags, [str(program), name, "ok"], **variables)
                self.assertEqual((outcome.status, outcome.findings), (CLEAN, set()), outcome.text)
