// Two accesses of one launch that race.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "ptx/execute/races/accessor.h"

namespace racecheck::execute {

// What would have ordered them.
enum class Lack : uint8_t {
  kAnyOrder,
  kBarrier,
  kWait,
  kAcquire,
  kRelease,
  kScope,
  kReset,
  kCount,
  kLife
};

struct Clash {
  static constexpr int kAnyLane = -1;

  std::array<Accessor, 2> sides;
  std::array<int, 2> lanes;
  uint64_t address = 0;
  uint32_t size = 0;
  Lack lack = Lack::kAnyOrder;
  // A bit for each warp whose plain load has so raced within its block. All, for any other race.
  uint32_t loading_warps = UINT32_MAX;
};

inline constexpr size_t kMostClashes = 64;

// The first for each pair of ops.
using Clashes = std::map<std::pair<uint32_t, uint32_t>, Clash>;

inline void Keep(const Clash& clash, Clashes& clashes) {
  const auto ops = std::minmax(clash.sides[0].op, clash.sides[1].op);
  if (const auto known = clashes.find(ops); known != clashes.end()) {
    known->second.loading_warps |= clash.loading_warps;
  } else if (clashes.size() < kMostClashes) {
    clashes.emplace(ops, clash);
  }
}

}  // namespace racecheck::execute
