#!/usr/bin/env python3
"""Usage: names_test.py TOOLKIT

What reports call the things in a program that nvcc has built, with no -g.
"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

from running import VIRTUAL, RunCase, racecheck

NVCC = [f"{sys.argv.pop()}/bin/nvcc", "-cudart=shared", "-Xlinker=--allow-shlib-undefined"]

# nvcc puts a hash of the source's path into the name of `add`, and so into the kernel's.
STATIC_ARGUMENT = """
static __device__ float add(float a) { return a + 1; }
template <float (*op)(float)>
__global__ void apply(float* x) { x[threadIdx.x] = op(x[threadIdx.x]); }
int main() {
  float* x;
  cudaStream_t a, b;
  cudaMalloc(&x, 1024);
  cudaStreamCreate(&a);
  cudaStreamCreate(&b);
  apply<add><<<1, 256, 0, a>>>(x);
  cudaMemsetAsync(x, 0, 1024, b);
  return cudaDeviceSynchronize();
}
"""
LIBRARY = """
void* pool_alloc_block() { void* x; cudaMalloc(&x, 64); return x; }
cudaStream_t CreateStream() { cudaStream_t s; cudaStreamCreate(&s); return s; }
template <int kDepth>
void descend(void* x, cudaStream_t s) {
  if constexpr (kDepth == 0) cudaMemsetAsync(x, 0, 64, s); else descend<kDepth - 1>(x, s);
}
void zero(void* x, cudaStream_t s) { descend<15>(x, s); }
"""
USER = """
struct CUstream_st;
void* pool_alloc_block();
CUstream_st* CreateStream();
void zero(void*, CUstream_st*);
void* allocate_cache() { return pool_alloc_block(); }
void warm_up(void* cache) { zero(cache, CreateStream()); }
void reset(void* cache) { zero(cache, CreateStream()); }
int main() { void* cache = allocate_cache(); warm_up(cache); reset(cache); }
"""
BOUND = ", taken to stay inside the allocation"
GATHER = """
struct Rows { int count; const float* from; };
template <class T, int kStep>
__global__ void gather(T* to, Rows rows, const int* index) { to[0] = rows.from[index[0] * kStep]; }
__global__ void scatter(float* to, const int* index) { to[index[0]] = 1; }
__global__ void pick(int* index) { index[0] = 0; }
int main() {
  float *x, *y;
  int* index;
  cudaStream_t a, b;
  cudaMalloc(&x, 64); cudaMalloc(&y, 64); cudaMalloc(&index, 4);
  cudaStreamCreate(&a); cudaStreamCreate(&b);
  pick<<<1, 1>>>(index);
  scatter<<<1, 1>>>(x, index);
  for (int i = 0; i < 3; ++i) gather<float, 2><<<1, 1, 0, a>>>(y, {1, x}, index);
  cudaMemsetAsync(x + 8, 0, 4, b);
  return cudaDeviceSynchronize();
}
"""


def build(path: Path, source: str, *flags: str) -> str:
    path.parent.mkdir(exist_ok=True)
    path.write_text(source)
    subprocess.run(
        [*NVCC, "-arch=compute_90", path, "-o", path.with_suffix(""), *flags], check=True
    )
    return str(path.with_suffix(""))


class NamesTest(RunCase):
    def setUp(self) -> None:
        super().setUp()
        os.chdir(self.folder)

    def test_a_baseline_holds_in_another_build_folder(self) -> None:
        here, there = (build(self.folder / name / "app.cu", STATIC_ARGUMENT) for name in "ab")
        self.expect(racecheck(*VIRTUAL, "--", here), 1, " apply<&add> ", "`buffer of main`")
        self.expect(racecheck(*VIRTUAL, "--write-baseline=known", "--", here), 0)
        self.expect(racecheck(*VIRTUAL, "--baseline=known", "--", there), 0, "2 in the baseline")

    def test_symbols_lead_out_of_a_deep_library(self) -> None:
        library = build(self.folder / "libdeep.so.cu", LIBRARY, "-shared", "-Xcompiler=-fPIC")
        self.expect(
            racecheck(*VIRTUAL, "--", build(self.folder / "user.cc", USER, library)),
            1,
            "race on `buffer of allocate_cache`",
            "device 0, stream of warm_up\n",
            "from zero (libdeep.so, and 15 frames below it)\n",
            "from reset\n",
        )

    def test_lists_inexact_kernels_with_rules_that_load(self) -> None:
        run = [*VIRTUAL, "--list-inexact", "--execute=never"]
        program = build(self.folder / "app.cu", GATHER)
        self.expect(listed := racecheck(*run, "--", program), 3, "not exact: 2 kernels")
        rules = listed[1][listed[1].index("  racecheck rules 1") :].split("\n\n")[0]
        self.assertEqual(
            [line.strip() for line in rules.splitlines()[1:]],
            [
                "# 3 launches of `gather<float, 2>`: its address depends on a loaded index" + BOUND,
                '"gather<float, 2>" arg1[8:16] read anywhere',
                "# 1 launch of `scatter`: its address depends on a loaded index" + BOUND,
                "scatter arg0 write anywhere",
            ],
        )
        Path("rules").write_text(rules)
        self.expect(racecheck(*run, "--rules=rules", "--", program), 3, "possible read-write")
        Path("rules").write_text(rules.replace("anywhere", "4"))
        self.expect(racecheck(*run, "--rules=rules", "--", program), 0, "footprint was exact")


if __name__ == "__main__":
    unittest.main()
