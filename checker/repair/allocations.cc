#include "checker/repair/allocations.h"

#include <algorithm>
#include <iterator>
#include <optional>

namespace racecheck::checker {
namespace {

struct Allocation : Buffer::State {
  static constexpr Buffer::Topic kTopic = Buffer::Topic::kAllocation;

  std::optional<uint64_t> next_position;
};

}  // namespace

uint64_t Allocations::EarliestPosition(const Task& task) {
  const OpId id = task.op.id;
  if (task.action == trace::Action::kAlloc) {
    task.buffer->Get<Allocation>().next_position = id.position + 1;
  }
  if (task.accesses.empty()) latest_calls_[{id.process, task.op.site}] = id.position;

  uint64_t alone = 0;
  uint64_t& earliest = task.op.queue ? earliest_by_queue_[*task.op.queue] : alone;
  for (const MemoryAccess& access : task.accesses) {
    if (!access.buffer) continue;
    std::optional<uint64_t>& position = access.buffer->Get<Allocation>().next_position;
    if (!position) position = PositionAfterAllocation(*access.buffer, id);
    earliest = std::max(earliest, *position);
  }
  return earliest;
}

// With no `alloc` op, the declaration stands for the allocation. A file that declares everything
// first may still show it, by an op of the buffer's site or by bytes that are used again.
uint64_t Allocations::PositionAfterAllocation(Buffer& buffer, OpId first_use) {
  const bool takes_over = !buffer.placeless && TakesOverBytes(buffer);
  if (!buffer.info.allocated_at) return buffer.declared_before;
  if (takes_over) return first_use.position;
  const auto call = latest_calls_.find({first_use.process, *buffer.info.allocated_at});
  if (call == latest_calls_.end()) return buffer.declared_before;
  return std::max(buffer.declared_before, call->second + 1);
}

bool Allocations::TakesOverBytes(const Buffer& buffer) {
  // Another process's buffer in a shared object is a view of the same allocation.
  if (buffer.object != nullptr) return false;
  const uint64_t space = buffer.space.number;
  geometry::Address begin = buffer.info.base;
  geometry::Address end = begin + buffer.info.size;
  bool takes_over = false;
  auto next = used_.lower_bound({space, end});
  while (next != used_.begin()) {
    const auto other = std::prev(next);
    if (other->first.first != space || other->second <= begin) break;
    takes_over = true;
    begin = std::min(begin, other->first.second);
    end = std::max(end, other->second);
    used_.erase(other);
  }
  used_.try_emplace({space, begin}, end);
  return takes_over;
}

}  // namespace racecheck::checker
