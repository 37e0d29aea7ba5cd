#include "trace/read/id_table.h"

#include <algorithm>
#include <iterator>

#include "trace/read/invalid.h"

namespace racecheck::trace {

bool IntervalSet::Search(uint64_t value) const {
  const auto next = last_by_first_.upper_bound(value);
  return next != last_by_first_.begin() && std::prev(next)->second >= value;
}

void IntervalSet::Insert(uint64_t value) {
  auto next = value > highest_ ? last_by_first_.end() : last_by_first_.upper_bound(value);
  highest_ = std::max(highest_, value);
  uint64_t last = value;
  if (next != last_by_first_.end() && next->first - 1 == value) {
    last = next->second;
    next = last_by_first_.erase(next);
  }
  if (next != last_by_first_.begin() && std::prev(next)->second + 1 == value) {
    std::prev(next)->second = last;
  } else {
    last_by_first_.emplace_hint(next, value, last);
  }
}

template <class Index>
Index IdTable<Index>::Declare(uint64_t id) {
  if (WasDeclared(id)) Reject(noun_, " ", id, " is declared twice");
  return Add(id);
}

template <class Index>
Index IdTable<Index>::Release(uint64_t id) {
  const Index index = Find(id);
  if (index == kNoIndex) {
    if (id == 0 || IsReleased(id)) RejectNotLive(id);
  } else {
    if (slots_[id & mask_].id == id) {
      slots_[id & mask_] = {};
    } else {
      collided_.erase(id);
    }
    auto watched = watched_[static_cast<uint32_t>(index)];
    if (watched) ++watched_releases_;
    watched = false;
    free_.push_back(index);
  }
  released_.Insert(id);
  return index;
}

template <class Index>
void IdTable<Index>::RejectNotLive(uint64_t id) const {
  if (id == 0) Reject(noun_, " 0 is not allowed: ids start at 1");
  if (IsReleased(id)) Reject(noun_, " ", id, " is used after its release");
  Reject(noun_, " ", id, " was never declared before this use");
}

template <class Index>
Index IdTable<Index>::FindCollided(uint64_t id) const {
  const auto found = collided_.find(id);
  return found == collided_.end() ? kNoIndex : found->second;
}

// Ids that had slots of their own still do.
template <class Index>
void IdTable<Index>::Grow() {
  std::vector<Slot> grown(2 * slots_.size());
  mask_ = grown.size() - 1;
  for (const Slot& slot : slots_) {
    if (slot.id != 0) grown[slot.id & mask_] = slot;
  }
  slots_.swap(grown);
}

template <class Index>
Index IdTable<Index>::Add(uint64_t id) {
  if (id == 0 || IsReleased(id)) RejectNotLive(id);
  auto index = static_cast<Index>(size());
  if (free_.empty()) {
    if (index == kNoIndex) Reject("the limit of ", size(), " live ids is reached");
    watched_.push_back(false);
    while (slots_.size() < 2 * size()) Grow();
  } else {
    index = free_.back();
    free_.pop_back();
  }
  if (slots_[id & mask_].id == 0) {
    slots_[id & mask_] = {id, index};
  } else {
    collided_.emplace(id, index);
  }
  return index;
}

template class IdTable<uint32_t>;
template class IdTable<QueueIndex>;
template class IdTable<BufferIndex>;
template class IdTable<EventIndex>;
template class IdTable<GraphIndex>;
template class IdTable<OpIndex>;

}  // namespace racecheck::trace
