#include "virtual/device/collectives/reduce.h"

#include <cmath>
#include <cstring>
#include <functional>
#include <type_traits>

#include "virtual/device/blas/numbers.h"

namespace racecheck::virtual_gpu {
namespace {

using api::Number;

// Unsigned arithmetic wraps.
template <typename T>
using Operand = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

template <typename T>
void Load(const Line& from, T* to) {
  if constexpr (std::is_integral_v<T>) {
    std::memcpy(to, reinterpret_cast<const void*>(from.address), from.count * sizeof(T));
  } else {
    Widen(from, to);
  }
}

template <typename T>
void Combine(Reduction reduction, const T* next, std::int64_t count, T* results) {
  const auto each = [&](auto combine) {
    for (std::int64_t i = 0; i < count; ++i)
      results[i] = static_cast<T>(combine(results[i], next[i]));
  };
  // A NaN counts only if all are, as for fmax.
  const auto larger = [](T a, T b) { return b > a || std::isnan(a) ? b : a; };
  const auto smaller = [](T a, T b) { return b < a || std::isnan(a) ? b : a; };
  if (reduction == Reduction::kMaximum) return each(larger);
  if (reduction == Reduction::kMinimum) return each(smaller);
  if (reduction == Reduction::kProduct) return each(std::multiplies<Operand<T>>());
  each(std::plus<Operand<T>>());
}

template <typename T>
void ReduceAs(Line line, Reduction reduction, std::span<const Contribution> ranks) {
  const std::int64_t count = line.count;
  T results[kMostToReduce] = {};
  T next[kMostToReduce];
  for (const Contribution& rank : ranks) {
    T* values = &rank == ranks.data() ? results : next;
    Load({line.type, rank.address, line.step_bytes, count}, values);
    if (rank.factor) {
      T factor;
      Load({line.type, reinterpret_cast<api::Address>(&*rank.factor), line.step_bytes, 1}, &factor);
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = static_cast<T>(std::multiplies<Operand<T>>()(values[i], factor));
      }
    }
    if (values == next) Combine(reduction, next, count, results);
  }
  if (reduction == Reduction::kAverage) {
    const auto divisor = static_cast<int>(ranks.size());
    for (std::int64_t i = 0; i < count; ++i) results[i] = static_cast<T>(results[i] / divisor);
  }
  if constexpr (std::is_integral_v<T>) {
    std::memcpy(reinterpret_cast<void*>(line.address), results, count * sizeof(T));
  } else {
    Narrow(results, line);
  }
}

}  // namespace

void Reduce(Number type, Reduction reduction, std::span<const Contribution> ranks,
            std::int64_t count, api::Address to) {
  const Line line = {type, to, BytesOf(type), count};
  switch (type) {
      // clang-format off
    case Number::kI8:  return ReduceAs<std::int8_t>(line, reduction, ranks);
    case Number::kU8:  return ReduceAs<std::uint8_t>(line, reduction, ranks);
    case Number::kI32: return ReduceAs<std::int32_t>(line, reduction, ranks);
    case Number::kU32: return ReduceAs<std::uint32_t>(line, reduction, ranks);
    case Number::kI64: return ReduceAs<std::int64_t>(line, reduction, ranks);
    case Number::kU64: return ReduceAs<std::uint64_t>(line, reduction, ranks);
    case Number::kF64: return ReduceAs<double>(line, reduction, ranks);
    default:           return ReduceAs<float>(line, reduction, ranks);
      // clang-format on
  }
}

}  // namespace racecheck::virtual_gpu
