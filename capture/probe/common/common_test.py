#!/usr/bin/env python3
"""Runs testdata/scenarios.cc under the common probe, and checks what each leaves in the log."""

import os
import resource
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path("capture/probe/common").absolute()
PROBE = HERE / "libracecheck_probe.so"
NOT_BUILT = 77
CRASH = -signal.SIGSEGV

# Exit status, and each record as "THREAD WHAT". An access is "EXACT+SIZE in APPROXIMATE+SIZE".
EXACT = {
    "pages": (
        0,
        "1 read 7+1 in 0+4096; 1 write 9+1 in 0+4096; 1 write 4097+1 in 4096+100; 1 call; "
        "1 write 10+1 in 0+4096",
    ),
    "hidden": (0, "1 outer; 1 read 0+1 in 0+4096; 1 read 4096+1 in 4096+4096"),
    "registered": (CRASH, "1 read 4000+1 in 4000+4096"),
    "input_output": (
        0,
        "1 write 1+5000; 1 write 0+3; 1 write 4096+4; 1 read 0+80000; 1 write 8+80000; "
        "1 read 0+1 in 0+4096",
    ),
    "asynchronous_input": (
        0,
        "1 unmodelled the host's use of pinned and managed memory after POSIX asynchronous input "
        "or output",
    ),
    "own_handler": (
        7,
        "1 write 0+1 in 0+4096; 1 read 4096+1 in 4096+4096; 1 read 8192+1 in 8192+4096",
    ),
    "stack_overflow": (0, "1 write 0+1 in 0+4096"),
    "crash_in_handler": (CRASH, ""),
    "crash": (CRASH, ""),
    "sent_signal": (CRASH, ""),
    "blocked_signals": (0, "1 create 2; 2 write 0+1 in 0+4096; 1 join 2"),
    "page_of_another_thread": (
        0,
        "1 create 2; 2 started; 1 read 1+1 in 0+4096; 2 read 2+1 in 0+4096; 1 join 2",
    ),
    "sites": (0, "1 site1; 1 site2; 1 site1; 1 site2; 1 site1; 1 site2"),
    "shared_semaphore": (0, "1 call; 1 release shared:1; 1 acquire shared:1"),
    "nvtx": (
        0,
        "1 range 0 sté€p 1; 1 range 0 layer 2; 1 range 1; 1 range 2 load; 1 range 3; 1 range 1",
    ),
}

# How the call "first" comes before the call "second".
ORDER = {
    "no_order": "none",
    "async_not_awaited": "none",
    "readers": "none",
    "openmp_siblings": "none",
    "mutex": "incidental",
    "reader_then_writer": "incidental",
    "relay": "incidental",
    "many_threads": "incidental",
    "condition": "incidental",
    "semaphore": "incidental",
    "pipe": "incidental",
    "once": "incidental",
    "ready_future": "incidental",
    "join": "promised",
    "thread_exit": "promised",
    "barrier": "promised",
    "openmp_regions": "promised",
    "openmp_barrier": "promised",
}


def run(scenario: str, **variables: str) -> tuple[int, list[list[str]]]:
    """Returns the exit status, and the lines of each log."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            **os.environ,
            "LD_PRELOAD": str(PROBE),
            "NVTX_INJECTION64_PATH": str(PROBE),
            "RACECHECK_LOG_DIR": folder,
            "RACECHECK_WATCH_HOST": "1",
            **variables,
        }
        status = subprocess.run(
            [HERE / "scenarios", scenario],
            env=environment,
            stdout=subprocess.DEVNULL,
            timeout=20,
            check=False,
        ).returncode
        texts = [
            subprocess.check_output([HERE / "describe", path], encoding="utf-8")
            for path in sorted(Path(folder).iterdir())
        ]
    return status, [[line.strip() for line in text.splitlines()] for text in texts]


def is_ordered(lines: list[str], promised_only: bool) -> bool:
    aware: set[str] = set()  # The threads and objects that come after "first".
    for line in lines:
        thread, verb, other = [*line.split(), ""][:3]
        counts = verb in ("create", "join") or "promised" in other or not promised_only
        if verb == "first":
            aware.add(thread)
        elif verb == "second":
            return thread in aware
        elif counts and verb in ("create", "release") and thread in aware:
            aware.add(other)
        elif counts and verb in ("join", "acquire") and other in aware:
            aware.add(thread)
    raise AssertionError(f"no second call in {lines}")


class CommonTest(unittest.TestCase):
    def test_records(self) -> None:
        for scenario, expected in EXACT.items():
            with self.subTest(scenario):
                status, logs = run(scenario)
                if status == NOT_BUILT and scenario == "nvtx":
                    self.skipTest("NVTX's headers come with the CUDA toolkit")
                self.assertEqual((status, "; ".join(logs[0])), expected)

    def expect_order(self, scenario: str, **variables: str) -> None:
        status, [lines] = run(scenario, **variables)
        ways = is_ordered(lines, promised_only=False) + is_ordered(lines, promised_only=True)
        found = ("none", "incidental", "promised")[ways]
        self.assertEqual((status, found), (0, ORDER[scenario]), lines)

    def test_order(self) -> None:
        for scenario in ORDER:
            with self.subTest(scenario):
                self.expect_order(scenario)

    def test_order_under_llvms_openmp(self) -> None:
        runtimes = sorted(Path("/usr/lib").glob("llvm-*/lib/libomp.so.5"))
        if not runtimes:
            self.skipTest("LLVM's libomp is not installed")
        # It has GCC's entry points too. Coming first, it leaves the probe only OMPT.
        for scenario in (name for name in ORDER if name.startswith("openmp")):
            with self.subTest(scenario):
                self.expect_order(scenario, LD_PRELOAD=f"{runtimes[-1]} {PROBE}")

    def test_locks_that_carry_no_news_are_not_logged(self) -> None:
        status, [lines] = run("busy_mutex")
        self.assertEqual(status, 0)
        self.assertLess(len(lines), 12)

    def test_a_blocked_read_keeps_its_pages_open(self) -> None:
        status, [lines] = run("input_while_others_call")
        self.assertEqual(status, 0)
        self.assertIn("2 write 0+1", lines)

    def test_scattered_pages_do_not_use_up_the_mappings(self) -> None:
        status, [lines] = run("scattered")
        self.assertEqual(status, 0)
        self.assertTrue(lines[-1].endswith(f" in 0+{80_000 * 4096}"), lines[-1])

    def test_nothing_is_watched_unless_asked(self) -> None:
        self.assertEqual(run("pages", RACECHECK_WATCH_HOST=""), (0, [["1 call"]]))

    def test_log_survives_a_kill(self) -> None:
        status, [lines] = run("killed")
        self.assertEqual(status, -signal.SIGKILL)
        self.assertEqual([lines.count(f"{thread} call") for thread in (2, 3, 4, 5)], [5000] * 4)
        self.assertNotIn("0 damaged", lines)

    def test_each_image_has_its_own_log(self) -> None:
        status, logs = run("fork_and_exec")
        self.assertEqual(status, 0)
        parent, child, replaced = sorted(logs, key=lambda lines: (len(lines) != 4, len(lines)))
        self.assertRegex("; ".join(parent), r"^1 parent; 1 spawn 0; 1 reap \d+; 1 write 0\+1 ")
        self.assertEqual(child, ["1 child"])
        self.assertEqual("; ".join(replaced), EXACT["sites"][1])

    def test_a_full_disk_is_noted_and_harmless(self) -> None:
        status, [lines] = run("full_disk")
        self.assertEqual((status, lines[0], lines[-1]), (0, "1 call", "0 lost"))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    unittest.main()
