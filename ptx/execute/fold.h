// Writes runs of bytes as strided regions, in one pass.
//
// Runs of one length at one distance become a row of runs, and such rows at one distance become a
// region. Take the runs of 8 bytes at 0, 16, 32, 100, 116 and 132. The fourth breaks the distance
// of 16, so it starts a second row. The rows are alike, so the result is one region: 8 bytes, 3
// times 16 apart, and all that twice, 100 apart.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ptx/execute/device.h"
#include "ptx/execute/outcome.h"

namespace racecheck::execute {

// For one kind of access by one launch. Beyond it, the gaps between runs are filled.
inline constexpr size_t kMostRegions = 1 << 14;

class Folder {
 public:
  // Runs that are at most `gap` apart become one.
  Folder(Device& device, uint64_t gap) : device_(device), gap_(gap) {}

  // They come in order of address.
  void Add(Range run);
  std::vector<Strided> Finish() &&;

 private:
  void EndRun();
  // Ends the region that is growing along that axis.
  void End(int axis);
  void Extend(int axis, const Strided& next);

  Device& device_;
  const uint64_t gap_;
  uint64_t allocation_end_ = 0;
  Range run_;
  std::optional<Strided> growing_[2];
  std::vector<Strided> regions_;
};

}  // namespace racecheck::execute
