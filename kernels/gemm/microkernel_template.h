// The microkernels, written once for any instruction set. A file that includes this first defines
// RACECHECK_GEMM_TARGET as the attribute that enables its instructions, so that no other function
// gets them and the program starts on any processor. `Ops` gives the vector type and its steps.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/gemm/microkernel.h"

namespace racecheck::kernels::gemm {

enum class Source : uint8_t { kCopied, kInPlace };

template <typename Ops, DType kType, Source kSource, int kRows>
RACECHECK_GEMM_TARGET void Multiply(const MicroArguments& arguments) {
  constexpr int kColumns = Ops::kColumns;
  constexpr int64_t kStepBytes = Ops::kLanes * SizeOf(kType);
  // std::array would drop the vector type's attributes.
  typename Ops::Vector sums[kRows][kColumns] = {};
  const float* in = arguments.in;
  const int64_t end = arguments.steps * kStepBytes;
  for (int64_t at = 0; at < end; at += kStepBytes, in += kRows * Ops::kLanes) {
    if constexpr (kSource == Source::kCopied) {
      __builtin_prefetch(reinterpret_cast<const void*>(arguments.ahead + at), 0, 2);
    }
    typename Ops::Vector inputs[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      inputs[i] = Ops::template Load<DType::kF32>(in + i * Ops::kLanes);
    }
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j) {
      const std::byte* from = arguments.weight[j] + at;
      if constexpr (kSource == Source::kInPlace) {
        const uintptr_t later = reinterpret_cast<uintptr_t>(from) + arguments.ahead;
        __builtin_prefetch(reinterpret_cast<const void*>(later), 0, 2);
      }
      const typename Ops::Vector weights = Ops::template Load<kType>(from);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) sums[i][j] = Ops::MultiplyAdd(inputs[i], weights, sums[i][j]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    Ops::AddTotals(sums[i], arguments.sums + i * arguments.sums_stride);
  }
}

template <typename Ops, DType kType>
RACECHECK_GEMM_TARGET void WidenVectors(const std::byte* from, int64_t count, float* out,
                                        int64_t out_stride) {
  constexpr int64_t kStepBytes = Ops::kLanes * SizeOf(kType);
  for (; count >= Ops::kLanes; count -= Ops::kLanes, from += kStepBytes, out += out_stride) {
    const typename Ops::Vector values = Ops::template Load<kType>(from);
    std::memcpy(out, &values, sizeof values);
  }
  if (count == 0) return;
  std::array<std::byte, kStepBytes> padded{};
  std::memcpy(padded.data(), from, count * SizeOf(kType));
  const typename Ops::Vector values = Ops::template Load<kType>(padded.data());
  std::memcpy(out, &values, sizeof values);
}

template <typename Ops, DType kType, Source kSource>
constexpr Microkernels::ByRows ByRows() {
  return {Multiply<Ops, kType, kSource, 1>, Multiply<Ops, kType, kSource, 2>,
          Multiply<Ops, kType, kSource, 3>, Multiply<Ops, kType, kSource, std::min(4, Ops::kRows)>};
}

template <typename Ops, DType kType>
constexpr Microkernels kMicrokernels = {Ops::kLanes,
                                        Ops::kRows,
                                        Ops::kColumns,
                                        ByRows<Ops, DType::kF32, Source::kCopied>(),
                                        ByRows<Ops, kType, Source::kInPlace>(),
                                        WidenVectors<Ops, kType>};

template <typename Ops>
const Microkernels& MicrokernelsFor(DType type) {
  if (type == DType::kF16) return kMicrokernels<Ops, DType::kF16>;
  if (type == DType::kBF16) return kMicrokernels<Ops, DType::kBF16>;
  return kMicrokernels<Ops, DType::kF32>;
}

}  // namespace racecheck::kernels::gemm
