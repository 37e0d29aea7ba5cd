// Where the parts of some machine code lie in one range of addresses. Parts do not overlap.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <vector>

namespace racecheck::image {

class Layout {
 public:
  void Add(uint64_t address, uint64_t size, uint32_t part) {
    segments_.emplace(address, Segment{size, part});
  }

  std::optional<uint32_t> At(uint64_t address) const {
    const auto next = segments_.upper_bound(address);
    if (next == segments_.begin()) return std::nullopt;
    const auto& [start, segment] = *std::prev(next);
    return address - start < segment.size ? std::optional(segment.part) : std::nullopt;
  }

  // The first part that starts at the address or above it.
  std::optional<uint32_t> From(uint64_t address) const {
    const auto next = segments_.lower_bound(address);
    return next == segments_.end() ? std::nullopt : std::optional(next->second.part);
  }

  std::vector<uint32_t> All() const {
    std::vector<uint32_t> parts;
    parts.reserve(segments_.size());
    for (const auto& [start, segment] : segments_) parts.push_back(segment.part);
    return parts;
  }

 private:
  struct Segment {
    uint64_t size;
    uint32_t part;
  };

  std::map<uint64_t, Segment> segments_;
};

}  // namespace racecheck::image
