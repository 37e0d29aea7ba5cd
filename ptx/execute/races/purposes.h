// What a function does with the value of a load, as far as that decides whether the load races.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ptx/syntax/module.h"

namespace racecheck::execute {

// A step in working out how a load's value compares.
struct Comparing {
  uint32_t instruction = 0;
  std::optional<uint32_t> verdict;  // The predicate that it sets, if the rest of the code reads it.
};

// All numbers are indices of the function's instructions, but for those of registers.
class Purposes {
 public:
  explicit Purposes(const ptx::Function& function);

  // If the value is only compared, the steps that do so, which can be run right after the load.
  // Two values that give the same verdicts then lead a thread the same way. Otherwise it is empty.
  std::vector<Comparing> ComparisonsOf(uint32_t load) const;

  // Whether the value is stored, and decides no more than which of two values is. So it is no poll.
  bool IsData(uint32_t load) const;

  // Whether a compare-and-swap checks the value, which therefore may be out of date.
  bool IsGuess(uint32_t load) const;

  // For each load whose value only some warps use, accesses to global memory of which such a warp
  // makes one. It ignores their order, and so finds too many. Triton emits this for any tensor with
  // fewer elements than the block has threads:
  //
  //   ld.global.b32 %r1, [count];  add.s32 %r2, %r1, 1;  @%is_thread_0 st.global.b32 [count], %r2;
  std::map<uint32_t, std::vector<uint32_t>> UsersOfLoads() const;

 private:
  using Steps = std::map<uint32_t, Comparing>;  // By their distance after the load.

  // Calls visit(at, register, reach) for each use of what depends on the value, but for computing
  // with it. reach(at) says that another instruction's result depends on it too. It returns false
  // as soon as `visit` does, or if the value spreads to more than `most` registers.
  template <typename Visit>
  bool ForEachUse(uint32_t load, size_t most, const Visit& visit) const;
  // Whether the guard of that instruction only chooses between values, as in a maximum.
  bool OnlyChooses(uint32_t at) const;
  std::vector<uint32_t> Successors(uint32_t at) const;
  // The instructions on the ways from the load to the readers of its value.
  std::vector<bool> LifeOf(uint32_t load, uint32_t value) const;
  uint32_t Distance(uint32_t load, uint32_t at) const;
  bool AddComparisons(uint32_t load, uint32_t at, Steps& steps) const;
  bool AddSources(uint32_t load, uint32_t at, uint32_t value, const std::vector<bool>& life,
                  Steps& steps) const;
  std::optional<uint32_t> NotedBefore(uint32_t at) const;

  const ptx::Function& function_;
  const std::span<const ptx::Instruction> all_;
  std::vector<std::vector<uint32_t>> readers_;  // By register, as is the next.
  std::vector<std::vector<uint32_t>> writers_;
  std::vector<bool> is_target_;  // Of a branch.
  std::vector<uint32_t> swaps_;
};

}  // namespace racecheck::execute
