#!/usr/bin/env python3
"""Checks the probes over libraries that are newer or older than they are, or loaded twice."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import INCOMPLETE, Outcome, run

# Each vendor's library has an export by which it is known, and one that no probe knows.
NEWER = {"hipMalloc": "hipStreamDrain", "ncclAllReduce": "ncclAllReduceSparse"}
FIRST_CALL = {"hipMalloc": "hipDeviceSynchronize", "ncclAllReduce": "ncclGroupStart"}


class EntryPointsTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def build(self, name: str, source: str, *flags: str) -> str:
        output = str(self.folder / name)
        subprocess.run(
            ["gcc", "-w", "-xc", "-", "-xnone", "-o", output, *flags],
            input=source,
            text=True,
            check=True,
        )
        return output

    def library(self, name: str, functions: list[str], result: int = 0) -> str:
        source = "".join(f"int {function}() {{ return {result}; }}" for function in functions)
        return self.build(name, source, "-shared", "-fPIC")

    def program(self, body: str, *flags: str) -> Outcome:
        source = f"#include <dlfcn.h>\n#include <unistd.h>\nint main() {{ {body}; return 0; }}"
        return run([], [self.build("program", source, *flags)])

    def python(self, script: str) -> Outcome:
        return run([], [sys.executable, "-c", f"from ctypes import *\n{script}"])

    def expect_no_gap(self, outcome: Outcome) -> None:
        """These programs give the device no work, which is all that the report may say."""
        self.assertEqual(json.loads(outcome.text)["not_checked"], ["the trace has no ops"])

    def expect_gap(self, outcome: Outcome, name: str) -> None:
        self.assertEqual(outcome.status, INCOMPLETE, outcome.text)
        self.assertIn(f"{name}, which the program can call without being seen", outcome.text)

    # HIP's hip_hcc.map.in and NCCL's nccl.h gain entry points with most releases.
    def test_unknown_entry_point_is_a_gap_only_if_the_program_can_call_it(self) -> None:
        for anchor, newer in NEWER.items():
            first = FIRST_CALL[anchor]
            library = self.library("libvendor.so", [anchor, first, newer])
            with self.subTest(newer, how="exported"):
                outcome = self.program(f"{first}()", library)
                self.expect_no_gap(outcome)
            for flags in ([], ["-no-pie"], ["-Wl,--hash-style=sysv"]):
                with self.subTest(newer, how="imported", flags=flags):
                    body = f"{first}(); {newer}(); _exit(0)"
                    self.expect_gap(self.program(body, library, *flags), newer)
            with self.subTest(newer, how="looked up"):
                self.expect_gap(
                    self.python(f"v = CDLL('{library}'); v.{first}(); v.{newer}()"), newer
                )
            with self.subTest(newer, how="imported by a late plug-in"):
                source = f"int work() {{ return {newer}(); }}"
                plug_in = self.build("plug_in.so", source, "-shared", "-fPIC", library)
                script = f"CDLL('{library}').{first}(); CDLL('{plug_in}').work()"
                self.expect_gap(self.python(script), newer)

    def test_programs_own_function_with_such_a_name_is_no_gap(self) -> None:
        vendor = self.library("libvendor.so", ["hipMalloc", "hipDeviceSynchronize"])
        own = self.library("libown.so", ["hipHelper"])
        outcome = self.program("hipDeviceSynchronize(); hipHelper()", vendor, own)
        self.expect_no_gap(outcome)

    def test_driver_or_cudart_that_is_newer_than_cupti(self) -> None:
        cupti = Path("tests/probes/libcupti_fake.so").absolute()
        start = f"CDLL('{cupti}', RTLD_GLOBAL)._ZN4fake6InjectEv()"
        # The fake knows cuInit and two versions of cudaMalloc.
        for anchor, known, newer in [
            ("cuInit", "cuDeviceGetHeight", "cuStreamDrain"),
            ("cudaMalloc", "cudaMalloc_v2", "cudaMalloc_v3"),
        ]:
            with self.subTest(newer):
                library = self.library("libvendor.so", [anchor, known, newer])
                outcome = self.python(f"v = CDLL('{library}'); v.{newer}; {start}; v.{known}")
                self.expect_gap(outcome, newer)
                self.assertNotIn(known, outcome.text)

    def test_every_name_of_the_nccl_stand_in_is_known(self) -> None:
        listing = Path("virtual/cuda/exports/libnccl.txt").read_text().split()
        names = [name for name in listing if name.startswith("nccl")]
        library = self.library("libvendor.so", names)
        outcome = self.python(
            f"v = CDLL('{library}'); v.ncclGroupStart(); [v[name] for name in {names}]"
        )
        self.expect_no_gap(outcome)

    # dlsym(3) searches the object that the handle names. Python's wheels each bring their own copy.
    def test_each_copy_of_a_library_gets_its_own_calls(self) -> None:
        names = ["ncclGroupEnd", "cublasSetStream_v2", "rocblas_set_workspace", "hipInit"]
        first = self.library("libfirst.so", names, 41)
        second = self.library("libsecond.so", names, 42)
        outcome = self.python(
            f"copies = CDLL('{first}'), CDLL('{second}')\n"
            f"print('results', [copy[name](0, 0, 0) for name in {names} for copy in copies])"
        )
        self.assertIn(f"results {[41, 42] * len(names)}", outcome.text)

    def test_look_up_does_not_find_what_the_library_lacks(self) -> None:
        library = self.library("libvendor.so", ["ncclAllReduce", "ncclGroupStart"])
        body = (
            'ncclGroupStart(); if (!dlsym(0, "ncclAllReduce") || dlerror()) return 1;'
            'if (dlsym(0, "ncclAllReduceConfig") || !dlerror()) return 2'
        )
        outcome = self.program(body, library)
        self.expect_no_gap(outcome)


if __name__ == "__main__":
    unittest.main()
