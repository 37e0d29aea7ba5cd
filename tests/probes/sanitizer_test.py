#!/usr/bin/env python3
"""Checks that a program's leak checker finds nothing that a probe or a stand-in has allocated."""

import subprocess
import unittest

from harness import AS_REAL, CLEAN, HERE, HIP_PROBE, WITHOUT_KEYS, run

# For programs that were not built with it.
RUNTIME = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
WITH_LEAK_CHECKER = ["sh", "-c", f'LD_PRELOAD=$LD_PRELOAD:{RUNTIME} exec "$@"', "sh"]


class SanitizerTest(unittest.TestCase):
    def expect_clean(self, flags: list[str], command: list[str], **variables: str) -> None:
        outcome = run(flags, command, **variables)
        self.assertEqual(outcome.status, CLEAN, outcome.text)
        self.assertNotIn("LD_PRELOAD cannot be preloaded", outcome.text)

    def test_cuda_stand_ins(self) -> None:
        self.expect_clean(["--virtual"], [str(HERE / "sanitized")])

    def test_cupti_probe(self) -> None:
        for name in ("kernel", "host_function", "graph", "nccl", "gemm"):
            with self.subTest(name):
                self.expect_clean([], [*WITH_LEAK_CHECKER, str(HERE / "cupti_twins"), name, "ok"])

    def test_hip_probe_and_stand_in(self) -> None:
        virtual = ["--virtual", "--execute=never"]
        for flags, variables in ((virtual, {}), (virtual, WITHOUT_KEYS), (HIP_PROBE, AS_REAL)):
            for name in ("kernel", "thread", "callback", "capture", "graph"):
                with self.subTest(name, flags=flags, **variables):
                    command = [*WITH_LEAK_CHECKER, str(HERE / "hip_twins"), name, "ok"]
                    self.expect_clean(flags, command, **variables)


if __name__ == "__main__":
    unittest.main()
