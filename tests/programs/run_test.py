#!/usr/bin/env python3
"""How `racecheck run` treats a program: its streams, its children, and the ways it can end."""

import json
import os
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from running import PROGRAMS, RACECHECK, VIRTUAL, RunCase, racecheck

SOURCE = Path("tests/programs/ends_badly.cu")
RACY = [PROGRAMS, "ends_badly"]
SOUND = [*RACY, "ok"]


class RunTest(RunCase):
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

    def test_a_kept_trace_has_the_runs_notes(self) -> None:
        trace = self.folder / "kept.pb"
        ran = racecheck(*VIRTUAL, f"--trace={trace}", "--", *RACY, PATH="/nowhere")
        self.expect(ran, 1, "note: sites have no function, file or line")
        self.assertEqual(racecheck(str(trace)), ran)

    def test_replays_kept_logs(self) -> None:
        logs = self.folder / "logs"
        first = racecheck(*VIRTUAL, f"--keep-logs={logs}", "--", *RACY, ENDING="fail")
        self.expect(first, 1, "status 7")
        self.assertEqual(racecheck("run", f"--replay={logs}"), first)
        self.expect(racecheck(*VIRTUAL, f"--keep-logs={logs}", "--", *RACY), 2, "new or empty")

    def test_replays_logs_of_version_1(self) -> None:
        result = racecheck("run", "--replay=tests/programs/testdata/version_1")
        self.expect(result, 1, "read-write", "set_all", "double_all", "exited with status 7")
        self.assertEqual(result[1].count("not checked"), 1, result[1])

    def test_no_file_of_a_kept_folder_can_go_unnoticed(self) -> None:
        logs = self.folder / "logs"
        script = f"{' '.join(SOUND)}; {' '.join(SOUND)}"
        self.expect(racecheck(*VIRTUAL, f"--keep-logs={logs}", "--", "sh", "-c", script), 0)
        self.expect(racecheck("run", f"--replay={logs}"), 0)
        files = list(logs.iterdir())
        self.assertEqual(len(files), 2)
        for file in files:
            whole = file.read_bytes()
            file.unlink()
            self.expect(racecheck("run", f"--replay={logs}"), 3, "only 1 of the run's 2 raw logs")
            for size in (0, len(whole) // 2, len(whole) - 1):
                file.write_bytes(whole[:size])
                self.expect(racecheck("run", f"--replay={logs}"), 3, file.name, "cut or damaged")
            file.write_bytes(whole)

    def test_checks_only_the_profilers_window_if_asked(self) -> None:
        windowed = [*VIRTUAL, "--profiler-window", "--"]
        outside = [PROGRAMS, "race_outside_profiler_window"]
        self.expect(racecheck(*VIRTUAL, "--", *outside), 1, "read-write")
        self.expect(racecheck(*windowed, *outside), 0, "only the work issued between")
        self.expect(racecheck(*windowed, PROGRAMS, "profiler_window"), 1, "read-write")

    def test_watches_the_host_unless_told_not_to(self) -> None:
        for flags, setting in {"": 1, "--watch-host=auto": 1, "--watch-host=off": 0}.items():
            result = racecheck("run", *flags.split(), "--", "env")
            self.expect(result, 3, f"RACECHECK_WATCH_HOST={setting}\n")

    def test_names_the_flag_that_static_cudart_needs(self) -> None:
        program = "tests/programs/static_programs missing_event_wait"
        cures = ["racecheck build --", "-cudart shared"]
        self.expect(racecheck(*VIRTUAL, "--", *program.split()), 3, *cures)
        self.expect(racecheck(*VIRTUAL, "--", "sh", "-c", program + "; true"), 3, *cures)

    def test_finds_its_probes_wherever_it_is_installed(self) -> None:
        prefix = self.folder / "my tools"
        (prefix / "bin").mkdir(parents=True)
        program = str(shutil.copy(RACECHECK, prefix / "bin"))
        self.expect(racecheck(*VIRTUAL, "--", *RACY, program=program), 2, "needs its probes")
        shutil.copytree("tools/probes/racecheck", prefix / "lib/racecheck")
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
