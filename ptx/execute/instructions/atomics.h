// What an atomic or a reduction makes of a value in memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ptx/execute/decoder.h"

namespace racecheck::execute {

struct Update {
  // Takes the modifiers for its order, scope and operation, and for its type unless that is given.
  explicit Update(Decoder& d, std::string_view type_name = "");

  // Updates one value, or a pair of halves, as the host's atomics would. Returns the old bits.
  uint64_t ApplyAt(std::byte* place, uint64_t operand, uint64_t replacement = 0) const;

  AccessKind kind;
  uint32_t size = 0;    // In bytes.
  bool flushes = true;  // Subnormal floats of 32 bits. Only shared memory keeps them.
};

}  // namespace racecheck::execute
