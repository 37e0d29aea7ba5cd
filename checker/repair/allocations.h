// How far up its file an op could be moved. A wait can be issued only after the op that it waits
// for, so a fix that goes against the file moves that op, and it must stay behind its allocations.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "checker/job/task.h"

namespace racecheck::checker {

// Sees each task of one reading.
class Allocations {
 public:
  // The first position that follows the allocation of every buffer that the task, or an earlier
  // one of its queue, goes through.
  uint64_t EarliestPosition(const Task& task);

 private:
  uint64_t PositionAfterAllocation(Buffer& buffer, OpId first_use);
  // Notes the buffer's bytes as used, and says whether another buffer had some of them before.
  bool TakesOverBytes(const Buffer& buffer);

  absl::flat_hash_map<QueueId, uint64_t> earliest_by_queue_;
  // The latest op with no accesses, as a call such as cudaMalloc is, by process and site.
  absl::flat_hash_map<std::pair<uint32_t, SiteId>, uint64_t> latest_calls_;
  // By space and start: the end.
  std::map<std::pair<uint64_t, geometry::Address>, geometry::Address> used_;
};

}  // namespace racecheck::checker
