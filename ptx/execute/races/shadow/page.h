// What a shadow knows of each cell of one page of memory.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "ptx/execute/races/accessor.h"

namespace racecheck::execute {

struct Pattern;

struct Cells {
  uint32_t begin = 0;
  uint32_t end = 0;
};

// Cells are as large as the accesses so far allow. Mostly one holds all of a warp's words.
//
// Small cells take many times the page's own size. So a page that has few different stamps can be
// packed: each cell then has one byte, which picks its two stamps from a palette.
struct Page {
  static constexpr uint32_t kBytes = 1 << 12;
  static constexpr uint32_t kLargestShift = 7;
  using Marks = std::bitset<kBytes>;
  // Gives a stamp that stands for another, and that more cells have.
  using Blurred = std::function<Stamp(Stamp)>;

  // Each is empty until there is one, and while the page is packed or frozen.
  struct Stamps {
    bool operator==(const Stamps&) const = default;

    std::vector<Stamp> writers;
    std::vector<Stamp> readers;
  };
  struct Colour {
    bool operator==(const Colour&) const = default;

    Stamp writers = 0;
    Stamp readers = 0;
  };

  uint32_t cell_count() const { return kBytes >> shift; }
  bool is_packed() const { return !codes.empty(); }
  bool is_frozen() const { return pattern != nullptr; }
  // That its stamps take.
  size_t bytes() const;
  Colour At(uint32_t cell) const;
  // Whether the store that has the cell's past changed any of its bytes.
  bool HasChanged(uint32_t cell) const;

  // It stays as it is if it has too many different stamps.
  void Pack();
  void Unpack();
  // These bracket a use of some cells of a packed page, which borrows `spare` meanwhile.
  void Open(Cells cells, Stamps& spare);
  void Close(Cells cells, Stamps& spare, const Blurred& blurred);
  // Blurs the palette, and drops the colours that no cell has.
  void Thin(const Blurred& blurred);

  uint64_t base = 0;
  uint32_t shift = kLargestShift;
  uint32_t first_block = 0;  // These two are for a frozen one. See patterns.h.
  std::shared_ptr<const Pattern> pattern;
  Stamps stamps;
  std::vector<uint8_t> codes;
  std::vector<Colour> palette;
  std::unique_ptr<std::byte[]> values;  // As last written.
  // The bytes that their last store left as they were, though it changed others. Null if none.
  std::unique_ptr<Marks> unchanged;
};

// By base.
using Pages = std::unordered_map<uint64_t, Page>;

}  // namespace racecheck::execute
