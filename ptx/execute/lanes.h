// Turns a function of one thread's values into the handler of an op.
//
// Each is a plain loop over the lanes, which the compiler vectorises once for each Simd.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ptx/execute/warp.h"

namespace racecheck::execute {

// A predicate is a bool.
template <typename Value>
inline constexpr uint32_t kBitsOf = std::is_same_v<Value, bool> ? 1 : 8 * sizeof(Value);

template <typename Value>
using LaneOf = std::conditional_t<sizeof(Value) == 8, uint64_t, uint32_t>;

template <typename Lane>
inline constexpr auto kLaneBits = [] {
  std::array<Lane, kLanes> bits;
  for (uint32_t lane = 0; lane < kLanes; ++lane) bits[lane] = Lane{1} << lane;
  return bits;
}();

template <typename Value>
Value FromLane(LaneOf<Value> lane) {
  if constexpr (std::is_floating_point_v<Value>) {
    return std::bit_cast<Value>(lane);
  } else {
    return static_cast<Value>(lane);
  }
}

// A narrow signed value is extended.
template <typename Value>
LaneOf<Value> ToLane(Value value) {
  if constexpr (std::is_floating_point_v<Value>) {
    return std::bit_cast<LaneOf<Value>>(value);
  } else {
    return static_cast<LaneOf<Value>>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

template <typename Value>
class Source {
 public:
  Source(const Warp& warp, Slot slot) : lanes_(warp.At<const LaneOf<Value>>(slot)) {}
  Value operator[](uint32_t lane) const { return FromLane<Value>(lanes_[lane]); }

 private:
  const LaneOf<Value>* lanes_;
};

template <>
class Source<bool> {
 public:
  Source(const Warp& warp, Slot slot) : mask_(warp.Predicate(slot)) {}
  bool operator[](uint32_t lane) const { return (mask_ & kLaneBits<Mask>[lane]) != 0; }

 private:
  Mask mask_;
};

// These two write the active lanes.
template <typename Lane>
void Commit(Warp& warp, Slot slot, const std::array<Lane, kLanes>& values) {
  Lane* const lanes = warp.At<Lane>(slot);
  const Lane active = warp.active;
  if (active == kAllLanes) {
    for (uint32_t lane = 0; lane < kLanes; ++lane) lanes[lane] = values[lane];
    return;
  }
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    const Lane keep = (active & kLaneBits<Lane>[lane]) == 0 ? ~Lane{0} : 0;
    lanes[lane] = (lanes[lane] & keep) | (values[lane] & ~keep);
  }
}

inline void Commit(Warp& warp, Slot slot, Mask values) {
  Mask& lanes = warp.Predicate(slot);
  lanes = (lanes & ~warp.active) | (values & warp.active);
}

template <typename Lane>
void Broadcast(Warp& warp, Slot slot, Lane value) {
  std::array<Lane, kLanes> values;
  values.fill(value);
  Commit(warp, slot, values);
}

// The function must be safe for any values, since inactive lanes have it called too. A predicate
// that it gives is flipped by the op's `immediate`.
template <typename Result, typename Function, typename... Sources>
void ApplyToLanes(Warp& warp, const Op* op, const Function& function, Sources... sources) {
  if constexpr (std::is_same_v<Result, bool>) {
    Mask holds = 0;
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      holds |= kLaneBits<Mask>[lane] & (function(sources[lane]...) ? kAllLanes : 0);
    }
    Commit(warp, op->slots[0], holds ^ static_cast<Mask>(op->immediate));
  } else {
    std::array<LaneOf<Result>, kLanes> values;
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      values[lane] = ToLane(function(sources[lane]...));
    Commit(warp, op->slots[0], values);
  }
}

template <typename Function>
struct Signature;

template <typename Result, typename... Values>
struct Signature<Result (*)(Values...)> {
  static constexpr uint32_t kResultBits = kBitsOf<Result>;
  static constexpr bool kIsResultSigned = std::is_signed_v<Result> && std::is_integral_v<Result>;
  static constexpr std::array<uint32_t, sizeof...(Values)> kSourceBits = {kBitsOf<Values>...};

  template <typename Function>
  static void Apply(Warp& warp, const Op* op, const Function& function) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      ApplyToLanes<Result>(warp, op, function, Source<Values>(warp, op->slots[kIndex + 1])...);
    }(std::index_sequence_for<Values...>());
  }

  template <auto kFunction>
  static const Op* Inlined(Warp& warp, const Op* op) {
    Apply(warp, op, [](Values... values) { return kFunction(values...); });
    return op + 1;
  }

  static const Op* Called(Warp& warp, const Op* op) {
    Apply(warp, op, op->details<Result (*)(Values...)>());
    return op + 1;
  }
};

#if defined(__x86_64__) && !defined(RACECHECK_PORTABLE_ONLY)
template <Handler kHandler>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma,bmi,bmi2,popcnt"), gnu::flatten]] const Op*
WithAvx512(Warp& warp, const Op* op) {
  return kHandler(warp, op);
}

template <Handler kHandler>
[[gnu::target("avx2,fma,bmi,bmi2,popcnt"), gnu::flatten]] const Op* WithAvx2(Warp& warp,
                                                                             const Op* op) {
  return kHandler(warp, op);
}
#endif

// All that the handler calls is compiled into it, unless that is [[gnu::noinline]].
template <Handler kHandler>
Handler Vectorised([[maybe_unused]] Simd simd) {
#if defined(__x86_64__) && !defined(RACECHECK_PORTABLE_ONLY)
  if (simd == Simd::kAvx512) return WithAvx512<kHandler>;
  if (simd == Simd::kAvx2) return WithAvx2<kHandler>;
#endif
  return kHandler;
}

}  // namespace racecheck::execute
