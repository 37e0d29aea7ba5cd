// Moves tiles between registers and shared memory, and transposes them.
#pragma once

#include <cstddef>
#include <span>

#include "ptx/execute/decoder.h"

namespace racecheck::execute {

inline constexpr size_t kTilesOfAMove = 4;

// Each lane names one row, from the first tile's first on. Only elements of 16 bits can be
// transposed.
void EmitLoadTiles(Decoder& d, const Pointer& pointer, std::span<const Slot> tiles,
                   bool transposes);

}  // namespace racecheck::execute
