#ifdef __x86_64__

#include <immintrin.h>

#define RACECHECK_GEMM_TARGET __attribute__((target("avx2,fma,f16c")))
#include "kernels/gemm/microkernel_template.h"

namespace racecheck::kernels::gemm {
namespace {

// Twelve sums, three inputs and one weight fill the sixteen registers.
struct Avx2 {
  using Vector = __m256;
  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 16;
  static constexpr int kRows = 3;
  static constexpr int kColumns = 4;

  template <DType kType>
  RACECHECK_GEMM_TARGET static Vector Load(const void* from) {
    if constexpr (kType == DType::kF32) {
      return _mm256_loadu_ps(static_cast<const float*>(from));
    } else {
      const __m128i bits = _mm_loadu_si128(static_cast<const __m128i*>(from));
      if constexpr (kType == DType::kF16) return _mm256_cvtph_ps(bits);
      return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
    }
  }

  RACECHECK_GEMM_TARGET static Vector MultiplyAdd(Vector a, Vector b, Vector sum) {
    return _mm256_fmadd_ps(a, b, sum);
  }

  RACECHECK_GEMM_TARGET static void AddTotals(const Vector* sums, float* out) {
    const __m256 halves =
        _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
    const __m128 totals = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
    _mm_storeu_ps(out, _mm_loadu_ps(out) + totals);
  }
};

}  // namespace

const Microkernels& Avx2Microkernels(DType type) { return MicrokernelsFor<Avx2>(type); }

}  // namespace racecheck::kernels::gemm

#endif
