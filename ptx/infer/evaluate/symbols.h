// What the names in a kernel stand for: the coordinates of a thread, and the addresses of
// variables.
#pragma once

#include <array>
#include <map>
#include <string_view>
#include <utility>

#include "ptx/infer/algebra/expr.h"
#include "ptx/infer/footprint.h"
#include "ptx/syntax/module.h"

namespace racecheck::footprint {

class Symbols {
 public:
  Symbols(Algebra& algebra, const Launch& launch, const Memory& memory);

  const std::array<Expr, 3>& thread() const { return thread_; }
  const std::array<Expr, 3>& block() const { return block_; }
  uint32_t newest_coordinate() const { return on_chip_->id - 1; }  // A node's id.
  Expr Lane();

  // The base of shared memory, and of all else that no other launch can reach.
  Expr on_chip() const { return on_chip_; }
  static bool IsGridBarrier(Expr address);

  // A special register, or a variable of the module.
  Expr ValueOf(std::string_view name, const ptx::Module& module);
  Expr OffsetOfShared(const ptx::Variable& variable);
  // Any other variable of a function. Each depth of call has its own locals.
  Expr AddressOf(const ptx::Variable& variable, int depth);

 private:
  Expr SpecialRegister(std::string_view name);

  Algebra& algebra_;
  const Launch& launch_;
  const Memory& memory_;
  std::array<Expr, 3> thread_ = {};
  std::array<Expr, 3> block_ = {};
  Expr on_chip_ = nullptr;
  std::map<std::string_view, Expr> globals_;
  std::map<const ptx::Variable*, Int> shared_offsets_;
  std::map<std::pair<const ptx::Variable*, int>, Expr> locals_;
};

}  // namespace racecheck::footprint
