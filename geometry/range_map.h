// Values over disjoint ranges of addresses. An operation costs O(log n + the ranges that it meets).
// It needs only the standard library, so probes may use it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <utility>

namespace racecheck::geometry {

struct Range {
  static Range Sized(uint64_t begin, uint64_t size) {
    return {begin, size > UINT64_MAX - begin ? UINT64_MAX : begin + size};
  }

  uint64_t size() const { return end - begin; }
  bool Contains(Range other) const { return begin <= other.begin && other.end <= end; }
  // The two must overlap.
  Range Within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }

  uint64_t begin = 0;
  uint64_t end = 0;  // Exclusive.
};

template <typename Value>
class RangeMap {
 public:
  bool empty() const { return entries_.empty(); }

  const Value* At(uint64_t address) const {
    const auto entry = entries_.upper_bound(address);
    return entry != entries_.end() && entry->second.first <= address ? &entry->second.second
                                                                     : nullptr;
  }

  // The range that holds `address`, or else the gap between two that does.
  Range Around(uint64_t address) const {
    const auto next = entries_.upper_bound(address);
    const uint64_t begin = next == entries_.end() ? UINT64_MAX : next->second.first;
    if (next != entries_.end() && begin <= address) return {begin, next->first};
    return {next == entries_.begin() ? 0 : std::prev(next)->first, begin};
  }

  // Calls visit(the part within `range`, value), in order of address.
  template <typename Visit>
  void ForEach(Range range, const Visit& visit) const {
    if (range.size() == 0) return;
    for (auto entry = entries_.upper_bound(range.begin);
         entry != entries_.end() && entry->second.first < range.end; ++entry) {
      visit(Range{std::max(entry->second.first, range.begin), std::min(entry->first, range.end)},
            entry->second.second);
    }
  }

  void Erase(Range range) {
    if (range.size() == 0) return;
    auto entry = entries_.upper_bound(range.begin);
    while (entry != entries_.end() && entry->second.first < range.end) {
      if (entry->second.first < range.begin)
        entries_.emplace_hint(entry, range.begin, entry->second);
      if (entry->first > range.end) {
        entry->second.first = range.end;
        return;
      }
      entry = entries_.erase(entry);
    }
  }

  void Assign(Range range, Value value) {
    if (range.size() == 0) return;
    Erase(range);
    entries_.emplace(range.end, std::pair(range.begin, std::move(value)));
  }

 private:
  std::map<uint64_t, std::pair<uint64_t, Value>> entries_;  // End, then beginning and value.
};

inline constexpr Range kEverywhere = {0, UINT64_MAX};

}  // namespace racecheck::geometry
