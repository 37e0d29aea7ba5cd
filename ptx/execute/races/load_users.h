// Finds the loads whose values only some warps use. A race with another warp's load changes
// nothing:
//
//   ld.global.b32 %r1, [count];  add.s32 %r2, %r1, 1;  @%is_thread_0 st.global.b32 [count], %r2;
//
// Triton emits that for any tensor with fewer elements than the block has threads.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "ptx/syntax/module.h"

namespace racecheck::execute {

// For such loads, accesses to global memory of which a warp makes one if it uses the value. All are
// indices of the kernel's instructions. It ignores their order, and so finds too many users.
std::map<uint32_t, std::vector<uint32_t>> FindUsersOfLoads(const ptx::Function& kernel);

}  // namespace racecheck::execute
