#!/usr/bin/env python3
"""What the CUDA stand-ins show the loader, and what differs between CUDA 12 and 13."""

import ctypes
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

FOLDER = Path("tools/probes/racecheck/virtual").absolute()
CORE = FOLDER / "libracecheck_virtual_cuda.so"
STAND_INS = sorted([*FOLDER.glob("libcu*.so.*"), FOLDER / "libnccl.so.2"])
TOOLKIT = Path(sys.argv.pop()) / "lib64"


def exports(library: Path) -> set[str]:
    """With their version nodes."""
    lines = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {words[2] for words in map(str.split, lines.splitlines()) if words[1] != "A"}


class ExportsTest(unittest.TestCase):
    def test_each_exports_its_list_and_nothing_else(self) -> None:
        self.assertEqual(len(STAND_INS), 8)
        self.assertEqual(
            {name for name in exports(CORE) if not name.startswith("nvml")},
            {
                f"racecheck_virtual_{name}"
                for name in ("awaits", "cuda_enter", "label_rows", "substitute")
            },
        )
        for library in STAND_INS:
            stem, _, major = library.name.split(".")
            node = "" if stem in ("libcuda", "libnccl") else f"@@{library.name}"
            lines = Path(f"virtual/cuda/exports/{stem}.txt").read_text().splitlines()
            listed = {w[0] + node for w in map(str.split, lines) if w[1:] in ([], [major])}
            self.assertEqual(exports(library), listed, library.name)

    def test_none_lacks_a_name_of_the_toolkits_own(self) -> None:
        real = [(library, TOOLKIT / library.name) for library in STAND_INS]
        real = [(library, twin) for library, twin in real if twin.exists()]
        self.assertTrue(real)
        for library, twin in real:
            self.assertEqual(exports(twin) - exports(library), set(), library.name)

    def test_nvml_counts_every_device_and_starts_none(self) -> None:
        script = (
            "import ctypes as c; count = c.c_uint();"
            f"c.CDLL('{FOLDER}/libnvidia-ml.so.1').nvmlDeviceGetCount_v2(c.byref(count));"
            "print(count.value); import os; os.environ['CUDA_VISIBLE_DEVICES'] = '2';"
            f"c.CDLL('{FOLDER}/libcudart.so.13').cudaGetDeviceCount(c.byref(count));"
            "print(count.value)"
        )
        variables = os.environ | {"RACECHECK_DEVICES": "3"}
        counts = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
        self.assertEqual(counts.split(), ["3", "1"])

    def test_none_holds_or_needs_abseil_protobuf_or_libstdcxx(self) -> None:
        for library in [CORE, *STAND_INS]:
            for name in (b"absl", b"protobuf", b"libstdc++.so"):
                self.assertFalse(name in library.read_bytes(), (library.name, name))

    def test_both_versions_share_one_device_but_not_one_layout(self) -> None:
        old, new = (ctypes.CDLL(str(FOLDER / f"libcudart.so.{major}")) for major in (12, 13))
        # The offsets of multiProcessorCount and clusterLaunch in each version's header.
        for call, offsets in [
            (old.cudaGetDeviceProperties_v2, (388, 772)),
            (new.cudaGetDeviceProperties, (384, 748)),
        ]:
            words = (ctypes.c_int * 258)()
            self.assertEqual(call(words, 0), 0)
            self.assertEqual([words[offset // 4] for offset in offsets], [132, 1])
        memory = ctypes.c_void_p()
        self.assertEqual(old.cudaMalloc(ctypes.byref(memory), ctypes.c_size_t(4)), 0)
        self.assertEqual(new.cudaFree(memory), 0)

    def test_a_static_runtime_is_told_how_to_relink(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            source = "int cudaFree(void*); int main() { return cudaFree(0) != 0; }"
            program = Path(scratch) / "engine"
            subprocess.run(
                ["gcc", "-xc", "-", "-o", program, f"-L{TOOLKIT}", "-lcudart_static", "-lstdc++"],
                input=source.encode(),
                check=True,
            )
            settings = {"LD_LIBRARY_PATH": str(FOLDER), "RACECHECK_LOG_DIR": scratch}
            self.assertEqual(subprocess.call([program], env=os.environ | settings), 1)
            log = next(Path(scratch).glob("*.rclog")).read_bytes()
        self.assertTrue(b"engine has the CUDA runtime linked statically" in log)
        self.assertTrue(b"-cudart shared" in log)

    def test_the_compilers_are_not_taken_for_a_static_runtime(self) -> None:
        if not (TOOLKIT / "libnvrtc.so").exists() or not (TOOLKIT / "libnvJitLink.so").exists():
            self.skipTest("the toolkit lacks NVRTC or nvJitLink")
        script = f"""
from ctypes import *
handle, ptx = c_void_p(), create_string_buffer(9999)
options = (c_char_p * 1)(b"-arch=sm_90")
nvrtc, linker = CDLL("{TOOLKIT}/libnvrtc.so"), CDLL("{TOOLKIT}/libnvJitLink.so")
assert nvrtc.nvrtcCreateProgram(byref(handle), b"__global__ void k() {{}}", b"k", 0, 0, 0) == 0
assert nvrtc.nvrtcCompileProgram(handle, 1, options) == nvrtc.nvrtcGetPTX(handle, ptx) == 0
assert linker.nvJitLinkCreate(byref(handle), 1, options) == 0
assert linker.nvJitLinkAddData(handle, 2, ptx, c_size_t(len(ptx.value) + 1), b"k") == 0
assert linker.nvJitLinkComplete(handle) == CDLL("libcuda.so.1").cuInit(0) == 0
"""
        with tempfile.TemporaryDirectory() as scratch:
            settings = {"LD_LIBRARY_PATH": str(FOLDER), "RACECHECK_LOG_DIR": scratch}
            subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
            log = next(Path(scratch).glob("*.rclog")).read_bytes()
        self.assertFalse(b"linked statically" in log)


if __name__ == "__main__":
    unittest.main()
