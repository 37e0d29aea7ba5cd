// Writes many regions as few, such as the rows that a cache gains one at a time.
#pragma once

#include <vector>

#include "geometry/region.h"

namespace racecheck::geometry {

// Regions with exactly the same bytes, and no more of them. Those that follow each other in order
// of address are joined if they touch, or if three or more repeat at one distance.
std::vector<Region> Coalesce(std::vector<Region> regions);

}  // namespace racecheck::geometry
