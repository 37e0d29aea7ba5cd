#!/usr/bin/env python3
"""The orders that a virtual device gives streams: under a seed, and for `racecheck confirm`."""

import json
import re
import unittest
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from running import PROGRAMS, VIRTUAL, RunCase, racecheck

OWN = "tests/programs/order_programs"


class Seeds(RunCase):
    def first_ticket(self, way: str, seed: int, *flags: str) -> str:
        words = [*VIRTUAL, "--timeout=60", f"--seed={seed}", *flags, "--", OWN, "tickets", way]
        output = racecheck(*words)[1]
        found = re.search(r"first ticket (\d)|(\d)first ticket", output)
        assert found, output
        self.assertNotIn("was not run", output)
        return found[1] or found[2]

    def test_seed_1_turns_unordered_work_round_however_the_host_waits(self) -> None:
        for way in ("wait", "copies", "graph", "query", "thread", "exit"):
            self.assertEqual([self.first_ticket(way, seed) for seed in (0, 1)], ["1", "2"], way)

    def test_a_host_that_spins_gets_its_work_even_unwatched(self) -> None:
        for watch in ("on", "off"):
            self.assertEqual(self.first_ticket("spin", 1, f"--watch-host={watch}"), "2", watch)

    def test_a_lock_that_a_kernel_resets_races_alike_under_every_seed(self) -> None:
        program = ["--", PROGRAMS, "splitk_locks_two_streams"]
        tallies = set()
        for seed in range(5):
            _, output = racecheck(*VIRTUAL, f"--seed={seed}", *program)
            tallies.add(output.splitlines()[-1].split(" in ")[0])
        self.assertEqual(len(tallies), 1, tallies)
        self.assertRegex(tallies.pop(), r"^[1-9]\d* error")

    def test_other_seeds_vary_and_repeat(self) -> None:
        tickets = [self.first_ticket("wait", seed) for seed in range(2, 8)]
        self.assertEqual(set(tickets), {"1", "2"})
        self.assertEqual([self.first_ticket("wait", seed) for seed in range(2, 8)], tickets)

    def test_ordered_work_keeps_its_order(self) -> None:
        self.assertEqual({self.first_ticket("ordered", seed) for seed in range(4)}, {"1"})

    def test_a_blocking_copy_between_devices_keeps_its_turn(self) -> None:
        for way in ("peer", "plain"):
            words = ["--devices=2", "--seed=1", "--", OWN, "turns_between_devices", way]
            self.expect(racecheck(*VIRTUAL, *words), 0, "PASS")

    def test_work_that_waits_for_other_work_gets_it(self) -> None:
        for name in ("kernels_that_wait", "semaphore_two_streams"):
            code, output = racecheck(
                *VIRTUAL, "--timeout=60", "--seed=1", "--", PROGRAMS, name, "ok"
            )
            self.assertIn(code, (0, 3), output)
            self.assertNotIn("FAIL", output)
            self.assertNotRegex(output, "given up|stopped after")

    def test_findings_are_those_of_seed_0(self) -> None:
        for words in (
            ["free_async_in_use"],
            ["pinned_flag_set_by_copy"],
            ["pinned_flag_set_by_copy", "ok"],
        ):
            runs = {
                racecheck(*VIRTUAL, f"--seed={seed}", "--", PROGRAMS, *words) for seed in range(4)
            }
            self.assertEqual(len(runs), 1, runs)


class Confirm(RunCase):
    def confirm(self, code: int, *words: str) -> dict[str, Any]:
        """Returns the report's one finding, with its details as one text."""
        result = racecheck("confirm", "--virtual", "--timeout=60", "--format=json", *words)
        self.expect(result, code)
        findings: list[dict[str, Any]] = json.loads(result[1])["findings"]
        self.assertEqual(len(findings), 1, result[1])
        return findings[0] | {"details": " ".join(findings[0]["details"])}

    def check(self, finding: dict[str, Any], severity: str, outcome: str, phrase: str) -> None:
        self.assertEqual((finding["severity"], finding["replay"]["outcome"]), (severity, outcome))
        self.assertIn(phrase, finding["details"])

    def test_shows_two_outputs(self) -> None:
        for name, measure in {
            "event_recorded_early": "what the host read",
            "graph_explicit_nodes": "what the host read",
            "pinned_early_read": "what the host read",
            "halves_off_by_one": "computed on the device",
            "legacy_stream_nonblocking": "computed on the device",
            "pageable_memcpy": "computed on the device",
            "pinned_refill": "computed on the device",
        }.items():
            with self.subTest(name):
                finding = self.confirm(1, "--", PROGRAMS, name)
                self.check(finding, "error", "changes the output", measure)
                self.assertEqual(len(set(finding["replay"]["digests"])), 2)

    def test_what_is_printed_does_not_count_if_the_values_are_the_same(self) -> None:
        for race in ("harmless", "logged"):
            self.check(
                self.confirm(1, "--", OWN, "replays", race),
                "error",
                "no effect seen",
                "in both orders",
            )

    def test_a_kernel_that_did_not_run_changes_nothing(self) -> None:
        finding = self.confirm(1, "--", OWN, "replays", "skipped")
        self.check(finding, "error", "not replayed", "were not computed")

    def test_claims_nothing_that_a_replay_did_not_show(self) -> None:
        for words, why in {
            ("--", OWN, "replays", "noisy"): "varies even under one schedule",
            ("--", OWN, "replays", "changing", f"{self.folder}/ran"): "did not make the calls",
            ("--", PROGRAMS, "dependent_launch_early_load"): "waits for that on a virtual device",
            ("--execute=never", "--", PROGRAMS, "missing_event_wait"): "were not computed",
        }.items():
            self.check(self.confirm(1, *words), "error", "not replayed", why)

    def test_tries_a_race_inside_a_kernel_under_seeds(self) -> None:
        self.check(
            self.confirm(1, "--", OWN, "replays", "inside"),
            "error",
            "changes the output",
            "under seed 0",
        )

    def test_settles_races_between_threads_and_processes(self) -> None:
        ahead = (1, "error", "changes the output", "went ahead")
        waited = (0, "warning", "the consumer waited", "were held back for ")
        cases = {
            (PROGRAMS, "spin_flag_between_threads"): ahead,
            (PROGRAMS, "spin_flag_between_threads", "ok"): waited,
            (PROGRAMS, "spin_flag_between_processes"): ahead,
            (PROGRAMS, "spin_flag_between_processes", "ok"): waited,
            (PROGRAMS, "logging_mutex_hides_race"): ahead,
            (OWN, "hand_overs", "early-flag"): ahead,
            (OWN, "hand_overs", "blocking-copy"): ahead,
            (OWN, "hand_overs", "mutex"): (3, "warning", "not replayed", "waiting for a mutex"),
        }
        # They mostly sleep.
        with ThreadPoolExecutor(4) as pool:
            runs = {
                words: pool.submit(self.confirm, cases[words][0], "--", *words) for words in cases
            }
        for words, run in runs.items():
            with self.subTest(words):
                self.check(run.result(), *cases[words][1:])

    def test_a_sound_program_has_no_race_to_replay(self) -> None:
        result = racecheck("confirm", "--virtual", "--", PROGRAMS, "missing_event_wait", "ok")
        self.expect(result, 0, "no race to replay")

    def test_refusals(self) -> None:
        self.expect(racecheck("confirm", "--seed=1", "--", "true"), 2, "--seed needs --virtual")
        self.expect(racecheck("confirm", "--virtual", "--", "true"), 2, "made no GPU call")
        self.expect(racecheck("confirm", "--", PROGRAMS, "missing_event_wait"), 2, "left no trace")


if __name__ == "__main__":
    unittest.main()
