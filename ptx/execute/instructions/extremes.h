// What floats of every width share.
#pragma once

#include <cmath>

#include "ptx/execute/floats.h"
#include "ptx/execute/lanes.h"

namespace racecheck::execute {

// A NaN loses to a number, and a negative zero is less than a positive one.
template <bool kIsLeast, typename Float>
Float Extreme(Float a, Float b) {
  const auto tie = FromLane<Float>(kIsLeast ? ToLane(a) | ToLane(b) : ToLane(a) & ToLane(b));
  const bool is_a = (kIsLeast ? a < b : a > b) | (b != b);  // NOLINT(misc-redundant-expression)
  const Float unequal = is_a ? a : b;
  return Canonical(a == b ? tie : unequal);
}

// With the modifiers .NaN and .xorsign.abs.
template <bool kIsLeast>
float ExtremeWith(float a, float b, bool keeps_nan, bool joins_signs) {
  if (keeps_nan && (a != a || b != b)) return Canonical(a + b);
  if (!joins_signs) return Extreme<kIsLeast>(a, b);
  const float magnitude = Extreme<kIsLeast>(std::fabs(a), std::fabs(b));
  return Canonical(std::signbit(a) != std::signbit(b) ? -magnitude : magnitude);
}

// From 0 to 1. A NaN becomes 0.
template <typename Float>
Float Saturated(Float value) {
  const Float positive = value > 0 ? value : 0;
  return positive < 1 ? positive : 1;
}

}  // namespace racecheck::execute
