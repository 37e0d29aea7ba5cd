// The memory that a decoder has seen allocated, and the watch on the part that the host can use. A
// look-up costs O(log n). All of it is thread-safe.
#pragma once

#include <optional>
#include <string>

#include "capture/api/work.h"
#include "capture/host/probe.h"

namespace racecheck::api {

inline constexpr int kNoOwner = -1;  // As for a pool's memory, which outlives a reset.

struct Block {
  Address address = 0;
  Size size = 0;
  log::Memory memory = log::Memory::kDevice;
  int owner = kNoOwner;  // Stands for the context whose end frees it.
  probe::Pages pages = probe::Pages::kShared;
};

// What is known of the pages that the runtime itself allocates. A real one packs small blocks.
probe::Pages OwnPages();

void Remember(const Block& block);
// Call these before the memory is freed. If that then fails, remember the block again.
std::optional<Block> Forget(Address address);
void ForgetAllOf(int owner);

// The start of the block that holds `address`, or else `address` itself.
Address StartOfBlock(Address address);
// False for device and managed memory, whose bytes the host cannot read, or not as final.
bool MayBeHostMemory(Address address);

void AddPool(Handle pool, const PoolProperties& properties);
bool HasExportablePool();
// From a pool that was not added, it is of the stream's device.
AllocateWork AllocationFrom(Handle pool, Size size, Address* result);

// The tail of a Share: the same for all descriptors of one file, in any process.
std::string KeyOfFile(int descriptor);

}  // namespace racecheck::api
