// Logs the writes that may set a flag without being a kernel's strong access: small copies and
// fills, a stream's values, and a kernel's few plain stores. A wait for one follows that work.
#pragma once

#include <cstdint>
#include <functional>

#include "capture/api/work.h"
#include "geometry/range_map.h"
#include "ptx/execute/outcome.h"
#include "virtual/device/computing.h"
#include "virtual/device/job/flag_log.h"

namespace racecheck::virtual_gpu {

// Whether it is a copy, a fill or a stream's write of so few bytes that they may be flags. It needs
// the stand-in's lock.
bool MaySetFlags(const api::Work& work);

// Carries such work out, and logs its run.
class SmallWrite {
 public:
  // It needs the stand-in's lock. The work must have an id, and set flags.
  SmallWrite(const api::Work& work, const Receipt& receipt);

  // The bytes must be open.
  void Make(const std::function<void()>& write, const Values* values = nullptr) const;

 private:
  Receipt receipt_;
  geometry::Range bytes_;
  execute::FlagWrite kind_;
  std::uint32_t device_;
  std::uint64_t stream_;
};

// For a launch that has finished. It adds one post for them all, if it logs any.
void NotePlainStores(FlagLog& flags, execute::Outcome& outcome);

}  // namespace racecheck::virtual_gpu
