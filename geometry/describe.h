// Sums up the bytes that two regions share, for a person to read. It takes a few coverage searches,
// so it is for reports and not for the hot path.
#pragma once

#include <cstdint>
#include <optional>

#include "geometry/region.h"

namespace racecheck::geometry {

// The bytes  origin + row * pitch_bytes + column,  over half-open ranges of rows and columns.
struct Rectangle {
  uint64_t pitch_bytes = 0;
  uint64_t row_begin = 0;
  uint64_t row_end = 0;
  uint64_t column_begin_bytes = 0;
  uint64_t column_end_bytes = 0;

  friend bool operator==(const Rectangle&, const Rectangle&) = default;
};

struct Overlap {
  enum class Extent : uint8_t {
    kWitness,     // `first` and `last` are one shared byte. There may be others on either side.
    kScattered,   // They are the lowest and the highest; not all between need be shared.
    kContiguous,  // They are, and so is every byte between.
  };

  Extent extent = Extent::kWitness;
  Address first = 0;  // From the origin, like `last`. Negative below it.
  Address last = 0;
  // Set if the shared bytes are exactly a rectangle, at a stride that both regions have, or that
  // one has while the other is a plain range.
  std::optional<Rectangle> rectangle;
};

// `origin` is where offsets count from, such as the start of a buffer. Nothing if no shared byte is
// known: there is none, or the question is too hard.
std::optional<Overlap> DescribeOverlap(const Region& a, const Region& b, Address origin);

}  // namespace racecheck::geometry
