#!/usr/bin/env python3
"""Records jobs of real processes under Open MPI's mpirun, and checks them with racecheck."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

RANK = Path("tests/jobs/rank").absolute()
RACECHECK = Path("cli/racecheck").absolute()
# These three are rank.cc's.
RANKS = 3
STEPS = 20
FAULTY_STEP = 10
TIMEOUT_SECONDS = 40

MPIRUN = [
    *("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    # This machine only: no ssh, and no interface but loopback.
    *("--mca", "plm", "isolated", "--mca", "oob_tcp_if_include", "lo"),
    *("--mca", "odls_base_sigkill_timeout", "0"),
    *("-np", str(RANKS)),
]


class JobsTest(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.job = self.scratch / "job"
        self.job.mkdir()

    def start(self, scenario: str, name: str = "%r.pb") -> "subprocess.Popen[str]":
        state = self.scratch / "state"
        state.unlink(missing_ok=True)
        process = subprocess.Popen(
            [*MPIRUN, str(RANK), scenario, str(state)],
            env={
                **os.environ,
                "RACECHECK_TRACE": str(self.job / name),
                "TMPDIR": str(self.scratch),
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.enterContext(process)
        self.addCleanup(process.terminate)
        return process

    def record(self, scenario: str, name: str = "%r.pb", status: int = 0) -> str:
        process = self.start(scenario, name)
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(process.returncode, status, output)
        return output

    def racecheck(self, status: int) -> "subprocess.CompletedProcess[str]":
        command = [str(RACECHECK), "--format=json", str(self.job)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def report(self, status: int) -> Any:
        return json.loads(self.racecheck(status).stdout)

    def test_a_healthy_job_is_clean(self) -> None:
        self.record("healthy")
        self.assertEqual(sorted(os.listdir(self.job)), ["0.pb", "1.pb", "2.pb"])
        report = self.report(0)
        self.assertEqual(report["verdict"], "clean")
        self.assertEqual(int(report["summary"]["ops"]), RANKS * STEPS * 4)

    def test_a_missing_barrier_is_a_race_between_processes(self) -> None:
        self.record("racy", "%p.zst")
        (finding,) = self.report(1)["findings"]
        self.assertEqual(finding["kind"], "read-write")
        self.assertEqual({op["name"] for op in finding["ops"]}, {"produce", "consume"})
        self.assertEqual(len({op.get("process", 0) for op in finding["ops"]}), 2)

    def test_a_killed_rank_makes_the_job_incomplete(self) -> None:
        for name in ("%r.pb", "%r.zst"):
            with self.subTest(name):
                self.record("killed", name, status=128 + 9)
                report = self.report(3)
                self.assertEqual(report["verdict"], "incomplete")
                self.assertEqual(report.get("findings", []), [])
                self.assertGreaterEqual(int(report["summary"]["ops"]), RANKS * FAULTY_STEP * 4)
            for trace in self.job.iterdir():
                trace.unlink()

    def test_a_hung_job_shows_where_its_ranks_diverged(self) -> None:
        process = self.start("diverges")
        assert process.stdout
        hung = (line for line in process.stdout if line == "hung\n")
        for _ in range(RANKS):
            next(hung)
        while_hung = self.report(1)
        self.assertIsNone(process.poll())
        process.terminate()
        process.communicate(timeout=TIMEOUT_SECONDS)

        self.assertEqual(self.report(1), while_hung)
        (finding,) = while_hung["findings"]
        self.assertEqual(finding["kind"], "collective-mismatch")
        self.assertEqual(
            [(op["name"], op.get("process", 0), int(op["step"])) for op in finding["ops"]],
            [("ready", 0, FAULTY_STEP), ("ready", 2, FAULTY_STEP)],
        )
        waiting = {wait["op"]["process"] for wait in while_hung["waits"]}
        self.assertEqual(waiting, set(range(RANKS)))

    def follow(self, *flags: str) -> "subprocess.Popen[str]":
        command = [str(RACECHECK), "--follow", "--format=json", *flags, str(self.job)]
        follower = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.enterContext(follower)
        self.addCleanup(follower.kill)
        self.assertIn("waiting for a trace", follower.stderr.readline())
        return follower

    def test_following_ends_with_the_job_however_that_ends(self) -> None:
        for scenario, status, code in (("healthy", 0, 0), ("racy", 0, 1), ("killed", 137, 3)):
            with self.subTest(scenario):
                for trace in self.job.iterdir():
                    trace.unlink()
                follower = self.follow()
                self.record(scenario, status=status)
                output, _ = follower.communicate(timeout=TIMEOUT_SECONDS)
                self.assertEqual(follower.returncode, code)
                self.assertEqual(json.loads(output), self.report(code))

    def test_following_tells_of_a_race_in_a_job_that_goes_on(self) -> None:
        follower = self.follow()
        job = self.start("racy-and-stays")
        self.assertIn("so far: error: read-write race on `slots`", follower.stderr.readline())
        self.assertIsNone(job.poll())
        follower.terminate()
        follower.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(follower.returncode, 1)

    def test_ranks_given_one_path_say_so(self) -> None:
        output = self.record("healthy", "trace.pb")
        self.assertEqual(output.count("another recorder is writing this file"), RANKS - 1, output)
        self.assertEqual(self.report(3)["verdict"], "incomplete")

    def test_a_trace_left_by_an_earlier_run_is_refused(self) -> None:
        self.record("healthy")
        stale = (self.job / "1.pb").read_bytes()
        self.record("healthy")
        (self.job / "1.pb").write_bytes(stale)
        self.assertIn("1.pb", self.racecheck(2).stderr)


if __name__ == "__main__":
    unittest.main()
