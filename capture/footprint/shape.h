// Strided sets of bytes, and putting many of them together into few.
//
// Nothing here costs per byte or per row.
#pragma once

#include <compare>
#include <vector>

#include "capture/footprint/integer.h"

namespace racecheck::footprint {

struct Axis {
  Int stride = 0;
  Int count = 0;

  friend auto operator<=>(const Axis&, const Axis&) = default;
};

// The bytes  start + sum(i[d] * axes[d].stride) + j,  for i[d] < axes[d].count and j < run.
struct Shape {
  Int start = 0;
  Int run = 1;
  std::vector<Axis> axes;

  // Makes the strides positive and ascending, and folds those that leave no gap.
  void Normalize();

  Range extent() const;
  double bytes() const;  // Counting a byte as often as it is listed.

  // These may say no when the answer is yes, if rows interleave.
  bool Contains(Int byte) const;
  bool Contains(const Shape& other) const;

  friend bool operator==(const Shape&, const Shape&) = default;
};

// Rewrites normal shapes as fewer, with the same bytes.
void Coalesce(std::vector<Shape>& shapes);

// Appends shapes within `window` that hold all of a normal shape's bytes there, and perhaps others.
void Clip(const Shape& shape, Range window, std::vector<Shape>& clipped);

}  // namespace racecheck::footprint
