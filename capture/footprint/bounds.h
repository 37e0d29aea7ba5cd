// Upper bounds on what a kernel touches, for one whose code is not followed.
#pragma once

#include <cstdint>
#include <vector>

#include "capture/image/machine_code.h"
#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

// What a kernel's metadata promises of one argument.
enum class ArgumentUse : uint8_t { kUnknown, kReadOnly, kWriteOnly };

// The whole allocation of each aligned word of the arguments that points into one.
// `uses` is by ordinal, and may be short.
std::vector<Access> ScanArguments(const Launch& launch, const Memory& memory, Doubt doubt,
                                  const std::vector<ArgumentUse>& uses = {});

// Adds all of each variable.
void AddVariables(const std::vector<image::Variable>& variables, const Memory& memory, Doubt doubt,
                  Footprint& footprint);

// Adds each allocation that the host's tables lead to, from those that `accesses` cover.
void AddPointees(const Memory& memory, std::vector<Access>& accesses);

// Puts the accesses where the machine code's dependency wait allows them to be.
void PlaceAroundWait(const image::DependencyWait& wait, Footprint& footprint);

}  // namespace racecheck::footprint
