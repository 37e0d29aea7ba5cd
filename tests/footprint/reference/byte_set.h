// A set of addresses, one bit each, in pages that exist only where something was added.
#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <optional>

namespace racecheck::reference {

class ByteSet {
 public:
  void Add(uint64_t address, uint64_t size);
  void Remove(uint64_t address, uint64_t size);

  bool Contains(uint64_t address) const;
  // These visit only the pages that exist, so `size` may be huge.
  uint64_t Count(uint64_t address = 0, uint64_t size = UINT64_MAX) const;
  std::optional<uint64_t> Lowest(uint64_t address = 0, uint64_t size = UINT64_MAX) const;
  std::optional<uint64_t> Highest(uint64_t address = 0, uint64_t size = UINT64_MAX) const;

 private:
  static constexpr uint64_t kPageBytes = 512;
  using Page = std::bitset<kPageBytes>;

  // The part of a range that lies in the page at `start`.
  static Page Mask(uint64_t start, uint64_t address, uint64_t size);

  std::map<uint64_t, Page> pages_;  // By first address.
};

}  // namespace racecheck::reference
