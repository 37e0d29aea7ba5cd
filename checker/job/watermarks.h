#pragma once

#include <vector>

#include "checker/job/task.h"
#include "checker/order/order.h"

namespace racecheck::checker {

// What every task still to come follows. Retiring is a bet: the pass checks each task against its
// watermark, and starts again without retiring if one is not above it.
struct Watermarks {
  std::vector<Watermark> by_process;
  Watermark job;

  const Watermark& Of(SpaceId space) const {
    return space.owner == SpaceId::kJobWide ? job : by_process[space.owner];
  }
};

}  // namespace racecheck::checker
