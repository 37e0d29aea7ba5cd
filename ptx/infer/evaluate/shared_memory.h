// Indices and pointers that pass through a block's shared memory.
//
// The order of stores and loads is not followed: a load gets what any store of the kernel may leave
// at its place, and is taken not to read a place that none wrote. Where all those stores write the
// same function of the place and the block, the load's value is known.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "ptx/infer/algebra/expr.h"
#include "ptx/infer/algebra/solver.h"

namespace racecheck::footprint {

class SharedMemory {
 public:
  struct Store {
    Expr offset = nullptr;
    Expr condition = nullptr;
    uint32_t bytes = 0;
    Expr value = nullptr;  // Null if unknown.
  };

  SharedMemory(Algebra& algebra, Solver& solver) : algebra_(algebra), solver_(solver) {}

  // An unknown value, until Forward replaces it.
  Expr Load(Expr offset, uint32_t bytes);
  void Add(const Store& store) { stores_.push_back(store); }

  // Once every store has been added. `block` holds the variables that a block's threads share.
  void Forward(const std::vector<Expr*>& roots, const std::array<Expr, 3>& block);

 private:
  bool MayOverlap(const Store& store, Range bytes);
  Expr ValueOf(Expr load, const std::array<Expr, 3>& block);

  Algebra& algebra_;
  Solver& solver_;
  std::vector<Store> stores_;
  std::map<Int, uint32_t> load_bytes_;  // By Node::value.
  std::map<const Store*, std::vector<Range>> extents_;
};

}  // namespace racecheck::footprint
