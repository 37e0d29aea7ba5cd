// The microkernels, written once for any instruction set. A file that includes this first defines
// RACECHECK_GEMM_TARGET as the attribute that enables its instructions, so that no other function
// gets them and the program starts on any processor. `Ops` gives the vector type and its steps.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/gemm/microkernel.h"

namespace racecheck::kernels::gemm {

enum class Source : uint8_t { kCopied, kInPlace };

// Into L2, which keeps more misses in flight than L1 does.
__attribute__((always_inline)) inline void Prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Memory streams fastest when a cache line's loads follow each other, so a row in place gets up to
// a line at each turn, if the registers can hold that much of the inputs.
template <typename Ops, DType kType, Source kSource, int kRows>
constexpr int StepsInATurn() {
  constexpr int kLineBytes = 64;
  constexpr int kInLine = kLineBytes / (Ops::kLanes * SizeOf(kType));
  constexpr unsigned kInRegisters = (Ops::kRegisters - 1) / kRows - Ops::kColumns;
  return kSource == Source::kCopied ? 1 : std::min<int>(kInLine, std::bit_floor(kInRegisters));
}

// Adds whole turns of `kSteps` steps, from step `first` on. Returns the step after the last.
template <typename Ops, DType kType, Source kSource, int kRows, int kSteps>
RACECHECK_GEMM_TARGET __attribute__((always_inline)) inline int64_t AddTurns(
    const MicroArguments& arguments, int64_t first,
    typename Ops::Vector (&sums)[kRows][Ops::kColumns]) {
  constexpr int64_t kStepBytes = Ops::kLanes * SizeOf(kType);
  const int64_t last = first + (arguments.steps - first) / kSteps * kSteps;
  const float* in = arguments.in + first * kRows * Ops::kLanes;
  uintptr_t ahead = arguments.ahead + first * arguments.ahead_step;
  for (int64_t at = first * kStepBytes; at < last * kStepBytes; at += kSteps * kStepBytes) {
    if constexpr (kSource == Source::kCopied) Prefetch(ahead);
    typename Ops::Vector inputs[kSteps * kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kSteps * kRows; ++i, in += Ops::kLanes) {
      inputs[i] = Ops::template Load<DType::kF32>(in);
    }
#pragma GCC unroll 8
    for (int j = 0; j < Ops::kColumns; ++j) {
      const std::byte* row = arguments.weight[j];
      if constexpr (kSource == Source::kInPlace) Prefetch(reinterpret_cast<uintptr_t>(row) + ahead);
#pragma GCC unroll 8
      for (int step = 0; step < kSteps; ++step) {
        const auto weights = Ops::template Load<kType>(row + at + step * kStepBytes);
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) {
          sums[i][j] = Ops::MultiplyAdd(inputs[step * kRows + i], weights, sums[i][j]);
        }
      }
    }
    ahead += kSteps * arguments.ahead_step;
  }
  return last;
}

template <typename Ops, DType kType, Source kSource, int kRows>
RACECHECK_GEMM_TARGET void Multiply(const MicroArguments& arguments) {
  constexpr int kSteps = StepsInATurn<Ops, kType, kSource, kRows>();
  // std::array would drop the vector type's attributes.
  typename Ops::Vector sums[kRows][Ops::kColumns] = {};
  const int64_t done = AddTurns<Ops, kType, kSource, kRows, kSteps>(arguments, 0, sums);
  if (kSteps > 1) AddTurns<Ops, kType, kSource, kRows, 1>(arguments, done, sums);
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
