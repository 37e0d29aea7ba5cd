// Upper bounds on what a kernel touches, for one whose code is not followed.
#pragma once

#include <vector>

#include "capture/image/machine_code.h"
#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

// The whole allocation of each aligned word of the arguments that points into one.
// `modes` is by ordinal. An argument past its end may be read and written.
std::vector<Access> ScanArguments(const Launch& launch, const Memory& memory, Doubt doubt,
                                  const std::vector<Mode>& modes = {});

// Adds all of each variable.
void AddVariables(const std::vector<image::Variable>& variables, const Memory& memory, Doubt doubt,
                  Footprint& footprint);

// Adds each allocation that the host's tables lead to, from those that `accesses` cover.
void AddPointees(const Memory& memory, std::vector<Access>& accesses);

// For a launch that has run, and is opaque only because inference lost track of a pointer. If it
// was seen to stay in what its arguments point into, that becomes its bound.
void BoundByArguments(const Launch& launch, const Memory& memory, Footprint& observed);

// Puts the accesses where the machine code's dependency wait allows them to be.
void PlaceAroundWait(const image::DependencyWait& wait, Footprint& footprint);

}  // namespace racecheck::footprint
