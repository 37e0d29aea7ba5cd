// Two rough facts about where a function's addresses come from. Both ignore the order of its
// instructions, and so err only on the side of saying too much.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string_view>

#include "ptx/syntax/module.h"

namespace racecheck::execute {

// The pointers through which a function may write global memory.
struct WrittenPointers {
  struct Argument {
    auto operator<=>(const Argument&) const = default;

    uint32_t index = 0;
    int64_t offset = 0;  // Of the pointer in it.
  };

  std::set<Argument> arguments;
  std::set<std::string_view> symbols;
  bool any_argument = false;
  bool anything = false;  // It writes through a pointer that it has loaded or been passed.
};

WrittenPointers FindWrittenPointers(const ptx::Function& function);

// Whether the result of an atomic may decide a branch or an access to global memory, in a kernel
// and the functions that it calls. It does not follow values through global memory.
bool AtomicsSteerAccesses(std::span<const ptx::Function* const> functions);

}  // namespace racecheck::execute
