// Quick answers for the usual shapes. They may know none, but never give a wrong one.
#pragma once

#include <optional>
#include <vector>

#include "geometry/region.h"

namespace racecheck::geometry {

// True only if `outer` has every byte of `inner`.
bool PlainlyContains(const Region& outer, const Region& inner);

// A few regions within `region` that hold all its bytes outside `cut`, and few or none inside it.
// It can take a range from a view of a tensor, some rows from a range, and columns from columns.
std::optional<std::vector<Region>> PlainlySubtract(const Region& region, const Region& cut);

}  // namespace racecheck::geometry
