// The footprint of a kernel whose code cannot be read: every aligned word of its arguments that
// points into an allocation stands for all of that allocation.
#pragma once

#include <vector>

#include "capture/footprint/footprint.h"

namespace racecheck::footprint {

// What a kernel's metadata promises of one argument.
enum class ArgumentUse : uint8_t { kUnknown, kReadOnly, kWriteOnly };

// `uses` is by ordinal, and may be short.
std::vector<Access> ScanArguments(const Launch& launch, const Memory& memory, Doubt doubt,
                                  const std::vector<ArgumentUse>& uses = {});

}  // namespace racecheck::footprint
