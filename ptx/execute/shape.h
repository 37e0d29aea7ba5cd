// How the lanes of an access lie relative to each other.
//
// An op has the same shape nearly every time that it runs. So what follows from a shape is worked
// out once, and an access then costs one comparison of vectors, where it would cost work for each
// lane. With lanes 34 bytes apart that each read 2, `bits` has two bits set in every 34, and
// recording an access shifts those into the bitmap.
#pragma once

#include <array>
#include <cstdint>

#include "ptx/execute/warp.h"

namespace racecheck::execute {

struct Shape {
  static constexpr uint64_t kMostCompactBytes = 1024;

  // Fills in all that follows `is_analysed`.
  void Analyse();

  alignas(64) std::array<uint64_t, kLanes> offsets = {};  // From the first active lane's address.
  uint32_t size = 0;                                      // Of each lane's access.
  bool is_analysed = false;

  bool is_usable = false;  // Its offsets are aligned, and not vast.
  Places::Pattern pattern = Places::Pattern::kScattered;
  int64_t lowest = 0;
  uint64_t span = 0;  // From the lowest byte to just past the highest.
  // A bit for each byte of the span if that is compact, and then zeros.
  std::array<uint64_t, kMostCompactBytes / 64 + 1> bits = {};
  // If that is compact and `size` is 2 or 4: the lanes' pairs of bytes, by their number in the
  // span.
  alignas(64) std::array<uint16_t, 2 * kLanes> pairs = {};
};

}  // namespace racecheck::execute
