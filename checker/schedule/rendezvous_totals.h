// A first reading assumes that each signal round gets exactly the posts that its awaits count, and
// that each communicator has one size. When that turns out false, a reading that only counts
// gives the next one the totals in advance.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"

namespace racecheck::checker {

struct Interval {
  uint64_t first = 0;
  uint64_t last = 0;
};

// The rounds of a key, or the collectives of a communicator, that abridged launches stand for.
class Reservations {
 public:
  // Of an op that is the first to use the number. False if it may be reserved.
  bool Use(uint64_t number) {
    highest_ = std::max(highest_.value_or(0), number);
    return !reserved_ || number < reserved_->first || number > reserved_->last;
  }
  bool AreFree(Interval numbers) const {
    return numbers.first <= numbers.last && highest_ < numbers.first;
  }
  void Reserve(Interval numbers) {
    reserved_ = {reserved_.value_or(numbers).first, numbers.last};
    highest_ = numbers.last;
  }

 private:
  std::optional<uint64_t> highest_;  // That is used or reserved.
  std::optional<Interval> reserved_;
};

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
