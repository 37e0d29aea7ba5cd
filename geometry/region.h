// A set of bytes in one address space, kept strided: nothing here costs per byte or per row.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "geometry/dimension.h"

namespace racecheck::geometry {

// Wider than any offset, because an access may run off either end of its buffer.
using Address = __int128;

struct Axis {
  uint64_t count = 0;         // At least 2.
  uint64_t stride_bytes = 0;  // Greater than the region's run.

  friend bool operator==(const Axis&, const Axis&) = default;
  friend std::strong_ordering operator<=>(const Axis& a, const Axis& b) {
    return std::tie(a.stride_bytes, a.count) <=> std::tie(b.stride_bytes, b.count);
  }
};

// The bytes  start + sum(i[d] * axes[d].stride_bytes) + j,  for i[d] < axes[d].count and
// j < run_bytes. Never empty. Axes are sorted by ascending stride, and merged where they can be.
// Columns 2 to 5 of a matrix of floats with 10 rows of 64 are {8, 16, {{10, 256}}}.
struct Region {
  Address start = 0;
  Address run_bytes = 0;
  absl::InlinedVector<Axis, 2> axes;

  static Region Range(Address begin, Address end) { return {begin, end - begin, {}}; }

  // The normal form of a valid access's bytes, from `first`. Nothing if there are none. Here and
  // in the rest of this package, every byte must lie within 2^120 of zero.
  static std::optional<Region> Of(Address first, uint64_t size,
                                  std::span<const Dimension> dimensions);

  // The axes as an access lists them, the widest first.
  std::vector<Dimension> dimensions() const;

  // One past the last byte.
  Address end() const {
    Address end = start + run_bytes;
    for (const Axis& axis : axes) end += Address{axis.count - 1} * axis.stride_bytes;
    return end;
  }

  friend bool operator==(const Region&, const Region&) = default;

  template <class H>
  friend H AbslHashValue(H hash, const Region& region) {
    for (const Axis& axis : region.axes) {
      hash = H::combine(std::move(hash), axis.count, axis.stride_bytes);
    }
    return H::combine(std::move(hash), static_cast<uint64_t>(region.start),
                      static_cast<uint64_t>(region.run_bytes));
  }
};

// The answer to "is there a byte such that...?".
struct ByteSearch {
  enum class Outcome : uint8_t { kNone, kFound, kUndecided };

  Outcome outcome = Outcome::kNone;
  Address byte = 0;  // If found.
};

// The bytes of `region` in [begin, end), as a few regions. Where rows interleave so that it would
// take over 4,096, the result is a superset, still within [begin, end).
std::vector<Region> Clip(const Region& region, Address begin, Address end);

}  // namespace racecheck::geometry
