// Tells a wait that can never end from a long one.
//
// A loop that gives up after some tries or some time changes a register in each pass. So threads
// wait for ever only if they come back to a state that they were in, while memory has not changed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <string_view>

#include "ptx/execute/outcome.h"

namespace racecheck::execute {

class Cluster;
class Warp;
struct Op;

inline uint64_t HashOf(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

class Recurrence {
 public:
  enum class Verdict : uint8_t { kUndecided, kRepeats, kChanges };

  // Takes the fingerprint of each pass.
  Verdict Add(uint64_t fingerprint);
  void Clear() {
    if (!seen_.empty()) seen_.clear();
  }

 private:
  std::set<uint64_t> seen_;
};

// Each is for clusters that cannot go on.
// `unstarted` blocks have found no room on the device.
Hazard HangAtFlags(std::span<const Cluster* const> clusters, uint64_t unstarted);
Hazard HangAtBarriers(const Cluster& cluster);
Hazard HangInSharedMemory(const Warp& warp, const Op* op, int lane);

}  // namespace racecheck::execute
