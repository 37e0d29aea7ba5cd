// Floating-point instructions on constants, for branches that a float argument decides.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ptx/infer/algebra/integer.h"
#include "ptx/infer/instructions/instruction.h"

namespace racecheck::footprint {

// A float operand is its bits, and an integer its value; so is the result. Nothing if the host
// might not round as the device does.
std::optional<Int> FoldFloats(const Step& step, std::span<const Int> operands);

std::optional<bool> CompareFloats(const Step& step, Int a, Int b);

}  // namespace racecheck::footprint
