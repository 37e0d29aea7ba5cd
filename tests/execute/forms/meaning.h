// What the PTX ISA says that each form gives, one thread at a time. It shares no code with the
// interpreter, and is as plain as the manual's own pseudo-code.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "tests/execute/forms/forms.h"
#include "tests/execute/forms/numbers.h"

namespace racecheck::execute::forms {

// Any NaN stands for every other.
struct Expected {
  Outputs outputs;
  bool is_open = false;            // The ISA allows any result.
  std::array<Real, 2> error = {};  // How far each half of an approximation may be off.
};

// For a lane that is in `mask`.
Expected Meaning(const Form& form, std::span<const Inputs> warp, uint32_t mask, uint32_t lane);

// The parts of it.
Expected MeaningOnIntegers(const Form& form, const Inputs& in);
Expected MeaningOnFloats(const Form& form, const Inputs& in);
Expected MeaningOfConversion(const Form& form, const Inputs& in);

// With the sign that its type gives it.
__int128 NumberOf(uint64_t bits, std::string_view type);

}  // namespace racecheck::execute::forms
