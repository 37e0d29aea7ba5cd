#pragma once

#include <vector>

#include "checker/job/task.h"
#include "trace/op.h"

namespace racecheck::checker {

// Appends the bytes that `access` touches: nothing if it is empty, and several pieces if it is
// approximate and has to be clipped to `buffer`. With no buffer, its offset is in `addresses`.
void AppendFootprints(const trace::Access& access, SiteId site, Buffer* buffer, SpaceId addresses,
                      std::vector<Footprint>& footprints);

inline bool LeavesBuffer(const Footprint& footprint) {
  if (!footprint.buffer) return false;
  const BufferInfo& buffer = footprint.buffer->info;
  return footprint.region.start < buffer.base || footprint.region.end() > buffer.base + buffer.size;
}

}  // namespace racecheck::checker
