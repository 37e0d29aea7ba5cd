// Reads a multiplicand of `wgmma` from shared memory, where a descriptor of 64 bits locates it.
#pragma once

#include <cstdint>
#include <vector>

#include "ptx/execute/decoder.h"

namespace racecheck::execute {

struct Described {
  Slot descriptor{};
  bool is_a = false;           // Then only the warp's own 16 rows are read.
  uint32_t lines = 0;          // The rows of A or the columns of B that are read.
  uint32_t tiles = 0;          // Along K.
  bool is_transposed = false;  // Neighbours in memory are along M or N, and not along K.
};

// Returns tiles in the order of Product::a or Product::b.
std::vector<Slot> EmitLoadDescribed(Decoder& d, const Described& matrix);

}  // namespace racecheck::execute
