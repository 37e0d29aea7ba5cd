#!/usr/bin/env python3
"""`verify` on the engine's CUDA back end, with its recorder off. The causes are model-labelled."""

import json
import unittest

from running import RunCase, racecheck

ENGINE = ["runtime/racecheck-infer", "--backend=cuda", "--model=runtime/testdata/qwen", "--raw"]
RANKS = "--tensor-parallel=2"
DRAFTS = "--speculate=1 --tokens=4"

# Each fault that changes values: its flags, a part of the first kernel's name, and the cause.
FAULTS = {
    "missing-boundary-wait": ("--devices=2", "RmsNorm", "race"),
    "skipped-layer": ("--devices=2", "RmsNorm", "dropped"),
    "shared-workspace": ("", "Gemm", "race"),
    "split-k-atomics": ("", "Gemm", "atomic-order"),
    "two-stream-atomics": ("", "Gemm", "atomic-order"),
    "stale-stream-k-flag": ("", "StreamedGemm", "race"),
    "missing-full-barrier": (RANKS, "Collective", "race"),
    "missing-exit-barrier": (RANKS, "Collective", "race"),
    "tree-missing-entry-barrier": (RANKS, "Collective", "race"),
    "tree-missing-full-barrier": (RANKS, "Collective", "race"),
    "tree-missing-exit-barrier": (RANKS, "Collective", "race"),
    "tree-copy-on-side-stream": (RANKS, "Co", "race"),
    "ranks-disagree": (RANKS, "Collective", "kernel"),
    "gdn-rows-share-state": (DRAFTS, "GdnConv", "structure"),
    "wrong-row-state": (DRAFTS, "GdnConv", "structure"),
    "state-not-cleared": ("", "GdnConv", "uninitialized-read"),
    "early-block-reuse": ("", "Gemm", "race"),
}


class Engine(RunCase):
    def verify(self, flags, words):
        path = self.folder / "report.json"
        command = ["verify", "--virtual", "--uninitialized", f"--also=json:{path}", *flags.split()]
        result = racecheck(*command, "--", *ENGINE, "--tokens=1", *words.split())
        return result, json.loads(path.read_text())

    def test_healthy_splits_and_ranks_are_the_same(self):
        for flags, words in (("--vary=--devices=1,2,3", ""), ("", RANKS)):
            result, _ = self.verify(f"--devices=3 {flags}", words)
            self.expect(result, 0, "same: equal bits")

    def test_each_fault_gets_its_op_and_cause(self):
        for fault, (words, kernel, cause) in FAULTS.items():
            # A mistake that is made alike in every run shows only against a healthy one.
            is_steady = cause in ("dropped", "kernel", "structure")
            flags = f"--runs=1 --vary=f=,--fault={fault}" if is_steady else "--runs=3"
            last = "{f}" if is_steady else f"--fault={fault}"
            with self.subTest(fault):
                result, report = self.verify(f"--devices=2 {flags}", f"{words} {last}")
                causes = {
                    each["divergence"]["cause"]
                    for each in report["findings"]
                    if each["kind"] == "divergence" and kernel in each["ops"][0]["name"]
                }
                # Only now and then does a rank get far enough ahead for these to change a value.
                if "exit-barrier" in fault and not causes:
                    self.expect(result, 1, "read-write race", kernel)
                else:
                    self.assertEqual(causes, {cause}, result[1][:3000])


if __name__ == "__main__":
    unittest.main()
