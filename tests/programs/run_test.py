#!/usr/bin/env python3
"""How `racecheck run` treats a program: its streams, its children, and the ways it can end."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

RACECHECK = str(Path("cli/racecheck").resolve())
SOURCE = Path("tests/programs/ends_badly.cu")
RACY = ["tests/programs/cuda_programs", "ends_badly"]
SOUND = [*RACY, "ok"]
VIRTUAL = ["run", "--virtual"]


def racecheck(
    *words: str, stdin: str = "", program: str = RACECHECK, **variables: str
) -> tuple[int, str]:
    done = subprocess.run(
        [program, *words],
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | variables,
        text=True,
        timeout=120,
        check=False,
    )
    return done.returncode, done.stdout


class RunTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def expect(self, result: tuple[int, str], code: int, *phrases: str) -> None:
        self.assertEqual(result[0], code, result[1])
        for phrase in phrases:
            self.assertIn(phrase, result[1])

    def test_names_the_callers_line(self) -> None:
        report = json.loads(racecheck(*VIRTUAL, "--format=json", "--", *RACY)[1])
        lines = SOURCE.read_text().splitlines()
        self.assertEqual(report["findings"][0]["buffer"]["name"], "input")
        ops = report["findings"][0]["ops"]
        self.assertEqual([op["name"] for op in ops], ["set_all", "double_all"])
        self.assertEqual([op["queue"] for op in ops], ["producer", "consumer"])
        for op in ops:
            self.assertEqual(Path(op["frames"][0]["file"]).name, SOURCE.name)
            self.assertIn(op["name"] + "<<<", lines[op["frames"][0]["line"] - 1])

    def test_reports_without_a_symbolizer(self) -> None:
        result = racecheck(*VIRTUAL, "--", *RACY, PATH="/nowhere")
        self.expect(result, 1, "set_all", "cuda_programs+0x", "addr2line is not on PATH")

    def test_reports_however_the_program_ends(self) -> None:
        for ending, said in {"crash": "SIGSEGV", "kill": "SIGKILL", "fail": "status 7"}.items():
            self.expect(racecheck(*VIRTUAL, "--", *RACY, ENDING=ending), 1, "read-write", said)
            self.expect(racecheck(*VIRTUAL, "--", *SOUND, ENDING=ending), 3, said)

    def test_stops_a_hang_and_its_children(self) -> None:
        script = f"{' '.join(RACY)} & wait"
        result = racecheck(*VIRTUAL, "--timeout=3", "--", "sh", "-c", script, ENDING="deaf")
        self.expect(result, 1, "read-write", "stopped after 3 s")

    def test_passes_on_signals_and_still_reports(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            with subprocess.Popen(
                [RACECHECK, *VIRTUAL, "--", *RACY],
                stdout=subprocess.PIPE,
                env=os.environ | {"ENDING": "hang"},
                text=True,
            ) as run:
                assert run.stdout is not None
                self.assertEqual(run.stdout.readline(), "hanging\n")
                run.send_signal(number)
                output = run.stdout.read()
                self.expect((run.wait(), output), 1, "read-write", "was killed by")

    def test_passes_on_streams_and_needs_a_gpu_call(self) -> None:
        for mode in (VIRTUAL, ["run"]):
            result = racecheck(*mode, "--", "tr", "a-z", "A-Z", stdin="hello\n")
            self.expect(result, 3, "HELLO\n", "made no GPU call")

    def test_keeps_a_trace_that_checks_alike(self) -> None:
        trace = self.folder / "trace"
        racecheck(*VIRTUAL, f"--trace={trace}", "--", *RACY)
        self.assertTrue(trace.is_file())
        self.expect(racecheck(str(trace)), 1, "read-write")
        for count in (3, 2):  # The shell leaves its last child running.
            script = "; ".join([" ".join(SOUND)] * count) + " &"
            self.expect(racecheck(*VIRTUAL, f"--trace={trace}", "--", "sh", "-c", script), 0)
            self.assertEqual(len(list(trace.iterdir())), count)
            self.expect(racecheck(str(trace)), 0, f"of {count} processes")

    def test_replays_kept_logs(self) -> None:
        logs = self.folder / "logs"
        first = racecheck(*VIRTUAL, f"--keep-logs={logs}", "--", *RACY, ENDING="fail")
        self.expect(first, 1, "status 7")
        self.assertEqual(racecheck("run", f"--replay={logs}"), first)
        self.expect(racecheck(*VIRTUAL, f"--keep-logs={logs}", "--", *RACY), 2, "new or empty")

    def test_names_the_flag_that_static_cudart_needs(self) -> None:
        program = "tests/programs/static_programs missing_event_wait"
        self.expect(racecheck(*VIRTUAL, "--", *program.split()), 3, "-cudart shared")
        self.expect(racecheck(*VIRTUAL, "--", "sh", "-c", program + "; true"), 3, "-cudart shared")

    def test_finds_its_probes_wherever_it_is_installed(self) -> None:
        prefix = self.folder / "my tools"
        (prefix / "bin").mkdir(parents=True)
        program = str(shutil.copy(RACECHECK, prefix / "bin"))
        self.expect(racecheck(*VIRTUAL, "--", *RACY, program=program), 2, "needs its probes")
        shutil.copytree("capture/probe/racecheck", prefix / "lib/racecheck")
        scratch = self.folder / "tmp"
        scratch.mkdir()
        result = racecheck(*VIRTUAL, "--", *RACY, program=program, TMPDIR=str(scratch))
        self.expect(result, 1, "read-write")
        self.assertEqual(list(scratch.iterdir()), [])

    def test_refuses_bad_usage_before_the_program_runs(self) -> None:
        ran = self.folder / "ran"
        for flags, said in {
            "--devices=2": "needs --virtual",
            "--virtual --devices=0": "from 1 to",
            "--timeout=soon": "number of seconds",
            "--trace=/nowhere/run.pb": "/nowhere/run.pb",
            "--trace=run.json": "name it .pb",
            "--trace=tests": "not of this job",
            "--output=/nowhere/report": "/nowhere/report",
            "--rules=absent": "absent",
            "--replay=logs": "runs no program",
        }.items():
            self.expect(racecheck("run", *flags.split(), "--", "touch", str(ran)), 2, said)
            self.assertFalse(ran.exists(), flags)
        self.expect(racecheck("run"), 2, "no program was given")
        self.expect(racecheck("run", "--", "no-such-program"), 2, "not on PATH")
        self.expect(racecheck("run", "--", "./absent"), 2, "No such file")


if __name__ == "__main__":
    unittest.main()
