// A function made ready for evaluation: its blocks and loops, and only those instructions that an
// address or a branch depends on. It is built once for all launches.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "ptx/infer/instructions/step.h"
#include "ptx/syntax/module.h"

namespace racecheck::footprint {

inline constexpr uint32_t kNoBlock = UINT32_MAX;

// Blocks are numbered so that only a jump to a loop's header goes backwards.
struct Block {
  std::vector<Step> steps;        // A branch or return is last.
  std::vector<uint32_t> targets;  // Of that branch or return.
  uint32_t next = kNoBlock;       // If it is not taken.
  std::vector<uint32_t> live;     // The registers that matter on entry.
  uint32_t loop = kNoBlock;       // The header of the innermost loop that holds it.
  bool only_aborts = false;       // It leads to a trap, and does nothing else on the way.

  // For the header of a loop.
  uint32_t outer_loop = kNoBlock;
  std::vector<bool> assigned;  // For each of `live`, whether the loop assigns to it.
};

struct Program {
  static absl::StatusOr<Program> Build(ptx::Function function);

  bool InLoop(uint32_t block, uint32_t header) const;

  ptx::Function function;     // Without its instructions.
  std::vector<Block> blocks;  // From the entry.
  uint32_t exit = kNoBlock;   // An empty block that every return goes to.
  std::vector<bool> matters;  // By register.
  std::vector<bool> read;     // By register: whether any instruction reads it.
  // By parameter, the bytes that may matter.
  std::vector<std::vector<bool>> parameter_bytes;
};

}  // namespace racecheck::footprint
