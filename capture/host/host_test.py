#!/usr/bin/env python3
"""Runs testdata/scenarios.cc under the common probe, and checks what each leaves in the log."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import unittest
from itertools import product
from pathlib import Path

HERE = Path("capture/host").absolute()
PROBE = HERE / "libracecheck_probe.so"
NOT_BUILT = 77
WITHOUT_KEYS = {"TAKE_ALL_KEYS": "1"}
CRASH = -signal.SIGSEGV

# Exit status, and each record as "THREAD WHAT". An access is "EXACT+SIZE in APPROXIMATE+SIZE".
EXACT = {
    "pages": (
        0,
        "1 read 7+1 in 0+4096; 1 write 9+1 in 0+4096; 1 write 4097+1 in 4096+100; 1 call; "
        "1 write 10+1",
    ),
    "hidden": (0, "1 outer; 1 read 0+1; 1 read 4096+1"),
    "registered": (CRASH, "1 read 4+1 in 0+4000; 1 read 4000+1 in 4000+4096"),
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
    "blocked_signals": (0, "1 create 2; 2 write 0+1; 1 join 2"),
    "page_of_another_thread": (
        0,
        "1 create 2; 2 started; 1 read 1+1; 2 read 2+1; 1 join 2",
    ),
    "stepped": (
        0,
        "1 call; 1 write 0+4; 1 write 32+128; 1 read 36+4; 1 atomic 8+4; 1 read 8+4",
    ),
    "rounds": (0, "1 call; 1 write 0+4; 1 write 32+4; 1 write 0+4; 1 write 32+4"),
    "string_instructions": (0, "1 write 5+9000; 1 read 8989+24"),
    "neighbours": (0, "1 call; 1 write 0+1; 1 write 64+1"),
    "any_system_call": (0, "1 write in 4096+144; 1 write 8+16"),
    "children_and_signals": (0, "1 write 0+1 in 0+4096"),
    "cancelled_read": (0, "1 create 2; 1 join 2"),
    "on_the_stack": (0, "1 call"),
    "beside_a_scripts_frames": (0, "1 write 0+1 in 0+64"),
    "beside_the_signal_stack": (0, "1 call"),
    "early_read_of_flag": (0, "1 early read 0+4"),
    "spin_with_a_query": (0, "1 early read 0+4; 1 undecided read 0+4"),
    "thread_older_than_the_watch": (0, "1 create 2; 2 write 0+8; 1 join 2"),
    "free_after_failed_lookup": (0, ""),
    "several_messages": (0, "1 write 0+3"),
    "flag_after_wait": (0, "1 read 0+4 in 0+4096"),
    "freed_after_copy": (0, "1 call; 1 free 0"),
    "sites": (0, "1 site1; 1 site2; 1 site1; 1 site2; 1 site1; 1 site2"),
    "nvtx": (
        0,
        "1 range 0 sté€p 1; 1 range 0 layer 2; 1 range 1; 1 range 2 load; 1 range 3; 1 range 1",
    ),
}

# How the call "first" comes before the call "second".
ORDER = {
    "no_order": "none",
    "async_not_awaited": "none",
    "openmp_siblings": "none",
    "mutex": "none",
    "reader_then_writer": "none",
    "logger_beside_a_condition": "none",
    "latch_that_blocks": "none",
    "future_never_read": "none",
    "once_without_work": "none",
    "other_eventfd": "none",
    "other_socket": "none",
    "task_that_is_reset": "incidental",
    "condition_without_a_wait": "incidental",
    "condition_after_a_logger": "incidental",
    "future_that_blocks": "incidental",
    "eventfd": "incidental",
    "socket": "incidental",
    "relay": "incidental",
    "many_threads": "incidental",
    "condition": "incidental",
    "semaphore": "incidental",
    "pipe": "incidental",
    "once": "incidental",
    "ready_future": "incidental",
    "join": "promised",
    "stated": "promised",
    "stated_in_shared_memory": "promised",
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
    paired = {"mutex:" + line.split()[2] for line in lines if " pair " in line}
    for line in lines:
        thread, verb, other = [*line.split(), ""][:3]
        if other.startswith("mutex:") and other not in paired:
            continue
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
        for (scenario, expected), variables in product(EXACT.items(), [{}, WITHOUT_KEYS]):
            with self.subTest(scenario, **variables):
                status, logs = run(scenario, **variables)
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

    def test_a_shared_semaphore_is_one_object_for_all_processes(self) -> None:
        status, [lines] = run("shared_semaphore")
        self.assertEqual(status, 0)
        self.assertRegex("; ".join(lines), r"^1 call; 1 release (shared:\d+); 1 acquire \1$")

    def test_only_a_loop_that_does_nothing_else_is_a_spin(self) -> None:
        for variables in ({}, WITHOUT_KEYS):
            status, [lines] = run("spin_on_flag", **variables)
            self.assertEqual((status, lines[0], lines[-1]), (0, "1 early read 0+4", "1 spin 0+4"))
            status, [lines] = run("loop_over_flag", **variables)
            self.assertEqual((status, lines[-2:]), (0, ["1 early read 0+4", "1 read 0+4"]))
            status, [lines] = run("loop_up_to_a_count", **variables)
            self.assertEqual((status, lines[-1]), (0, "1 undecided read 0+4"))

    def test_a_page_that_is_open_to_one_thread_is_closed_to_others(self) -> None:
        if "ospke" not in Path("/proc/cpuinfo").read_text():
            self.skipTest("this processor has no protection keys")
        status, [lines] = run("sweep_of_another_thread")
        self.assertEqual(status, 0)
        self.assertIn(f"1 read {40 * 4096 + 1}+1 in {40 * 4096}+4096", lines)

    def test_libc_does_not_certainly_read_past_a_string(self) -> None:
        status, [lines] = run("string_before_payload")
        self.assertEqual(status, 0)
        self.assertRegex("; ".join(lines), r"^1 call(; 1 read 0\+1( in 0\+\d+)?)+$")

    def test_a_page_that_opens_during_a_fault_is_no_crash(self) -> None:
        for variables in ({}, WITHOUT_KEYS):
            self.assertEqual(run("slices_of_one_page", **variables)[0], 0)

    def test_pythons_global_lock_orders_nothing(self) -> None:
        script = """if True:
            import ctypes, threading, time
            call = ctypes.CDLL(None).racecheck_probe_block_end
            def work(seconds): time.sleep(seconds), call(None), time.sleep(0.2), call(None)
            threading.Thread(target=work, args=[0.05]).start()
            work(0.1)"""
        with tempfile.TemporaryDirectory() as folder:
            variables = {"LD_PRELOAD": str(PROBE), "RACECHECK_LOG_DIR": folder}
            subprocess.run([sys.executable, "-c", script], env=variables, check=True)
            [log] = Path(folder).iterdir()
            lines = subprocess.check_output([HERE / "describe", log], text=True)
        self.assertIn("1 create 2", lines)
        self.assertNotIn("mutex", lines)

    def test_scattered_pages_do_not_use_up_the_mappings(self) -> None:
        status, [lines] = run("scattered")
        self.assertEqual(status, 0)
        self.assertTrue(lines[-1].endswith(f" in 0+{80_000 * 4096}"), lines[-1])

    def test_the_watch_can_be_turned_off(self) -> None:
        self.assertEqual(run("pages", RACECHECK_WATCH_HOST="0"), (0, [["1 call"]]))

    def test_log_survives_a_kill(self) -> None:
        status, [lines] = run("killed")
        self.assertEqual(status, -signal.SIGKILL)
        self.assertEqual([lines.count(f"{thread} call") for thread in (2, 3, 4, 5)], [5000] * 4)
        self.assertNotIn("0 damaged", lines)

    def test_each_image_has_its_own_log(self) -> None:
        status, logs = run("fork_and_exec")
        self.assertEqual(status, 0)
        parent, child, replaced = sorted(logs, key=lambda lines: (len(lines) != 4, len(lines)))
        self.assertRegex("; ".join(parent), r"^1 parent; 1 spawn 0; 1 reap \d+; 1 write 0\+1$")
        self.assertEqual(child, ["1 child"])
        self.assertEqual("; ".join(replaced), EXACT["sites"][1])

    def test_a_full_disk_is_noted_and_harmless(self) -> None:
        status, [lines] = run("full_disk")
        self.assertEqual((status, lines[0], lines[-1]), (0, "1 call", "0 lost"))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    unittest.main()
