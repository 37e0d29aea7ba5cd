// Whether some regions cover another: the question behind uninitialized and stale reads.
//
// It walks up the addresses, crossing each stretch that a cover holds or that `within` lacks.
// Strided regions repeat, so once the same few have accounted for a whole common period, the walk
// jumps to where the first of them ends. A matrix tiled by n covers costs O(n log n), whatever
// their number of rows.
//
// Take the range [0, 64000), and two covers of 32 bytes by 1,000 rows, 64 apart, at 0 and at 32.
// The walk crosses [0, 32) by the first and [32, 64) by the second. That is a whole period of both,
// so it jumps to 63968, where the first ends, and crosses the last row of the second.
#pragma once

#include <span>

#include "geometry/region.h"

namespace racecheck::geometry {

// The lowest byte that lies in every region of `within`, which is not empty, and in none of
// `covers`. Never undecided if each region has up to 4,096 runs and all together a million.
ByteSearch FindUncoveredByte(std::span<const Region> within, std::span<const Region> covers);

}  // namespace racecheck::geometry
