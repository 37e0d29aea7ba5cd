// A first reading assumes that each signal round gets exactly the posts that its awaits count, and
// that each communicator has one size. When that turns out false, a reading that only counts
// gives the next one the totals in advance.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"

namespace racecheck::checker {

struct RendezvousTotals {
  enum class Stage : uint8_t { kAssuming, kCounting, kKnown };

  Stage stage = Stage::kAssuming;
  bool assumption_failed = false;
  // By key, then round.
  absl::flat_hash_map<std::string, absl::flat_hash_map<uint64_t, uint64_t>> posts;
  // By communicator, then rank. SEND and RECV are left out.
  absl::flat_hash_map<std::string, absl::flat_hash_map<uint32_t, uint64_t>> calls;
};

}  // namespace racecheck::checker
