// A thread's local memory, the parameters of its calls and the kernel's arguments, as values at
// fixed places.
//
// Cells never overlap. A place with no cell holds an unknown value.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "ptx/infer/algebra/expr.h"

namespace racecheck::footprint {

struct Cell {
  uint32_t bytes = 0;
  Expr value = nullptr;  // Congruent to its bits.
};

using CellAddress = std::pair<uint32_t, int64_t>;  // A variable's pointer, and an offset from it.
using Cells = std::map<CellAddress, Cell>;

// Null if any of the bytes is unknown.
Expr ReadCells(Algebra& algebra, const Cells& cells, CellAddress place, uint32_t bytes);

// Makes the bytes at these offsets unknown.
void EraseCells(Cells& cells, uint32_t variable, Range offsets);

// Leaves in `cells` what it held, or what `other` holds where `condition` does.
void MergeCells(Algebra& algebra, Cells& cells, const Cells& other, Expr condition);

// Holds the arguments, which are the same on every path. Each path brings its own `cells`.
class PrivateMemory {
 public:
  explicit PrivateMemory(Algebra& algebra) : algebra_(algebra) {}

  // `is_pointer` is by aligned word. Returns the parameter's address.
  Expr AddArgument(uint32_t ordinal, std::string_view bytes, const std::vector<bool>& is_pointer);

  // Null if the address is elsewhere.
  Expr Read(const Cells& cells, Expr address, uint32_t bytes);
  // Where `guard` holds. A null value is unknown. False for an argument, which may not be written.
  bool Write(Cells& cells, Expr address, Cell cell, Expr guard);

  // How many known values have been stored at a varying index, which unrolling would fix.
  uint64_t indexed_stores() const { return indexed_stores_; }

 private:
  Algebra& algebra_;
  Cells arguments_;
  uint64_t indexed_stores_ = 0;
};

}  // namespace racecheck::footprint
