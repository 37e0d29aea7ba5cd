#!/usr/bin/env python3
"""Checks the CUPTI probe and the interposers of NCCL and cuBLAS against a fake driver."""

import unittest

from harness import CLEAN, HERE, INCOMPLETE, READ_WRITE, WRITE_WRITE, TwinsTest, run

TWINS = {
    "event": READ_WRITE,
    "per_thread_stream": READ_WRITE,
    "query": READ_WRITE,
    "other_device": READ_WRITE,
    "kernel": READ_WRITE,
    "kernel_by_name": READ_WRITE,
    "programmatic_launch": WRITE_WRITE,
    "columns": READ_WRITE,
    "pinned": READ_WRITE,
    "host_function": READ_WRITE,
    "runtimes_lock": READ_WRITE,
    "pool": "error use-after-free",
    "aliases": READ_WRITE,
    "captured_node_changed": READ_WRITE,
    "graph": WRITE_WRITE,
    "nccl": READ_WRITE,
    "nccl_counts": "error collective-mismatch",
    "gemm": READ_WRITE,
}

# What the report must say of each.
NOT_CHECKED = {
    "unmodelled": "cuMemBatchDecompressAsync",
    "static_nccl": "NCCL that is linked statically",
    "no_driver_call": "cudaLaunchKernel without a callback from the driver",
    "finalized": "cuptiFinalize",
    "fatal_error": "out of memory",
}

PROGRAM = HERE / "cupti_twins"


class CuptiTest(TwinsTest):
    def test_twins(self) -> None:
        self.expect_twins(TWINS, ["--watch-host=on"], PROGRAM)

    def test_site_has_the_runtimes_name(self) -> None:
        self.assertIn('"cudaMemcpyAsync"', run([], [str(PROGRAM), "runtimes_lock"]).text)

    def test_host_is_watched_only_on_request(self) -> None:
        outcome = run([], [str(PROGRAM), "pinned"])
        self.assertEqual(outcome.findings, set())
        self.assertIn("--watch-host", outcome.text)

    def test_what_was_not_checked_is_said(self) -> None:
        for name, words in NOT_CHECKED.items():
            with self.subTest(name):
                outcome = run([], [str(PROGRAM), name])
                self.assertEqual(outcome.status, INCOMPLETE, outcome.text)
                self.assertIn(words, outcome.text)

    def test_other_subscriber_is_named(self) -> None:
        outcome = run([], [str(PROGRAM), "event"], OTHER_SUBSCRIBER="Nsight Systems")
        self.assertEqual(outcome.status, INCOMPLETE, outcome.text)
        self.assertIn("Nsight Systems has it", outcome.text)

    def test_stand_ins_work_beside_the_programs_protobuf_and_abseil(self) -> None:
        for vendor in ("cuda", "hip"):
            outcome = run(["--virtual"], [str(PROGRAM), vendor])
            self.assertEqual(outcome.status, CLEAN, outcome.text)


if __name__ == "__main__":
    unittest.main()
