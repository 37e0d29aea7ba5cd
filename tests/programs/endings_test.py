#!/usr/bin/env python3
"""Which ends of a process leave a verdict, and which leave a doubt."""

import os
import signal
import subprocess
import unittest

from running import PROGRAMS, RACECHECK, VIRTUAL, RunCase, racecheck

WORKER = [PROGRAMS, "worker_endings"]
RACY_SERVER = [PROGRAMS, "server_endings"]
SERVER = [*RACY_SERVER, "ok"]

GOOD_ENDS = [
    *("return", "exit", "_exit", "quick_exit", "exec", "failed_exec", "vfork", "busy_thread"),
    *("helper_killed", "helper_without_room"),
]
KILLED = "was killed or crashed; let it run to a good end"
NO_ROOM = "could not write its log (File too large); raise its limit on the size of files"
BAD_ENDS = {
    "kill": KILLED,
    "terminate": KILLED,
    "crash_at_exit": KILLED,
    "failed_exec_then_kill": KILLED,
    "vfork_then_kill": KILLED,
    "fail": "exited with status 7",
    "exit_143_unasked": "exited with status 143",
    "no_room": NO_ROOM,
    "room_runs_out": NO_ROOM,
    "no_descriptors": "could not write its log (Too many open files)",
}
GOOD_STOPS = ["return", "shell_code", "raise", "raise_in_handler"]


def stop(command: list[str], ending: str, number: int, *, directly: bool) -> tuple[int, str]:
    """Sends a signal once the server is up: to racecheck, or directly to the server."""
    with subprocess.Popen(
        [RACECHECK, *VIRTUAL, "--", *command],
        stdout=subprocess.PIPE,
        env=os.environ | {"ENDING": ending},
        text=True,
    ) as run:
        assert run.stdout is not None
        server = int(run.stdout.readline().removeprefix("serving as "))
        os.kill(server if directly else run.pid, number)
        output = run.stdout.read()
        return run.wait(), output


class WorkerTest(RunCase):
    def test_a_good_end_is_no_doubt(self) -> None:
        for ending in GOOD_ENDS:
            with self.subTest(ending):
                self.expect(racecheck(*VIRTUAL, "--", *WORKER, ENDING=ending), 0)

    def test_exec_keeps_its_arguments(self) -> None:
        result = racecheck(*VIRTUAL, "--", *WORKER, ENDING="exec_with_variables")
        self.expect(result, 0, "code is 0\n")

    def test_calls_during_exit_are_checked(self) -> None:
        result = racecheck(*VIRTUAL, "--", *WORKER, ENDING="late_race")
        self.expect(result, 1, "read-write")
        self.assertNotIn("not checked", result[1])

    def test_a_bad_end_is_named_now_and_in_a_replay(self) -> None:
        for ending, said in BAD_ENDS.items():
            with self.subTest(ending):
                logs = self.folder / ending
                result = racecheck(*VIRTUAL, f"--keep-logs={logs}", "--", *WORKER, ENDING=ending)
                self.expect(result, 3, "`cuda_programs` (pid ", said)
                self.assertEqual(racecheck("run", f"--replay={logs}"), result)

    def test_a_log_that_was_removed_is_missed(self) -> None:
        result = racecheck(*VIRTUAL, "--", *WORKER, ENDING="log_removed")
        # Which it says depends on whether the log had been found by then.
        self.expect(result, 3)
        self.assertRegex(result[1], "a raw log was removed|could not write its log")

    def test_a_helper_that_is_left_running_and_killed_is_no_doubt(self) -> None:
        script = f"{' '.join(SERVER)}; sh -c 'sleep 0.2; kill -9 $$' &"
        self.expect(racecheck(*VIRTUAL, "--", "sh", "-c", script), 0)


class ServerTest(RunCase):
    def test_a_signal_and_a_good_end_give_a_verdict(self) -> None:
        for ending in GOOD_STOPS:
            for number in (signal.SIGINT, signal.SIGTERM):
                with self.subTest(ending, signal=number):
                    self.expect(stop(SERVER, ending, number, directly=False), 0)
        self.expect(stop(RACY_SERVER, "return", signal.SIGTERM, directly=False), 1, "read-write")

    def test_the_signal_may_come_from_outside(self) -> None:
        for ending in ("return", "shell_code", "raise_in_handler"):
            with self.subTest(ending):
                self.expect(stop(SERVER, ending, signal.SIGTERM, directly=True), 0)

    def test_a_signal_and_a_bad_end_do_not(self) -> None:
        for ending, said in {"no_handler": "killed by SIGTERM", "fail": "status 1"}.items():
            with self.subTest(ending):
                self.expect(stop(SERVER, ending, signal.SIGTERM, directly=False), 3, said)

    def test_a_timeout_and_a_good_end_give_a_verdict_though_the_launcher_dies(self) -> None:
        for command in (SERVER, ["sh", "-c", " ".join(SERVER) + "; true"]):
            result = racecheck(*VIRTUAL, "--timeout=3", "--", *command, ENDING="shell_code")
            self.expect(result, 0)

    def test_a_launcher_that_is_stopped_between_programs_is_a_doubt(self) -> None:
        script = f"{' '.join(SERVER)}; sleep 60; {' '.join(RACY_SERVER)}"
        result = racecheck(*VIRTUAL, "--timeout=2", "--", "sh", "-c", script)
        self.expect(result, 3, "stopped after 2 s; raise --timeout")


if __name__ == "__main__":
    unittest.main()
