// FindSharedByte for regions that are asked about again and again. Unrelated strides can take its
// whole cap on work, but the answer depends only on the two shapes and the distance between them.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "geometry/region.h"

namespace racecheck::geometry {

class OverlapCache {
 public:
  ByteSearch FindSharedByte(const Region& a, const Region& b);

  // How often an equation had to be solved.
  uint64_t solved() const { return solved_; }

 private:
  // The first region of a key starts at 0.
  absl::flat_hash_map<std::pair<Region, Region>, ByteSearch> answers_;
  uint64_t solved_ = 0;
};

}  // namespace racecheck::geometry
