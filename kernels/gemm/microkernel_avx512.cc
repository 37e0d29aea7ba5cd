#ifdef __x86_64__

// GCC 12 warns of the undefined vectors that its own AVX-512 intrinsics start from.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define RACECHECK_GEMM_TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma")))
#include "kernels/gemm/microkernel_template.h"

namespace racecheck::kernels::gemm {
namespace {

// Twenty-four sums, four inputs and one weight take 29 of the 32 registers.
struct Avx512 {
  using Vector = __m512;
  static constexpr int kLanes = 16;
  static constexpr int kRegisters = 32;
  static constexpr int kRows = 4;
  static constexpr int kColumns = 6;

  template <DType kType>
  RACECHECK_GEMM_TARGET static Vector Load(const void* from) {
    if constexpr (kType == DType::kF32) {
      return _mm512_loadu_ps(from);
    } else {
      const __m256i bits = _mm256_loadu_si256(static_cast<const __m256i*>(from));
      if constexpr (kType == DType::kF16) return _mm512_cvtph_ps(bits);
      // One permutation puts element i in the upper half of lane i, and 0 in the lower.
      const __m512i sources = _mm512_slli_epi32(
          _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), 16);
      return _mm512_castsi512_ps(
          _mm512_maskz_permutexvar_epi16(0xAAAAAAAA, sources, _mm512_castsi256_si512(bits)));
    }
  }

  RACECHECK_GEMM_TARGET static Vector MultiplyAdd(Vector a, Vector b, Vector sum) {
    return _mm512_fmadd_ps(a, b, sum);
  }

  // Within each quarter: a0 + a2, a1 + a3, b0 + b2, b1 + b3.
  RACECHECK_GEMM_TARGET static Vector FoldPairs(Vector a, Vector b) {
    return _mm512_shuffle_ps(a, b, 0x44) + _mm512_shuffle_ps(a, b, 0xEE);
  }
  // Within each quarter: a0 + a1, a2 + a3, b0 + b1, b2 + b3.
  RACECHECK_GEMM_TARGET static Vector FoldNeighbours(Vector a, Vector b) {
    return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xDD);
  }
  RACECHECK_GEMM_TARGET static __m128 FoldQuarters(Vector a) {
    const __m256 halves = _mm512_castps512_ps256(a) + _mm512_extractf32x8_ps(a, 1);
    return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
  }

  // Adds 0 to the two floats after the six totals.
  RACECHECK_GEMM_TARGET static void AddTotals(const Vector* sums, float* out) {
    const __m128 first =
        FoldQuarters(FoldNeighbours(FoldPairs(sums[0], sums[1]), FoldPairs(sums[2], sums[3])));
    const __m128 last = FoldQuarters(FoldNeighbours(FoldPairs(sums[4], sums[5]), Vector{}));
    _mm_storeu_ps(out, _mm_loadu_ps(out) + first);
    _mm_storeu_ps(out + 4, _mm_loadu_ps(out + 4) + last);
  }
};

}  // namespace

const Microkernels& Avx512Microkernels(DType type) { return MicrokernelsFor<Avx512>(type); }

}  // namespace racecheck::kernels::gemm

#endif
