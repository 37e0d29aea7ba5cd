#!/usr/bin/env python3
"""Checks twins.hip on the virtual device, and under the HIP probe with that as its runtime."""

import subprocess
import sys
import unittest

from harness import (
    AS_REAL,
    CLEAN,
    HAS_KEYS,
    HERE,
    HIP_PROBE,
    INCOMPLETE,
    READ_WRITE,
    WITHOUT_KEYS,
    WRITE_WRITE,
    TwinsTest,
    run,
)

# HIP's code objects do not say which bytes a kernel touches.
POSSIBLE = "warning read-write"

TWINS = {
    "event": READ_WRITE,
    "null_stream": READ_WRITE,
    "per_thread_stream": READ_WRITE,
    "proc_address": READ_WRITE,
    "query": READ_WRITE,
    "kernel": POSSIBLE,
    "any_order_launch": "warning write-write",
    "module_launch": POSSIBLE,
    "columns": WRITE_WRITE,
    "volumes": WRITE_WRITE,
    "driver_copy": READ_WRITE,
    "symbol": READ_WRITE,
    "peer": READ_WRITE,
    "pool": "error use-after-free",
    "aliases": READ_WRITE,
    "thread": POSSIBLE,  # Its flag is not seen.
    "capture": READ_WRITE,
    "captured_node_changed": READ_WRITE,
    "graph": READ_WRITE,
    "graph_update": POSSIBLE,
    "processes": READ_WRITE,
    "context_calls": READ_WRITE,
    "driver_memset_node": READ_WRITE,
}

# One side of these races is the host's own access.
WATCHED_TWINS = {
    "pinned": READ_WRITE,
    "registered": READ_WRITE,
    "callback": READ_WRITE,
    "callback_signals": READ_WRITE,
    "host_pool": READ_WRITE,
}

# Only a virtual device's managed memory is watched, and only there are all versions loaded.
VIRTUAL_TWINS = {
    "managed": READ_WRITE,
    "managed_variable": READ_WRITE,
    "driver_memset_node_of_version_7": READ_WRITE,
}

PROGRAM = HERE / "hip_twins"
CODE_OBJECT = str(HERE / "twins.co")
VIRTUAL = ["--virtual", "--devices=2", "--execute=never"]


class HipTest(TwinsTest):
    def test_virtual_device(self) -> None:
        twins = TWINS | WATCHED_TWINS | VIRTUAL_TWINS
        self.expect_twins(twins, VIRTUAL, PROGRAM, CODE_OBJECT=CODE_OBJECT)

    def test_probe(self) -> None:
        self.expect_twins(TWINS, HIP_PROBE, PROGRAM, CODE_OBJECT=CODE_OBJECT, **AS_REAL)

    @unittest.skipUnless(HAS_KEYS, "the processor has no memory protection keys")
    def test_probe_watches_pinned_memory(self) -> None:
        self.expect_twins(WATCHED_TWINS, [], PROGRAM, **AS_REAL)

    def test_probe_without_keys_says_what_it_cannot_watch(self) -> None:
        for name in WATCHED_TWINS:
            for twin in ([name], [name, "ok"]):
                with self.subTest(twin):
                    outcome = run([], [str(PROGRAM), *twin], **AS_REAL, **WITHOUT_KEYS)
                    self.assertEqual(outcome.status, INCOMPLETE, outcome.text)
                    self.assertIn("unwatched host access", outcome.text)
                    self.assertIn("only on a processor with memory protection keys", outcome.text)
        outcome = run([], [str(PROGRAM), "event", "ok"], **AS_REAL, **WITHOUT_KEYS)
        self.assertEqual(outcome.status, CLEAN, outcome.text)
        self.assertNotIn("protection keys", outcome.text)

    def test_probe_of_rocblas_and_rccl(self) -> None:
        twins = {"rocblas": READ_WRITE, "rocblas_destroy": READ_WRITE, "rccl": READ_WRITE}
        fake = str(HERE / "librocblas_fake.so")
        self.expect_twins(twins, HIP_PROBE, PROGRAM, FAKE_ROCM=fake, **AS_REAL)

    def test_probe_follows_a_managed_variable_that_the_runtime_moves(self) -> None:
        outcome = run([], [str(PROGRAM), "managed_variable_moved"], **AS_REAL)
        self.assertIn(READ_WRITE, outcome.findings, outcome.text)
        self.assertIn('"moved"', outcome.text)

    def test_probe_passes_on_the_real_runtimes_answer(self) -> None:
        script = (
            "import ctypes, ctypes.util; hip = ctypes.CDLL(ctypes.util.find_library('amdhip64')); "
            "print('answer', hip.hipGetDeviceCount(ctypes.byref(ctypes.c_int())))"
        )
        answer = subprocess.check_output([sys.executable, "-c", script], text=True)
        outcome = run([], [sys.executable, "-c", script])
        self.assertIn(answer, outcome.text)
        self.assertNotIn("made no GPU call", outcome.text)

    def test_device_answers_and_refuses_as_hip_does(self) -> None:
        outcome = run(VIRTUAL, [str(PROGRAM), "answers"])
        self.assertEqual((outcome.status, outcome.findings), (CLEAN, set()), outcome.text)

    def test_virtual_device_logs_a_copy_before_it_runs(self) -> None:
        outcome = run(VIRTUAL, [str(PROGRAM), "logs_first"])
        self.assertEqual(outcome.status, CLEAN, outcome.text)

    def test_virtual_device_runs_a_callback_in_a_forked_child(self) -> None:
        outcome = run(VIRTUAL, [str(PROGRAM), "forks"])
        self.assertEqual(outcome.status, CLEAN, outcome.text)

    def test_unmodelled_call_is_named(self) -> None:
        for flags, variables in ((VIRTUAL, {}), ([], AS_REAL)):
            outcome = run(flags, [str(PROGRAM), "unmodelled"], **variables)
            self.assertEqual(outcome.status, INCOMPLETE, outcome.text)
            self.assertIn("hipMallocArray", outcome.text)
            self.assertNotRegex(outcome.text, r"line \d+: ")


if __name__ == "__main__":
    unittest.main()
