// Writes many regions as few, such as the rows that a cache gains one at a time.
#pragma once

#include <vector>

#include "geometry/region.h"

namespace racecheck::geometry {

// Regions with exactly the same bytes, and no more of them. Those that follow each other in order
// of address are joined if they touch, or if three or more repeat at one distance.
std::vector<Region> Coalesce(std::vector<Region> regions);

// Likewise, but it sorts many times to leave fewer. It joins along every stride in use, whatever
// lies between, drops what another region holds, and lets even two regions start an axis.
//
// Take two tiles of 16 bytes by 50 rows, 512 apart, at 0 and at 16, and a row of 32 bytes at
// 50 * 512. Along the run the tiles become one, 32 bytes wide. Along 512 the row becomes its 51st.
std::vector<Region> CoalesceFully(std::vector<Region> regions);

}  // namespace racecheck::geometry
