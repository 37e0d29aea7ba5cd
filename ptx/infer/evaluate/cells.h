// A thread's local memory, and the parameters of its calls, as values at fixed places.
//
// Cells never overlap. A place with no cell holds an unknown value.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "ptx/infer/algebra/expr.h"

namespace racecheck::footprint {

struct Cell {
  uint32_t bytes = 0;
  Expr value = nullptr;  // Congruent to its bits.
};

using Place = std::pair<uint32_t, int64_t>;  // A variable's pointer, and an offset from it.
using Cells = std::map<Place, Cell>;

// Null if any of the bytes is unknown.
Expr ReadCells(Algebra& algebra, const Cells& cells, Place place, uint32_t bytes);

// Stores `value` where `condition` holds.
void WriteCell(Algebra& algebra, Cells& cells, Place place, Cell cell, Expr condition);

// Makes the bytes at these offsets unknown.
void EraseCells(Cells& cells, uint32_t variable, Range offsets);

// Leaves in `cells` what it held, or what `other` holds where `condition` does.
void MergeCells(Algebra& algebra, Cells& cells, const Cells& other, Expr condition);

}  // namespace racecheck::footprint
