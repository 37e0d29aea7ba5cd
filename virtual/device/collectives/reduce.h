// Reduces the ranks' arrays to one, in the order of the ranks.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "capture/api/blas/formula.h"

namespace racecheck::virtual_gpu {

// As ncclRedOp_t.
enum class Reduction : std::uint8_t { kSum, kProduct, kMaximum, kMinimum, kAverage };

struct Contribution {
  api::Address address = 0;
  std::optional<std::uint64_t> factor;  // The bits of a number that multiplies each element first.
};

inline constexpr std::int64_t kMostToReduce = 1024;  // Elements at once.

// Integers wrap. Floats of under 32 bits are widened to 32, and rounded once at the end.
void Reduce(api::Number type, Reduction reduction, std::span<const Contribution> ranks,
            std::int64_t count, api::Address to);

}  // namespace racecheck::virtual_gpu
