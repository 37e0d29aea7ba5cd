// Finds the functions that a kernel needs, and gives their registers and variables their places.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "common/result.h"
#include "ptx/execute/code.h"
#include "ptx/execute/program.h"
#include "ptx/execute/registers.h"

namespace racecheck::execute {

// What a call needs to know of a function, as the kernel runs. Its frame is in each thread's local
// memory, and holds its results and parameters, and the local variables and those of its own calls.
struct Frame {
  using Bytes = Program::Parameter;
  static constexpr uint64_t kAlignment = 64;

  uint64_t address = 0;  // What a pointer to the function holds.
  size_t entry = 0;      // In Program::ops.
  Slot base{};           // Where each thread's frame starts. The kernel's is the constant 0.
  uint32_t size = 0;
  Slot allocated{};  // How many bytes each thread has added to those by `alloca`.
  std::vector<Bytes> results;
  std::vector<Bytes> parameters;
  std::vector<Register> saved;  // Around its calls, if those may come back to it.
  std::vector<int64_t> starts;  // The first op of each instruction, and then that of its end.
};

struct Routine {
  ptx::Function function;
  size_t unit = 0;
  Assignment registers;
  Slot carry{};
  std::vector<uint64_t> offsets;  // Of its variables, each in its own space.
  std::shared_ptr<Frame> frame = std::make_shared<Frame>();
};

struct Layout {
  // Cooperative groups find the shared memory for tiles of several warps through this register. It
  // is placed as a variable of the first unit.
  static constexpr std::string_view kReservedShared = "%reserved_smem_offset_1";

  // Fills in the sizes of the spaces of `program`.
  static Result<Layout> Of(const Code& code, std::string_view kernel, Program& program);

  // Null if no unit defines it.
  const Routine* Find(const Code& code, std::string_view name, size_t from_unit) const;

  std::deque<Routine> routines;  // Callees first, as far as recursion allows. The kernel is last.
  // Of the shared variables that are declared outside functions, by unit and name.
  std::map<std::pair<size_t, std::string_view>, uint64_t> shared_offsets;
  RegisterFile registers;
};

}  // namespace racecheck::execute
