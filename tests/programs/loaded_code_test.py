#!/usr/bin/env python3
"""Usage: loaded_code_test.py TOOLKIT

A kernel's PTX is found however its module was made. See loaded_code.cc.
"""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from running import VIRTUAL, RunCase, racecheck

TOOLKIT = Path(sys.argv.pop())
LIBRARIES = TOOLKIT / "lib64"
SOURCES = {
    "whole.cu": 'extern "C" __global__ void mark(int* out) { out[threadIdx.x] = 7; }',
    "caller.cu": """extern __device__ int value;
        __device__ void put(int* out, int x);
        extern "C" __global__ void mark(int* out) { put(out, value); }""",
    "callee.cu": """__device__ int value = 7;
        __device__ void put(int* out, int x) { out[threadIdx.x] = x; }""",
    "broken.ptx": "this is no PTX",
}
BUILD = f"""
g++ -I{Path.cwd()} -I{TOOLKIT}/include {Path.cwd()}/tests/programs/loaded_code.cc -o program \
  -L{LIBRARIES} -Wl,-rpath,{LIBRARIES} -lnvrtc -lnvJitLink \
  {Path.cwd()}/tools/probes/racecheck/virtual/libcuda.so.1 -Wl,--allow-shlib-undefined
nvcc -arch=sm_90 -rdc=true -ptx whole.cu caller.cu callee.cu
ptxas -arch=sm_90 whole.ptx -o whole.cubin
ptxas -arch=sm_90 -lineinfo whole.ptx -o whole_lines.cubin
ptxas -arch=sm_90 -c caller.ptx -o caller.cubin
ptxas -arch=sm_90 -c callee.ptx -o callee.cubin
ptxas -arch=sm_90 -c -lineinfo caller.ptx -o caller_lines.cubin
ptxas -arch=sm_90 -c -lineinfo callee.ptx -o callee_lines.cubin
nvlink -arch=sm_90 caller_lines.cubin callee.cubin -o half.cubin
nvcc -arch=sm_90 -dc callee.cu
ar rc callee.a callee.o
"""
# As Python's bindings call it: the library is opened by its path, and asked for each function.
COMPILE_TO_FILE = f"""
from ctypes import *
nvrtc, program, size = CDLL("{LIBRARIES}/libnvrtc.so"), c_void_p(), c_size_t()
assert nvrtc.nvrtcCreateProgram(byref(program), open("whole.cu", "rb").read(), b"k", 0, 0, 0) == 0
assert nvrtc.nvrtcCompileProgram(program, 1, (c_char_p * 1)(b"--gpu-architecture=sm_90")) == 0
assert nvrtc.nvrtcGetCUBINSize(program, byref(size)) == 0
cubin = create_string_buffer(size.value)
assert nvrtc.nvrtcGetCUBIN(program, cubin) == 0
open("cached.cubin", "wb").write(cubin.raw)
"""


def run(way: str, offset: int, files: str) -> tuple[int, str]:
    return racecheck(*VIRTUAL, "--", "./program", way, str(offset), *files.split())


class LoadedCodeTest(RunCase):
    @classmethod
    def setUpClass(cls) -> None:
        if not all((LIBRARIES / name).exists() for name in ("libnvrtc.so", "libnvJitLink.so")):
            raise unittest.SkipTest("the toolkit lacks NVRTC or nvJitLink")
        os.chdir(cls.enterClassContext(tempfile.TemporaryDirectory()))
        os.environ["PATH"] = f"{TOOLKIT}/bin:{os.environ['PATH']}"
        for name, text in SOURCES.items():
            Path(name).write_text(text)
        subprocess.run(["sh", "-ec", BUILD], check=True)

    def expect_ptx(self, way: str, files: str) -> None:
        self.expect(run(way, 63, files), 1, "error: write-write race", "bytes [252, 256)")
        self.expect(run(way, 64, files), 0)

    def test_a_plain_cubin_has_none(self) -> None:
        for way in ("file", "cuLink"):
            for offset in (63, 64):
                self.expect(run(way, offset, "whole.cubin"), 3, "possible", "no PTX")

    def test_a_cubin_with_line_information(self) -> None:
        self.expect_ptx("file", "whole_lines.cubin")

    def test_the_drivers_linker(self) -> None:
        self.expect_ptx("cuLink", "whole.ptx")
        for callee in ("callee.ptx", "callee.o", "callee.a", "callee_lines.cubin"):
            with self.subTest(callee):
                self.expect_ptx("cuLink", "caller.ptx " + callee)

    def test_a_unit_without_ptx_leaves_the_launch_unchecked(self) -> None:
        self.expect(run("file", 64, "half.cubin"), 3, "unchecked")
        self.expect(run("cuLink", 64, "caller.ptx callee.cubin"), 3, "unchecked")
        self.expect(run("cuLink", 64, "caller.cubin callee.ptx"), 3, "what another unit defines")

    def test_the_drivers_linker_refuses_bad_input(self) -> None:
        self.expect(run("cuLink", 0, "absent.ptx"), 3, "API call failed (301)")
        result = run("cuLink", 0, "whole.ptx broken.ptx")
        self.expect(result, 3, "API call failed (218)", "broken.ptx: not a program")

    def test_nvrtc(self) -> None:
        self.expect_ptx("nvrtc", "whole.cu")

    def test_nvjitlink(self) -> None:
        self.expect_ptx("nvJitLink", "caller.ptx callee.ptx")

    def test_nvjitlink_with_link_time_optimization(self) -> None:
        self.expect_ptx("nvJitLink", "caller.cu callee.cu")

    def test_a_cubin_that_an_earlier_process_got_through_dlsym(self) -> None:
        result = racecheck(*VIRTUAL, "--", sys.executable, "-c", COMPILE_TO_FILE)
        self.assertTrue(Path("cached.cubin").exists(), result[1])
        self.expect_ptx("file", "cached.cubin")

    def test_a_compiler_that_is_not_loaded_is_not_found(self) -> None:
        script = "import ctypes; print(hasattr(ctypes.CDLL(None), 'nvrtcCompileProgram'))"
        self.expect(racecheck(*VIRTUAL, "--", sys.executable, "-c", script), 3, "False")


if __name__ == "__main__":
    unittest.main()
