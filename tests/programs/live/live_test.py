#!/usr/bin/env python3
"""Tests what `racecheck run` does while its program runs. No test measures time."""

import json
import os
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

RACECHECK = "cli/racecheck"
SERVER = "tests/programs/live/server"
RING_FILE_BYTES = (4 << 20) + 4096
# Their log goes round its ring twice.
MANY = 50_000


class LiveTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        signal.alarm(200)

    def start(self, launches: int, *words: str, flags: tuple[str, ...] = ()) -> None:
        run = ["run", "--virtual", "--execute=never", "--format=json", *flags]
        self.process = subprocess.Popen(
            [
                RACECHECK,
                *run,
                f"--output={self.folder}/report",
                "--",
                SERVER,
                str(launches),
                *words,
            ],
            env=os.environ | {"TMPDIR": str(self.folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            bufsize=1,
        )
        self.enterContext(self.process)
        self.addCleanup(self.process.kill)
        self.line_with("ready")

    def line_with(self, phrase: str) -> str:
        return next(line for line in self.process.stdout if phrase in line)

    def serve(self) -> None:
        print(file=self.process.stdin)

    def report(self, code: int) -> Any:
        self.said, _ = self.process.communicate()
        self.assertEqual(self.process.returncode, code, self.said)
        return json.loads((self.folder / "report").read_text())

    def disk_bytes(self, pattern: str) -> int:
        return sum(file.stat().st_size for file in self.folder.rglob(pattern))

    def test_a_finding_is_told_while_the_server_idles(self) -> None:
        self.start(1, "racy", "loose-ends")
        time.sleep(4)  # Many readings find nothing new.
        self.serve()
        self.assertRegex(
            self.line_with("so far"),
            r"^racecheck: so far: error: read-write race on `\w+.*: write `set_all` \(.*\), read ",
        )
        (finding,) = self.report(1)["findings"]
        self.assertNotIn("so far", self.said)
        self.assertTrue(finding["fixes"])

    def test_it_stops_the_program_at_an_error(self) -> None:
        self.start(1, "racy", flags=("--stop-at-error",))
        self.serve()
        self.process.wait()
        report = self.report(1)
        self.assertEqual(len(report["findings"]), 1)
        self.assertIn("stopped by --stop-at-error", report["not_checked"][0])

    def test_an_accepted_finding_is_not_told_and_stops_nothing(self) -> None:
        known = self.folder / "known"
        self.start(1, "racy", flags=(f"--write-baseline={known}",))
        self.report(0)
        self.start(MANY, "racy", flags=("--stop-at-error", f"--baseline={known}"))
        self.serve()
        self.line_with("served")
        time.sleep(1)
        self.assertEqual(len(self.report(0)["accepted"]), 1)
        self.assertNotIn("so far", self.said)

    def test_a_checker_that_is_behind_holds_the_program_and_loses_nothing(self) -> None:
        self.start(0)
        ops_of_none = int(self.report(0)["summary"]["ops"])
        self.start(MANY)
        self.process.send_signal(signal.SIGSTOP)
        self.serve()
        while self.disk_bytes("*.rcring") < RING_FILE_BYTES:
            time.sleep(0.05)
        time.sleep(1.5)
        self.assertEqual(self.disk_bytes("*.rcring"), RING_FILE_BYTES)
        self.process.send_signal(signal.SIGCONT)
        self.assertEqual(int(self.report(0)["summary"]["ops"]), ops_of_none + MANY)

    def test_kept_logs_are_whole_and_give_the_same_report(self) -> None:
        logs = self.folder / "logs"
        self.start(MANY, "racy", "long-record", flags=(f"--keep-logs={logs}",))
        report = self.report(1)
        self.assertEqual([file.suffix for file in logs.iterdir()], [".rclog"])
        replay = [RACECHECK, "run", f"--replay={logs}", "--format=json"]
        again = subprocess.run(replay, capture_output=True, check=False)
        self.assertEqual(json.loads(again.stdout), report)

    def test_past_the_cap_a_finding_loses_only_its_context(self) -> None:
        self.start(MANY, "racy")
        whole = self.report(1)
        self.start(MANY, "racy", flags=("--max-kept=4K",))
        self.serve()
        self.line_with("so far")
        self.assertLessEqual(self.disk_bytes("*.pb"), 4096)
        capped = self.report(1)
        self.assertEqual(capped["summary"], whole["summary"])
        self.assertFalse(capped.get("not_checked"))
        self.assertIn("grew past --max-kept", capped["notes"][-1])
        for key in ("fingerprint", "severity", "count", "buffer", "overlap"):
            self.assertEqual(capped["findings"][0][key], whole["findings"][0][key])

    def test_past_the_cap_a_healthy_run_is_clean(self) -> None:
        self.start(MANY, "loose-ends", flags=("--max-kept=0",))
        self.assertEqual(self.report(0)["verdict"], "clean")

    def test_the_memory_budget_covers_the_lowering_and_keeps_the_findings(self) -> None:
        self.start(1, "racy", "leaks", flags=("--max-memory=64M",))
        report = self.report(1)
        self.assertEqual(len(report["findings"]), 1)
        self.assertIn("memory budget", "".join(report["not_checked"]))


if __name__ == "__main__":
    unittest.main()
