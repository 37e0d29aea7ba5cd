#include "tests/footprint/reference/byte_set.h"

#include <algorithm>

namespace racecheck::reference {

ByteSet::Page ByteSet::Mask(uint64_t start, uint64_t address, uint64_t size) {
  const uint64_t begin = std::max(start, address) - start;
  const uint64_t end = std::min(kPageBytes, address + size - start);
  return begin >= end ? Page() : ~Page() >> (kPageBytes - (end - begin)) << begin;
}

void ByteSet::Add(uint64_t address, uint64_t size) {
  Page* page = nullptr;
  for (uint64_t at = address; at != address + size; ++at) {
    if (page == nullptr || at % kPageBytes == 0) page = &pages_[at - at % kPageBytes];
    page->set(at % kPageBytes);
  }
}

void ByteSet::Remove(uint64_t address, uint64_t size) {
  for (auto page = pages_.lower_bound(address - address % kPageBytes);
       page != pages_.end() && page->first < address + size; ++page) {
    page->second &= ~Mask(page->first, address, size);
  }
}

bool ByteSet::Contains(uint64_t address) const {
  const auto page = pages_.find(address - address % kPageBytes);
  return page != pages_.end() && page->second[address % kPageBytes];
}

uint64_t ByteSet::Count(uint64_t address, uint64_t size) const {
  uint64_t count = 0;
  for (auto page = pages_.lower_bound(address - address % kPageBytes);
       page != pages_.end() && page->first < address + size; ++page) {
    count += (page->second & Mask(page->first, address, size)).count();
  }
  return count;
}

std::optional<uint64_t> ByteSet::Lowest(uint64_t address, uint64_t size) const {
  for (auto page = pages_.lower_bound(address - address % kPageBytes);
       page != pages_.end() && page->first < address + size; ++page) {
    const Page bits = page->second & Mask(page->first, address, size);
    for (uint64_t i = 0; bits.any(); ++i) {
      if (bits[i]) return page->first + i;
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> ByteSet::Highest(uint64_t address, uint64_t size) const {
  for (auto page = std::make_reverse_iterator(pages_.lower_bound(address + size));
       page != pages_.rend() && page->first + kPageBytes > address; ++page) {
    const Page bits = page->second & Mask(page->first, address, size);
    for (uint64_t i = kPageBytes - 1; bits.any(); --i) {
      if (bits[i]) return page->first + i;
    }
  }
  return std::nullopt;
}

}  // namespace racecheck::reference
