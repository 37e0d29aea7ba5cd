// One way in which an access repeats, as a producer states it: in any order and either direction.
#pragma once

#include <cstdint>

namespace racecheck::geometry {

struct Dimension {
  uint64_t count = 0;
  int64_t stride_bytes = 0;
};

}  // namespace racecheck::geometry
