#!/usr/bin/env python3
"""Usage: build_test.py TOOLKIT

`racecheck build` with the real nvcc, Make and CMake.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from running import RACECHECK, VIRTUAL, RunCase, racecheck

TOOLKIT = Path(sys.argv.pop())
LIBRARIES = TOOLKIT / "lib64"
os.environ["PATH"] = f"{TOOLKIT}/bin:{os.environ['PATH']}"
os.environ.pop("LD_LIBRARY_PATH", None)

# It needs no header, and so compiles quickly.
MAIN = """
extern "C" int cudaMalloc(void**, unsigned long), cudaMemset(void*, int, unsigned long);
extern "C" int puts(const char*);
int main() {
  void* memory = nullptr;
  cudaMalloc(&memory, 4);
  puts(cudaMemset(memory, 0, 4) == 0 ? "started with a device" : "started with none");
}
"""
KERNEL = """
#include <cstdio>
__global__ void nothing() {}
int main() {
  nothing<<<1, 1>>>();
  puts(cudaDeviceSynchronize() == 0 ? "started with a device" : "started with none");
}
"""
LINK = f"g++ main.cc -o app -L{LIBRARIES}"
IDLE = "nothing was linked"


def build(command: str) -> tuple[int, str]:
    return racecheck("build", "--", *shlex.split(command))


def is_shared(program: str) -> bool:
    return "[libcudart.so" in subprocess.check_output(["readelf", "-d", program], text=True)


class BuildTest(RunCase):
    def setUp(self) -> None:
        super().setUp()
        os.chdir(self.folder)
        Path("main.cc").write_text(MAIN)
        Path("kernel.cu").write_text(KERNEL)

    def expect_shared(self, command: str, *programs: str) -> None:
        code, output = build(command)
        self.assertEqual(code, 0, output)
        self.assertNotIn("racecheck:", output)
        for program in programs or ["./app"]:
            self.assertTrue(is_shared(program), program)
            self.assertIn("started with", subprocess.check_output([program], text=True))
            self.expect(racecheck(*VIRTUAL, "--", program), 0, "started with a device")

    def test_nvcc(self) -> None:
        self.expect_shared("nvcc kernel.cu -o app")
        for runtime in ("static", "shared"):
            self.expect(build(f"nvcc -cudart {runtime} main.cc -o app"), 0)
            self.assertTrue(is_shared("app"))

    def test_make_relinks_only_what_is_out_of_date(self) -> None:
        Path("Makefile").write_text(f"app: main.cc\n\t{LINK} -lcudart_static\n")
        subprocess.run(["make", "-s"], check=True)
        self.expect(build("make"), 0, IDLE)
        self.assertFalse(is_shared("app"))
        os.remove("app")
        self.expect_shared("make")

    def test_each_way_to_name_the_runtime(self) -> None:
        Path("a 'b' \\c").mkdir()
        for name in ["libcudart_static.a", *(f.name for f in LIBRARIES.glob("libcudart.so.*"))]:
            Path("a 'b' \\c", name).symlink_to(LIBRARIES / name)
        Path("response").write_text("\"a 'b' \\\\c/libcudart_static.a\"")
        for words in [
            "-l:libcudart_static.a",
            "-Wl,-l,cudart_static",
            "-Wl,-static -lcudart_static -Wl,-Bdynamic",
            "-lcudart_static -Wl,--exclude-libs,libcudart_static.a",
            f"{LIBRARIES}/libcudart_static.a -flto",
            "@response",
        ]:
            with self.subTest(words):
                self.expect_shared(f"{LINK} {words}")

    def test_other_linkers_and_compilers(self) -> None:
        for tool, command in {
            "ld.gold": LINK + " -fuse-ld=gold",
            "ld.lld": LINK + " -fuse-ld=lld",
            "clang++": LINK.replace("g++", "clang++"),
            RACECHECK: f"{RACECHECK} build -- {LINK}",
        }.items():
            if shutil.which(tool):
                with self.subTest(tool):
                    self.expect(build(command + " -lcudart_static"), 0)
                    self.assertTrue(is_shared("app"))

    def test_cmake_whether_or_not_it_was_configured_so(self) -> None:
        Path("CMakeLists.txt").write_text("""
            cmake_minimum_required(VERSION 3.18)
            project(app CXX)
            enable_language(CUDA)
            find_package(CUDAToolkit REQUIRED)
            add_executable(kernel kernel.cu)
            add_executable(host main.cc)
            target_link_libraries(host CUDA::cudart_static)""")
        configure = "cmake -S . -DCMAKE_CUDA_ARCHITECTURES=90-virtual -B "
        subprocess.run(shlex.split(configure + "plain"), check=True, stdout=subprocess.DEVNULL)
        self.expect(build(configure + "wrapped"), 0)
        for folder in ("plain", "wrapped"):
            self.expect_shared("cmake --build " + folder, folder + "/kernel", folder + "/host")

    def test_a_link_that_cannot_change_is_named(self) -> None:
        self.expect(build(LINK + " -static -lcudart_static"), 0, "-static or -r allows no")
        shutil.copy(LIBRARIES / "libcudart_static.a", ".")
        self.expect(build(LINK + " libcudart_static.a"), 0, "no libcudart.so was found")
        self.assertFalse(is_shared("app"))

    def test_passes_on_how_the_command_ended(self) -> None:
        self.assertEqual(build("sh -c 'exit 7'"), (7, ""))
        self.expect(build("sh -c 'kill -TERM $$'"), 128 + signal.SIGTERM)
        self.expect(build(LINK), 1, "undefined reference")
        self.expect(build("no-such-tool"), 2, "not on PATH")
        self.expect(build(""), 2, "no build was given")

    def test_passes_a_signal_on_and_leaves_nothing_behind(self) -> None:
        Path("scratch").mkdir()
        script = "trap 'exit 9' TERM; echo; while :; do sleep 0.05; done"
        with subprocess.Popen(
            [RACECHECK, "build", "--", "sh", "-c", script],
            stdout=subprocess.PIPE,
            env=os.environ | {"TMPDIR": "scratch"},
        ) as process:
            assert process.stdout is not None
            process.stdout.readline()
            process.terminate()
        self.assertEqual(process.returncode, 9)
        self.assertEqual(os.listdir("scratch"), [])


if __name__ == "__main__":
    unittest.main()
