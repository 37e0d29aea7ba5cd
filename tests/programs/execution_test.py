#!/usr/bin/env python3
"""What `racecheck run --virtual` says of launches that it skips or cannot finish."""

import unittest

from running import PROGRAMS, VIRTUAL, RunCase, racecheck


def run(scenario: str, *flags: str) -> tuple[int, str]:
    return racecheck(*VIRTUAL, *flags, "--", PROGRAMS, "skips_and_faults", scenario)


class ExecutionTest(RunCase):
    def test_a_read_of_what_follows_from_a_skipped_launch_names_that_launch(self) -> None:
        for scenario in ("costly", "costly-copied"):
            self.expect(run(scenario), 3, "churn` was not run", "--execute=always")

    def test_a_skipped_launch_does_no_harm_if_its_results_are_not_used(self) -> None:
        for scenario in ("costly-unread", "costly-overwritten", "costly-recomputed"):
            self.expect(run(scenario), 0, "PASS")

    def test_never_runs_nothing_and_accepts_it(self) -> None:
        never = run("ok", "--execute=never")
        self.expect(never, 3, "FAIL", "no kernel computed")  # The program itself fails.
        self.assertNotIn("unknown", never[1])

    def test_names_what_is_not_interpreted(self) -> None:
        self.expect(run("exotic"), 3, "exotic` was not run", "`%pm0`", "--execute=never")

    def test_a_failed_assertion_reaches_the_program_and_the_report(self) -> None:
        printed = "Assertion `in[threadIdx.x] != 0` failed"
        self.expect(run("assert"), 3, printed, "cudaErrorAssert", "did not finish")

    def test_a_wait_that_cannot_end_is_a_deadlock(self) -> None:
        for scenario in ("hang", "hang-on-several"):
            self.expect(run(scenario), 1, "error: deadlock", "it holds 0", "did not finish")

    def test_a_wait_that_counts_its_tries_is_given_up_and_is_no_deadlock(self) -> None:
        self.expect(run("patient"), 3, "did not finish", "a value that nothing wrote")

    def test_a_loop_that_tests_a_flag_is_no_wait(self) -> None:
        self.expect(run("cancellable"), 0, "PASS")

    def test_unknown_bytes_do_not_escape_unseen(self) -> None:
        self.expect(run("exotic-exported"), 3, "another process may read")
        self.expect(run("exotic-managed"), 3, "bytes that are unknown")
        self.expect(run("exotic-managed", "--watch-host=off"), 3, "not watched, may read")

    def test_a_stray_access_is_reported_and_not_made(self) -> None:
        self.expect(run("pageable"), 1, "unallocated memory", "skips_and_faults.cu:", "PASS")
        self.expect(run("underrun"), 1, "out-of-bounds", "PASS")
        self.expect(run("shared"), 1, "shared memory", "thread (31, 0, 0) of block (0, 0, 0)")

    def test_the_flag_needs_virtual_devices(self) -> None:
        self.expect(racecheck("run", "--execute=never", "--", "true"), 2, "needs --virtual")

    def test_a_seed_is_a_number(self) -> None:
        self.expect(run("ok", "--seed=-1"), 2, "--seed takes a number")


if __name__ == "__main__":
    unittest.main()
