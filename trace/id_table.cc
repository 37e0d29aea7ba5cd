#include "trace/id_table.h"

#include <algorithm>
#include <iterator>

#include "trace/invalid.h"

namespace racecheck::trace {

bool IntervalSet::Contains(uint64_t value) const {
  if (last_by_first_.empty() || value > last_by_first_.rbegin()->second) return false;
  const auto next = last_by_first_.upper_bound(value);
  return next != last_by_first_.begin() && std::prev(next)->second >= value;
}

void IntervalSet::Insert(uint64_t value) {
  auto next = last_by_first_.upper_bound(value);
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

Index IdTable::Declare(uint64_t id) {
  if (WasDeclared(id)) Reject(noun_, " ", id, " is declared twice");
  return Add(id);
}

Index IdTable::Release(uint64_t id) {
  const Index index = Find(id);
  if (index == kNoIndex) {
    if (id == 0 || IsReleased(id)) RejectNotLive(id);
  } else {
    if (id < near_.size() && near_[id] == index) {
      near_[id] = kNoIndex;
    } else {
      far_.erase(id);
    }
    if (watched_[index]) ++watched_releases_;
    watched_[index] = false;
    free_.push_back(index);
  }
  released_.Insert(id);
  return index;
}

void IdTable::RejectNotLive(uint64_t id) const {
  if (id == 0) Reject(noun_, " 0 is not allowed: ids start at 1");
  if (IsReleased(id)) Reject(noun_, " ", id, " is used after its release");
  Reject(noun_, " ", id, " was never declared before this use");
}

Index IdTable::FindFar(uint64_t id) const {
  if (far_.empty()) return kNoIndex;
  const auto found = far_.find(id);
  return found == far_.end() ? kNoIndex : found->second;
}

Index IdTable::Add(uint64_t id) {
  if (id == 0 || IsReleased(id)) RejectNotLive(id);
  Index index = size();
  if (free_.empty()) {
    if (index == kNoIndex) Reject("the limit of ", kNoIndex, " live ids is reached");
    watched_.push_back(false);
  } else {
    index = free_.back();
    free_.pop_back();
  }
  const uint64_t near_limit = 4 * size() + 1024;
  if (id >= near_.size() && id < near_limit) {
    near_.resize(std::max<size_t>(id + 1, 2 * near_.size()), kNoIndex);
  }
  if (id < near_.size()) {
    near_[id] = index;
  } else {
    far_.emplace(id, index);
  }
  return index;
}

}  // namespace racecheck::trace
