#include "ptx/execute/races/shadow/page.h"

#include <algorithm>
#include <array>
#include <utility>

#include "common/dcheck.h"

namespace racecheck::execute {
namespace {

constexpr size_t kMostColours = 128;
// With more than this, a palette would have to be thinned too often.
constexpr size_t kFewColours = 80;

// It is added unless it is among the last `most` of the palette.
size_t CodeOf(Page::Colour colour, std::vector<Page::Colour>& palette, size_t most) {
  for (size_t code = palette.size(); code-- > 0 && most-- > 0;) {
    if (palette[code] == colour) return code;
  }
  palette.push_back(colour);
  return palette.size() - 1;
}

}  // namespace

size_t Page::bytes() const {
  return (stamps.writers.size() + stamps.readers.size()) * sizeof(Stamp) + codes.size() +
         palette.capacity() * sizeof(Colour);
}

Page::Colour Page::At(uint32_t cell) const {
  if (is_packed()) return palette[codes[cell]];
  return {stamps.writers.empty() ? 0 : stamps.writers[cell],
          stamps.readers.empty() ? 0 : stamps.readers[cell]};
}

bool Page::HasChanged(uint32_t cell) const {
  for (uint32_t at = cell << shift; at < (cell + 1) << shift; ++at) {
    if (!unchanged || !(*unchanged)[at]) return true;
  }
  return false;
}

void Page::Pack() {
  DCHECK(!is_packed());
  std::vector<uint8_t> found(cell_count());
  std::vector<Colour> colours;
  for (uint32_t cell = 0; cell < cell_count(); ++cell) {
    found[cell] = CodeOf(At(cell), colours, kFewColours);
    if (colours.size() > kFewColours) return;
  }
  codes = std::move(found);
  palette = std::move(colours);
  stamps = {};
}

void Page::Unpack() {
  if (!is_packed()) return;
  stamps = {std::vector<Stamp>(cell_count()), std::vector<Stamp>(cell_count())};
  for (uint32_t cell = 0; cell < cell_count(); ++cell) {
    stamps.writers[cell] = palette[codes[cell]].writers;
    stamps.readers[cell] = palette[codes[cell]].readers;
  }
  codes = std::vector<uint8_t>();
  palette = std::vector<Colour>();
}

void Page::Open(Cells cells, Stamps& spare) {
  spare.writers.resize(kBytes);
  spare.readers.resize(kBytes);
  std::swap(stamps, spare);
  for (uint32_t cell = cells.begin; cell < cells.end; ++cell) {
    stamps.writers[cell] = palette[codes[cell]].writers;
    stamps.readers[cell] = palette[codes[cell]].readers;
  }
}

void Page::Close(Cells cells, Stamps& spare, const Blurred& blurred) {
  std::swap(stamps, spare);
  const uint32_t count = cells.end - cells.begin;
  if (palette.size() + count > kMostColours) {
    Thin(blurred);
    if (palette.size() > kFewColours || palette.size() + count > kMostColours) Unpack();
  }
  for (uint32_t cell = cells.begin; cell < cells.end; ++cell) {
    if (is_packed()) {
      codes[cell] = CodeOf({spare.writers[cell], spare.readers[cell]}, palette, 2);
    } else {
      stamps.writers[cell] = spare.writers[cell];
      stamps.readers[cell] = spare.readers[cell];
    }
  }
}

void Page::Thin(const Blurred& blurred) {
  std::array<bool, kMostColours> is_used = {};
  for (const uint8_t code : codes) is_used[code] = true;
  std::array<uint8_t, kMostColours> moved = {};
  std::vector<Colour> kept;
  for (size_t code = 0; code < palette.size(); ++code) {
    if (!is_used[code]) continue;
    const auto [writers, readers] = palette[code];
    moved[code] = CodeOf({blurred(writers), blurred(readers)}, kept, kMostColours);
  }
  for (uint8_t& code : codes) code = moved[code];
  palette = std::move(kept);
}

}  // namespace racecheck::execute
