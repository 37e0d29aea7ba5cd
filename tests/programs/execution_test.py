#!/usr/bin/env python3
"""What `racecheck run --virtual` says of launches that it skips or cannot finish."""

import re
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

    def test_inference_alone_shows_blocks_that_collide(self) -> None:
        never = [*VIRTUAL, "--execute=never", "--", PROGRAMS, "fused_gemv_alias"]
        self.expect(racecheck(*never), 1, "race inside a kernel", "a block whose x is 0")
        self.expect(racecheck(*never, "ok"), 0)

    def test_no_fix_makes_a_polling_kernel_wait_for_the_other(self) -> None:
        result = racecheck(*VIRTUAL, "--", PROGRAMS, "too_many_rounds")
        self.expect(result, 3, "PASS", "possible read-write")
        self.assertNotIn("fix:", result[1])

    def test_a_seed_changes_no_finding(self) -> None:
        for program in ("shared_scratch_reused", "stream_k_flag_not_reset", "counter_not_reset"):
            for seed in range(1, 4):
                seeded = [*VIRTUAL, f"--seed={seed}", "--", PROGRAMS, program]
                self.expect(racecheck(*seeded), 1, "read-write race inside a kernel")
                self.expect(racecheck(*seeded, "ok"), 0, "PASS")

    def test_a_seed_changes_which_store_comes_last(self) -> None:
        def threads(seed: int) -> list[str]:
            output = racecheck(*VIRTUAL, f"--seed={seed}", "--", PROGRAMS, "same_value_stores")[1]
            return re.findall(r"block \(.*", output)

        self.assertEqual(threads(1), threads(1))
        self.assertNotEqual(threads(1), threads(2))

    def test_a_race_inside_a_kernel_is_suppressed_by_its_name(self) -> None:
        rules = self.folder / "accepted.txt"
        rules.write_text(
            "racecheck suppressions 1\nread-write .*distance_from_top.* because it is known\n"
        )
        flags = [f"--suppressions={rules}", "--", PROGRAMS, "shared_scratch_reused"]
        self.expect(racecheck(*VIRTUAL, *flags), 0, "PASS", "1 suppressed")

    def test_the_flag_needs_virtual_devices(self) -> None:
        self.expect(racecheck("run", "--execute=never", "--", "true"), 2, "needs --virtual")

    def test_a_seed_is_a_number(self) -> None:
        self.expect(run("ok", "--seed=-1"), 2, "--seed takes a number")


if __name__ == "__main__":
    unittest.main()
