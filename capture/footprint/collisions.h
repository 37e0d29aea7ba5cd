// Races between the blocks of a launch that has not been run.
//
// If a launch certainly reads bytes that it certainly writes, inference is asked again: for the
// first block along an axis, and for all the others. One part must not read what only the other
// writes.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "capture/footprint/analyzer.h"

namespace racecheck::footprint {

struct Collision {
  Launch::Part reader;  // The rest of the grid writes.
  uint64_t address = 0;
};

class Collisions {
 public:
  explicit Collisions(Analyzer& analyzer) : analyzer_(analyzer) {}

  // `whole` is the launch's footprint, and its blocks have no barrier in common. Of launches with
  // one `site` and one kernel and shape, only the first is looked at.
  std::optional<Collision> Find(uint32_t site, Launch launch, const Footprint& whole,
                                const Memory& memory);

 private:
  Analyzer& analyzer_;
  absl::flat_hash_set<uint64_t> seen_;  // Hashes.
};

}  // namespace racecheck::footprint
