// What a shadow knows of each cell of one page of memory.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace racecheck::execute {

// The index of a list's head, and below that its lane at the cell's first byte.
using Stamp = uint32_t;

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
  using Blur = std::function<Stamp(Stamp)>;

  struct Stamps {
    std::vector<Stamp> writers;  // Each is empty until there is one, and while the page is packed.
    std::vector<Stamp> readers;
  };
  struct Colour {
    bool operator==(const Colour&) const = default;

    Stamp writers = 0;
    Stamp readers = 0;
  };

  uint32_t cell_count() const { return kBytes >> shift; }
  bool is_packed() const { return !codes.empty(); }
  // Of 32 bits, that its stamps take.
  size_t words() const;
  Colour At(uint32_t cell) const;
  // Whether the store that has the cell's past changed any of its bytes.
  bool HasChanged(uint32_t cell) const;

  // It stays as it is if it has too many different stamps.
  void Pack();
  void Unpack();
  // These bracket a use of some cells of a packed page, which borrows `spare` meanwhile.
  void Open(Cells cells, Stamps& spare);
  void Close(Cells cells, Stamps& spare, const Blur& blur);
  // Blurs the palette, and drops the colours that no cell has.
  void Thin(const Blur& blur);

  uint64_t base = 0;
  uint32_t shift = kLargestShift;
  Stamps stamps;
  std::vector<uint8_t> codes;
  std::vector<Colour> palette;
  std::unique_ptr<std::byte[]> values;  // As last written.
  // The bytes that their last store left as they were, though it changed others. Null if none.
  std::unique_ptr<Marks> unchanged;
};

}  // namespace racecheck::execute
