#!/usr/bin/env python3
"""Checks that each probe shows a process only its entry points, and needs only glibc."""

import re
import subprocess
import unittest
from pathlib import Path

from harness import PROBES

HIP = r"_?_?hip\w+|_Z\w*hip\w*(Surface|LaunchKernel)\w*"

# By the start of the file's name. The common probe also has whatever libc has.
ENTRY_POINTS = {
    "libracecheck_probe.": r"_ZNK?9racecheck5probe\w+|racecheck_probe_\w+|InitializeInjectionNvtx2"
    r"|GOMP_\w+|ompt_start_tool",
    "libracecheck_cupti.": r"InitializeInjection",
    "libracecheck_libraries.": HIP + r"|(nccl|cublas|rocblas_|roctx)\w+|cuptiFinalize",
    "libracecheck_mpi.": r"P?MPI_\w+",
    "libracecheck_compilers.": r"nvrtcCompileProgram|_?_?nvJitLinkCreate\w*",
    "libracecheck_no_profiler.": r"cupti\w+",
    "libracecheck_virtual_": r"racecheck_virtual_\w+|nvml\w+",
    "libnvidia-ml.": r"",
    "libamdhip64.": HIP,
    "libcu": r"_?_?cu\w+",
    "libnccl.": r"p?nccl\w+",
}
MAY_NEED = r"lib(c|m)\.so\.6|ld-linux.*|libracecheck_\w+\.so"


def exports(library: Path) -> set[str]:
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    rows = [line.split() for line in listing.splitlines()]
    return {name.split("@")[0] for _, kind, name in rows if kind != "A"}  # Those are versions.


class ExportsTest(unittest.TestCase):
    def test_each_library(self) -> None:
        libc = subprocess.check_output(["gcc", "-print-file-name=libc.so.6"], text=True).strip()
        libraries = sorted(PROBES.rglob("lib*"))
        self.assertIn(PROBES / "libracecheck_probe.so", libraries)
        for library in libraries:
            with self.subTest(library.name):
                [pattern] = [
                    v for start, v in ENTRY_POINTS.items() if library.name.startswith(start)
                ]
                names = exports(library)
                self.assertEqual(bool(names), bool(pattern))
                if library.name == "libracecheck_probe.so":
                    names -= exports(Path(libc))
                self.assertEqual([name for name in names if not re.fullmatch(pattern, name)], [])
                headers = subprocess.check_output(["objdump", "-p", library], text=True)
                for needed in re.findall(r"NEEDED +(\S+)", headers):
                    self.assertRegex(needed, MAY_NEED)

    def test_hips_stand_in_has_all_that_the_installed_runtime_has(self) -> None:
        real = sorted(Path("/usr/lib").glob("*/libamdhip64.so.?"))
        if not real:
            self.skipTest("libamdhip64 is not installed")
        wanted = {name for name in exports(real[-1]) if "hip" in name}
        self.assertEqual(wanted - exports(PROBES / "virtual" / real[-1].name), set())


if __name__ == "__main__":
    unittest.main()
