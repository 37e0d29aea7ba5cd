#include "kernels/gemm/tile.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <vector>

#include "kernels/numeric.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace racecheck::kernels {

void MultiplyTilePortable(const Matrix& in, const Matrix& weight, Tile& tile) {
  thread_local std::vector<float> widened;
  widened.resize(weight.cols);
  for (int64_t j = 0; j < weight.rows; ++j) {
    WidenRow(weight, j, widened.data());
    for (int64_t i = 0; i < in.rows; ++i) tile[i][j] = Dot(in.Row(i), widened.data(), in.cols);
  }
}

#ifdef __x86_64__

// Only these functions use the wider instructions, so the program starts on any x86-64.
#define RACECHECK_AVX2 __attribute__((target("avx2,fma,f16c")))

namespace {

template <DType kType>
using Stored = std::conditional_t<kType == DType::kF32, float, uint16_t>;

template <DType kType>
RACECHECK_AVX2 __m256 LoadLanes(const Stored<kType>* from) {
  if constexpr (kType == DType::kF32) {
    return _mm256_loadu_ps(from);
  } else {
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    if constexpr (kType == DType::kF16) return _mm256_cvtph_ps(bits);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
  }
}

template <DType kType>
float LoadOne(Stored<kType> stored) {
  if constexpr (kType == DType::kF32) {
    return stored;
  } else {
    return kType == DType::kF16 ? F16ToFloat(stored) : Bf16ToFloat(stored);
  }
}

// Lane j of the result is the sum of all the lanes of sums[j].
RACECHECK_AVX2 __m128 SumLanes(const __m256* sums) {
  const __m256 halves =
      _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
  return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

template <DType kType, int kRows>
RACECHECK_AVX2 void Multiply(const Matrix& in, const Matrix& weight, Tile& tile) {
  std::array<const float*, kRows> x;
  std::array<const Stored<kType>*, kTileCols> w;
  for (int i = 0; i < kRows; ++i) x[i] = in.Row(i);
  // A ragged tile repeats its last weight row; the caller ignores those results.
  for (int j = 0; j < kTileCols; ++j) {
    w[j] = weight.Row<Stored<kType>>(std::min<int64_t>(j, weight.rows - 1));
  }
  // std::array would drop the vector type's attributes.
  __m256 sums[kRows][kTileCols] = {};  // NOLINT(modernize-avoid-c-arrays)
  const int64_t whole = in.cols / kLanes * kLanes;
  for (int64_t k = 0; k < whole; k += kLanes) {
    for (int j = 0; j < kTileCols; ++j) {
      const __m256 weights = LoadLanes<kType>(w[j] + k);
      for (int i = 0; i < kRows; ++i) {
        sums[i][j] = _mm256_fmadd_ps(_mm256_loadu_ps(x[i] + k), weights, sums[i][j]);
      }
    }
  }
  for (int i = 0; i < kRows; ++i) _mm_storeu_ps(tile[i].data(), SumLanes(sums[i]));
  for (int64_t k = whole; k < in.cols; ++k) {
    for (int i = 0; i < kRows; ++i) {
      for (int j = 0; j < kTileCols; ++j) {
        tile[i][j] = std::fma(x[i][k], LoadOne<kType>(w[j][k]), tile[i][j]);
      }
    }
  }
}

template <DType kType>
void MultiplyAnyRows(const Matrix& in, const Matrix& weight, Tile& tile) {
  constexpr std::array kByRows = {Multiply<kType, 1>, Multiply<kType, 2>, Multiply<kType, 3>};
  static_assert(kByRows.size() == kTileRows);
  kByRows[in.rows - 1](in, weight, tile);
}

bool DetectAvx2() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __builtin_cpu_supports("avx2") != 0 && __builtin_cpu_supports("fma") != 0 &&
         __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

}  // namespace

bool ProcessorHasAvx2() {
  static const bool has_avx2 = DetectAvx2();
  return has_avx2;
}

void MultiplyTileAvx2(const Matrix& in, const Matrix& weight, Tile& tile) {
  if (weight.type == DType::kF32) {
    MultiplyAnyRows<DType::kF32>(in, weight, tile);
  } else if (weight.type == DType::kF16) {
    MultiplyAnyRows<DType::kF16>(in, weight, tile);
  } else {
    MultiplyAnyRows<DType::kBF16>(in, weight, tile);
  }
}

#else

bool ProcessorHasAvx2() { return false; }

void MultiplyTileAvx2(const Matrix& in, const Matrix& weight, Tile& tile) {
  MultiplyTilePortable(in, weight, tile);
}

#endif

}  // namespace racecheck::kernels
