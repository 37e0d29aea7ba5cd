#include "ptx/infer/evaluate/cells.h"

namespace racecheck::footprint {
namespace {

// The cell that holds the byte at `place`, or else the first after it.
Cells::const_iterator Reaching(const Cells& cells, Place place) {
  const auto after = cells.upper_bound(place);
  if (after == cells.begin()) return after;
  const auto& [start, cell] = *std::prev(after);
  const bool reaches = start.first == place.first && start.second + cell.bytes > place.second;
  return reaches ? std::prev(after) : after;
}

}  // namespace

Expr ReadCells(Algebra& algebra, const Cells& cells, Place place, uint32_t bytes) {
  const auto found = Reaching(cells, place);
  if (found == cells.end() || found->first > place) return nullptr;
  const uint32_t skipped = place.second - found->first.second;
  const uint32_t here = found->second.bytes - skipped;
  const Expr low = algebra.Divide(found->second.value, Pow2(8 * skipped));
  if (here >= bytes) return low;
  const Expr high = ReadCells(algebra, cells, {place.first, place.second + here}, bytes - here);
  if (high == nullptr) return nullptr;
  return algebra.Add(algebra.Wrap(low, 8 * here, /*is_signed=*/false), high, Pow2(8 * here));
}

void WriteCell(Algebra& algebra, Cells& cells, Place place, Cell cell, Expr condition) {
  if (condition == algebra.False()) return;
  if (condition != algebra.True()) {
    const Expr old = ReadCells(algebra, cells, place, cell.bytes);
    cell.value = old == nullptr ? nullptr : algebra.Select(condition, cell.value, old);
  }
  EraseCells(cells, place.first, {place.second, place.second + cell.bytes - 1});
  if (cell.value != nullptr) cells[place] = cell;
}

void EraseCells(Cells& cells, uint32_t variable, Range offsets) {
  offsets = offsets.Meet(Range::OfType(62, true));
  if (offsets.empty()) return;
  cells.erase(Reaching(cells, {variable, offsets.lo}), cells.upper_bound({variable, offsets.hi}));
}

void MergeCells(Algebra& algebra, Cells& cells, const Cells& other, Expr condition) {
  algebra.Charge(cells.size());
  for (auto entry = cells.begin(); entry != cells.end();) {
    Cell& cell = entry->second;
    if (const Expr theirs = ReadCells(algebra, other, entry->first, cell.bytes)) {
      cell.value = algebra.Select(condition, theirs, cell.value);
      ++entry;
    } else {
      entry = cells.erase(entry);
    }
  }
}

}  // namespace racecheck::footprint
