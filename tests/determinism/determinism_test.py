#!/usr/bin/env python3
"""diff, verify, witness and confirm on real runs of the runtime, through the shipped programs."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

RACECHECK = str(Path("cli/racecheck").absolute())
BUILT_IN = [str(Path("runtime/racecheck-infer").absolute()), "--tokens=2"]
# Five layers, so that a run takes milliseconds.
SMALL = [*BUILT_IN, f"--model={Path('runtime/testdata/qwen').absolute()}", "--raw"]

STAGES = ["--devices=2"]
RANKS = ["--tensor-parallel=2"]
TILES = ["--trace-level=tile"]
DRAFTS = ["--speculate=1", "--tokens=4"]

# Each fault that changes values: the flags that it needs, the ops that are faulty or first read its
# bytes, and the cause.
CHANGES = {
    "missing-boundary-wait": (STAGES, {"mixer_norm", "copy_boundary"}, "race"),
    "skipped-layer": (STAGES, {"mixer_norm"}, "layer-order"),
    "shared-workspace": ([], {"up_proj", "gate_proj"}, "race"),
    "split-k-atomics": ([], {"down_proj"}, "atomic-order"),
    "two-stream-atomics": ([], {"down_proj"}, "atomic-order"),
    "stale-stream-k-flag": (TILES, {"down_proj/gemm_fixup", "mixer_norm"}, "race"),
    "missing-full-barrier": (RANKS, {"all_reduce_sum"}, "race"),
    "missing-exit-barrier": (RANKS, {"all_reduce_sum"}, "race"),
    "tree-missing-entry-barrier": (RANKS, {"add_residual"}, "race"),
    "tree-missing-full-barrier": (RANKS, {"add_residual"}, "race"),
    "tree-missing-exit-barrier": (RANKS, {"add_residual"}, "race"),
    "tree-copy-on-side-stream": (RANKS, {"add_residual"}, "race"),
    "ranks-disagree": (RANKS, {"all_reduce_sum"}, "collective-mismatch"),
    "gdn-rows-share-state": (DRAFTS + TILES, {"gdn_conv"}, "stale-read"),
    "wrong-row-state": (DRAFTS, {"gdn_conv"}, "stale-read"),
    "state-not-cleared": ([], {"gdn_conv"}, "uninitialized-read"),
    "early-block-reuse": ([], {"up_proj"}, "race"),
}
HARMLESS = {
    "upload-cuts-at-half": ["--devices=3"],
    "cache-on-first-device": STAGES,
    "small-all-gather-scratch": RANKS,
    "late-block-allocation": [],
}
HANGS = "stream-k-flag-never-set"


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.temporary = self.folder / "tmp"
        self.temporary.mkdir()

    def launch(self, *words: str, status: int | None = 0) -> subprocess.CompletedProcess[str]:
        run = subprocess.run(
            words,
            cwd=self.folder,
            env={**os.environ, "TMPDIR": str(self.temporary)},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if status is not None:
            self.assertEqual(run.returncode, status, f"{words}\n{run.stdout}{run.stderr}")
        self.assertEqual(list(self.temporary.iterdir()), [])
        return run

    def record(self, name: str, *command: str) -> str:
        self.launch(*command, "--trace-digests", f"--trace={name}")
        return name

    def report(self, command: str, *words: str, status: int | None = 0) -> Any:
        return json.loads(
            self.launch(RACECHECK, command, "--format=json", *words, status=status).stdout
        )

    def digest(self, *command: str) -> str:
        return self.launch(*command, "--digest").stdout.splitlines()[-1]

    def refuses(self, cause: str, *words: str) -> None:
        error = self.launch(*words, status=2).stderr
        self.assertIn(cause, error)
        self.assertEqual(error.count("\n"), 1)


class Digests(Case):
    def test_every_access_has_one_and_the_order_is_unchanged(self) -> None:
        for flags in ([], TILES):
            command = [*SMALL, *STAGES, *RANKS, *flags, "--fault=missing-boundary-wait"]
            self.launch(*command, "--trace=plain.pb")
            plain, hashed = (
                self.report("check", trace, status=1)
                for trace in ("plain.pb", self.record("hashed.pb", *command))
            )
            self.assertEqual(plain["summary"], hashed["summary"])
            self.assertEqual(
                [(f["fingerprint"], f["count"]) for f in plain["findings"]],
                [(f["fingerprint"], f["count"]) for f in hashed["findings"]],
            )
            self.launch(RACECHECK, "diff", "hashed.pb", "hashed.pb")
            self.launch(RACECHECK, "diff", "plain.pb", "plain.pb", status=3)

    def test_streams_and_the_gate_give_the_same_ones(self) -> None:
        for flags in (RANKS, [*RANKS, *TILES, "--threads=2"], ["--plan-for=mini", *DRAFTS]):
            free = self.record("free.pb", *SMALL, *flags)
            gated = self.record("gated.pb", *SMALL, *flags, "--schedule-seed=1")
            self.assertEqual(self.report("diff", free, gated)["notes"], [])
            self.assertEqual(
                self.digest(*SMALL, *flags),
                self.digest(*SMALL, *flags, "--trace-digests", "--trace=/dev/null"),
            )


class Diff(Case):
    def test_every_fault_is_accounted_for(self) -> None:
        listed = self.launch(BUILT_IN[0], "--list-faults").stdout.splitlines()
        self.assertEqual({line.split()[0] for line in listed}, {*CHANGES, *HARMLESS, HANGS})

    def test_names_each_faults_op_and_cause(self) -> None:
        for fault, (flags, ops, cause) in CHANGES.items():
            with self.subTest(fault):
                good = self.record("good.pb", *SMALL, *flags)
                findings = []
                # Some schedules get away with a race.
                for seed in range(20):
                    faulty = [*SMALL, *flags, f"--fault={fault}", f"--schedule-seed={seed}"]
                    report = self.report("diff", good, self.record("bad.pb", *faulty), status=None)
                    if report["determinism"]["comparisons"][0]["differing_ops"] > 0:
                        findings = report["findings"]
                        break
                self.assertEqual(len(findings), 1)
                self.assertIn(findings[0]["ops"][0]["name"], ops)
                self.assertEqual(findings[0]["divergence"]["cause"], cause)

    def test_faults_that_change_no_value_are_the_same(self) -> None:
        for fault, flags in HARMLESS.items():
            good = self.record("good.pb", *SMALL, *flags)
            self.report("diff", good, self.record("bad.pb", *SMALL, f"--fault={fault}"))

    def test_a_batch_changes_a_gemms_split_unless_deterministic(self) -> None:
        command = [*BUILT_IN, "--plan-for=mini"]
        alone = self.record("alone.pb", *command, "--prompt=a")
        batch = self.record("batch.pb", *command, "--prompt=b", "--prompt=a")
        (finding,) = self.report("diff", alone, batch, status=1)["findings"]
        self.assertIn("proj", finding["ops"][0]["name"])
        self.assertEqual(finding["divergence"]["what"], "outputs")
        self.assertEqual(finding["divergence"]["cause"], "config")
        configs = finding["divergence"]["configs"]
        self.assertEqual(len(set(configs)), 2)
        text = self.launch(RACECHECK, "diff", alone, batch, status=1).stdout
        for config in configs:
            self.assertIn(config, text)

        command.append("--deterministic")
        alone = self.record("alone.pb", *command, "--prompt=a")
        batch = self.record("batch.pb", *command, "--prompt=b", "--prompt=a")
        self.report("diff", alone, batch)

    def test_a_request_lines_up_however_it_is_batched(self) -> None:
        command = [*SMALL, *RANKS, "--deterministic", "--tokens=6"]
        prompt = "--prompt=abababababababab"
        others = [
            ["--prompt=another request", prompt],
            [prompt, "--prefill-chunk=3"],
            [prompt, "--speculate=3"],
            ["--prompt=aaaa", prompt, "--speculate=2", "--prefill-chunk=2", *STAGES],
        ]
        traces = [self.record(f"{i}.pb", *command, *flags) for i, flags in enumerate(others)]
        self.report("diff", self.record("alone.pb", *command, prompt), *traces)

    def test_unrelated_programs_do_not_line_up(self) -> None:
        (self.folder / "other.txtpb").write_text(
            'op { name: "fft" access { mode: WRITE size: 8 digest: 1 } }'
        )
        report = self.report("diff", self.record("run.pb", *SMALL), "other.txtpb", status=3)
        self.assertEqual(report["findings"], [])
        self.assertIn("do not line up", report["determinism"]["conclusion"])

    def test_has_checks_formats_and_repeats_itself(self) -> None:
        good = self.record("good.pb", *SMALL)
        bad = self.record("bad.pb", *SMALL, "--fault=state-not-cleared")
        outputs = {}
        for name in ("text", "json", "sarif", "junit", "html"):
            words = (RACECHECK, "diff", f"--format={name}", good, bad)
            outputs[name] = self.launch(*words, status=1).stdout
            self.assertEqual(self.launch(*words, status=1).stdout, outputs[name])
            self.assertIn("gdn_conv", outputs[name])
        self.assertEqual(
            json.loads(outputs["sarif"])["runs"][0]["results"][0]["ruleId"], "divergence"
        )
        self.assertEqual(ElementTree.fromstring(outputs["junit"]).get("failures"), "1")

    def test_a_cut_trace_is_never_the_same(self) -> None:
        whole = (self.folder / self.record("whole.pb", *SMALL)).read_bytes()
        (self.folder / "cut.pb").write_bytes(whole[: len(whole) // 2])
        report = self.report("diff", "whole.pb", "cut.pb", status=3)
        self.assertIn("cut.pb: its trace is cut short", report["not_checked"])

    def test_refusals(self) -> None:
        run = self.record("run.pb", *SMALL)
        self.refuses("two runs", RACECHECK, "diff", run)
        self.refuses("absent.pb", RACECHECK, "diff", run, "absent.pb")
        self.refuses("such as 1:3", RACECHECK, "diff", "--request=1", run, run)
        self.refuses("would replace the input", RACECHECK, "diff", f"--output={run}", run, run)


class Verify(Case):
    def test_proves_a_layer_split(self) -> None:
        report = self.report("verify", "--vary=--devices=1,2,3,4,8", "--", *BUILT_IN)
        self.assertEqual([c["outcome"] for c in report["determinism"]["comparisons"]], ["same"] * 4)

    def test_equal_bits_do_not_excuse_a_finding(self) -> None:
        report = self.report("verify", "--", *SMALL, "--fault=cache-on-first-device", status=1)
        self.assertEqual(report["determinism"]["comparisons"][0]["outcome"], "same")
        self.assertEqual({f["kind"] for f in report["findings"]}, {"layer-placement"})

    def test_reports_a_difference_and_keeps_the_traces(self) -> None:
        words = ["--keep=kept", "--runs=2", "--vary=--tensor-parallel=1,2", "--", *SMALL]
        report = self.report("verify", *words, status=1)
        self.assertEqual(
            [c["outcome"] for c in report["determinism"]["comparisons"]],
            ["same", "differs", "differs"],
        )
        self.report("diff", "kept/run3", "kept/run4")
        self.refuses("not empty", RACECHECK, "verify", *words)

    def test_without_digests_it_cannot_tell(self) -> None:
        self.report("verify", "--", "env", "RACECHECK_DIGESTS=0", *SMALL, status=3)

    def test_refusals(self) -> None:
        self.refuses("needs a command", RACECHECK, "verify")
        self.refuses("cannot run ./absent", RACECHECK, "verify", "--", "./absent")
        self.refuses("left no trace", RACECHECK, "verify", "--", "true")
        self.refuses("exited with 2: racecheck-infer", RACECHECK, "verify", "--", *SMALL, "--x")
        self.refuses("--runs=1", RACECHECK, "verify", "--runs=1", "--", *SMALL)
        self.refuses("--vary takes", RACECHECK, "verify", "--vary=--devices", "--", *SMALL)


class Replay(Case):
    def test_200_random_schedules_give_one_digest(self) -> None:
        command = [*SMALL, *STAGES, *RANKS, "--plan-for=mini", "--prefill-chunk=2", *DRAFTS]
        digests = {
            self.digest(*command, *(TILES if seed % 4 == 0 else []), f"--schedule-seed={seed}")
            for seed in range(200)
        }
        self.assertEqual(digests, {self.digest(*command)})
        faulty = [*SMALL, "--fault=missing-full-barrier"]
        again = [self.digest(*faulty, f"--schedule-seed={seed}") for seed in (1, 1, 2)]
        self.assertTrue(again[0] == again[1] != again[2])

    def test_confirm_shows_two_digests_for_each_faults_races(self) -> None:
        for fault, (_, _, cause) in CHANGES.items():
            if cause != "race" and fault != "two-stream-atomics":
                continue
            with self.subTest(fault):
                report = self.report("confirm", "--", *SMALL, f"--fault={fault}", status=1)
                replays = [f["replay"] for f in report["findings"] if "replay" in f]
                outcomes = {replay["outcome"] for replay in replays}
                self.assertIn("changes the output", outcomes)
                self.assertNotIn("not replayed", outcomes)
                for replay in replays:
                    changes = replay["outcome"] == "changes the output"
                    self.assertEqual(len(set(replay["digests"])), 2 if changes else 1)

    def test_confirm_on_a_healthy_run_and_on_one_that_ignores_schedules(self) -> None:
        self.assertEqual(self.report("confirm", "--", *SMALL, *RANKS)["findings"], [])
        command = ["env", "-u", "RACECHECK_SCHEDULE", *SMALL, "--fault=shared-workspace"]
        findings = self.report("confirm", "--", *command, status=1)["findings"]
        self.assertEqual({f["replay"]["outcome"] for f in findings}, {"not replayed"})

    def test_witness_schedules_give_two_digests_and_fit_no_other_command(self) -> None:
        command = [*SMALL, "--fault=shared-workspace"]
        self.launch(*command, "--trace=bad.pb")
        self.launch(RACECHECK, "witness", "--output=out", "bad.pb")
        a, b, a_again = (
            self.digest(*command, f"--schedule=out/race1{side}.schedule") for side in "aba"
        )
        self.assertTrue(a == a_again != b)
        self.refuses("race1a.schedule: line", *SMALL, *RANKS, "--schedule=out/race1a.schedule")

        before = (self.folder / "bad.pb").read_bytes()
        self.refuses("begins with the line", *SMALL, "--schedule=bad.pb", "--trace=new.pb")
        self.refuses("No such file", *SMALL, "--schedule=absent", "--trace=bad.pb")
        self.assertEqual((self.folder / "bad.pb").read_bytes(), before)
        self.refuses("needs --trace", *SMALL, "--trace-digests")
        healthy = self.launch(RACECHECK, "witness", self.record("good.pb", *SMALL))
        self.assertIn("no race between ops was found", healthy.stdout)

    def test_a_hang_under_a_schedule_leaves_its_deadlock_in_the_trace(self) -> None:
        self.refuses("hang", *SMALL, f"--fault={HANGS}", "--schedule-seed=1", "--trace=hang.pb")
        kinds = [f["kind"] for f in self.report("check", "hang.pb", status=1)["findings"]]
        self.assertIn("deadlock", kinds)


if __name__ == "__main__":
    unittest.main()
