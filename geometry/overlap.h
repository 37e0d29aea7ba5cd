// Whether two regions of any two shapes share a byte.
//
// Ranges and tiles of one pitch cost one division. Other shapes become one equation in the indices
// of both (bounded_sum.h), whose cost follows the number of axes and not the number of rows.
#pragma once

#include <optional>

#include "geometry/region.h"

namespace racecheck::geometry {

// Some byte of both, not always the first; the same arguments always give the same one. Never
// undecided for regions of up to 4,096 runs each. The cap on work is set to decide views of one
// tensor too; it takes sparse slices of unrelated reshapes of petabytes to reach it.
ByteSearch FindSharedByte(const Region& a, const Region& b);

// The same, where it takes no equation.
std::optional<ByteSearch> FindSharedBytePlainly(const Region& a, const Region& b);

}  // namespace racecheck::geometry
