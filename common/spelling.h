// The guess behind "did you mean". It costs the product of the two lengths for each candidate.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace racecheck {

// The candidate that `typed` most likely stands for, or "" if none is close.
std::string Closest(std::string_view typed, std::span<const std::string> candidates);

}  // namespace racecheck
