// Writes the records of device work, for every decoder.
#pragma once

#include <span>

#include "capture/api/work.h"
#include "capture/host/probe.h"

namespace racecheck::api {

// Call it once the runtime has accepted the request.
void LogRequest(probe::Call& call, const Request& request);

log::GraphEdge::Kind KindOfEdge(const EdgeData* data, Size index);

// As CUmemcpyAttributes and hipMemcpyAttributes.
struct CopyAttributes {
  enum Order : int { kInStream = 1, kDuringCall, kAnyTime };

  Order source_order;
  int hints[4];
  unsigned flags;
};

CopyWork InBatch(CopyWork copy, CopyAttributes::Order order);
// The copies of cuMemcpyBatchAsync. Each of `attributes` serves those from its entry of `starts`
// on.
std::vector<CopyWork> BatchOf(const Address* to, const Address* from, std::span<const Size> sizes,
                              const CopyAttributes* attributes, std::span<const Size> starts);
// Drops the empty copies, and marks the last.
void EndBatch(std::vector<CopyWork>& copies);

}  // namespace racecheck::api
