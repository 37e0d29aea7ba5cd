// A range of this process's addresses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace racecheck::probe {

inline constexpr std::uintptr_t kPageBytes = 4096;

struct AddressRange {
  static AddressRange Sized(std::uintptr_t begin, std::size_t size) {
    return {begin, begin + std::min(size, kEnd - std::min(begin, kEnd))};
  }
  static AddressRange PageAt(std::uintptr_t address) { return Sized(address, 1).Pages(); }
  static AddressRange All() { return {0, kEnd}; }

  bool empty() const { return begin >= end; }
  std::size_t size() const { return empty() ? 0 : end - begin; }
  bool Contains(AddressRange other) const { return begin <= other.begin && other.end <= end; }
  bool Overlaps(AddressRange other) const { return !Within(other).empty(); }
  AddressRange Within(AddressRange other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  // The pages that it touches, and those that it fills.
  AddressRange Pages() const { return {Down(begin), Down(end + kPageBytes - 1)}; }
  AddressRange WholePages() const { return {Down(begin + kPageBytes - 1), Down(end)}; }
  bool operator==(const AddressRange&) const = default;

  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

 private:
  static constexpr std::uintptr_t kEnd = std::uintptr_t{1} << 63;
  static std::uintptr_t Down(std::uintptr_t address) { return address & ~(kPageBytes - 1); }
};

}  // namespace racecheck::probe
