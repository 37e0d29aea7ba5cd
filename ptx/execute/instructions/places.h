// From a thread's addresses to the host's memory. Every access is checked here before it is made,
// and one to global memory is recorded.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "ptx/execute/decoder.h"

namespace racecheck::execute {

// An address in a cluster's shared memory is one in a block's, plus a multiple of this: 0 for the
// thread's own block, and otherwise one more than that block's rank.
inline constexpr uint32_t kBlockSpan = 1 << 24;

// Where a space lies among generic addresses. No host has memory up there.
constexpr uint64_t WindowOf(ptx::Space space) {
  const bool is_own =
      space == ptx::Space::kParam || space == ptx::Space::kLocal || space == ptx::Space::kShared;
  return is_own ? (uint64_t{0x7e00'0000} + static_cast<uint64_t>(space)) << 32 : 0;
}

constexpr std::pair<ptx::Space, uint64_t> FromGeneric(uint64_t address) {
  for (const ptx::Space space : {ptx::Space::kShared, ptx::Space::kLocal, ptx::Space::kParam}) {
    if (address >> 32 == WindowOf(space) >> 32) return {space, address - WindowOf(space)};
  }
  return {ptx::Space::kGlobal, address};
}

// Emits ops that fill in Warp::places, for the op that is emitted next. `size` is a power of two of
// up to 32 bytes, and the address must be a multiple of it.
// Unless it is a plain read, EmitWatch must follow that op.
void EmitLocate(Decoder& d, const Pointer& pointer, uint32_t size, const AccessKind& kind);

// Emits an op that makes a plain load of 2 or 4 bytes from global memory by itself, if it is of the
// usual kind. It then skips the two ops that follow, which must locate that load and make it.
void EmitShortcut(Decoder& d, Slot result, uint32_t size);

// One thread's access, for an op that works its addresses out itself.
struct Access {
  Warp& warp;
  const Op* op;
  int lane;
  ptx::Space space;
  uint32_t kind;  // In Program::access_kinds.

  // As EmitLocate does. A stray gets a place that holds zeros. It does not look for races.
  std::byte* Locate(uint64_t address, uint32_t size) const;
  // Does that, and looks for races.
  std::byte* LocateAndWatch(uint64_t address, uint32_t size) const;
  // These take any size and alignment.
  void Read(uint64_t address, std::span<std::byte> bytes) const;
  void Write(uint64_t address, std::span<const std::byte> bytes) const;
};

// A lane's address, from the slot and the offset of a Pointer.
uint64_t AddressOfLane(const Warp& warp, const Pointer& pointer, int lane);

}  // namespace racecheck::execute
