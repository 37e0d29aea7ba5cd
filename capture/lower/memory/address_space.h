// Which buffer each address of a process belongs to.
//
// Every allocation is a new buffer, whatever was at its address before (M7). Buffers alias only
// through IPC, virtual-memory mappings and a pool's named blocks. Recently freed allocations stay,
// so that a late use of one is still seen as that. A lookup costs O(log allocations).
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "capture/log/records.h"
#include "capture/lower/input/lookahead.h"
#include "capture/lower/output/keys.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/trace_out.h"

namespace racecheck::lower {

struct Allocation {
  enum class Origin : uint8_t { kOrdinary, kRegistered, kPool, kMapping, kVariable, kImport };

  // Of either of its addresses.
  uint64_t OffsetOf(uint64_t address) const {
    const bool is_first = second_address == 0 || (range.begin <= address && address < range.end);
    return address - (is_first ? range.begin : second_address);
  }

  Range range;
  log::Memory memory = log::Memory::kDevice;
  Origin origin = Origin::kOrdinary;
  std::optional<uint32_t> device;
  uint64_t second_address = 0;  // Where devices see pinned memory, if elsewhere.
  bool aliased = false;         // It can be written through another address.
  bool sync_memops = false;
  bool freed = false;
  BufferId buffer{};
};

class AddressSpace {
 public:
  // Who makes an access. The host and its copies can use pageable memory, which has no
  // allocations.
  enum class Accessor : uint8_t { kKernel, kCopy, kHost };

  AddressSpace(const ProcessFacts& facts, TraceOut& out, Keys& keys)
      : facts_(facts), out_(out), keys_(keys) {}

  std::shared_ptr<Allocation> Add(Allocation allocation, Name name,
                                  std::optional<Shared> place = {});
  void Free(Allocation& allocation);

  // Null for pageable memory.
  Allocation* At(uint64_t address, Accessor accessor = Accessor::kHost) const;
  std::vector<Allocation*> Within(Range range, Accessor accessor) const;

  // The most that a kernel may reach from a pointer: its block, its allocation, or its run of
  // adjacent mappings.
  std::optional<Range> Reach(uint64_t address) const;

  // Makes the allocation one that other buffers can alias.
  Shared MakeShared(const Allocation& allocation);

  // False if the block is in no single allocation.
  bool AddBlock(Range range, Name name, std::optional<uint32_t> layer);
  // A caching allocator's block may run through adjacent mappings, and has a buffer in each. Empty
  // if it lies in no allocations.
  // If it `is_bounded`, no program may use the bytes between it and the next block.
  std::vector<BufferId> AddCachedBlock(Range range, const Name& name, bool is_bounded);
  // Those of the block that starts there.
  std::vector<BufferId> BuffersOfBlock(uint64_t address) const;
  std::vector<BufferId> BuffersOfBoundedBlockAround(uint64_t address) const;
  // The block stays until its bytes are used again, so that a late use of it is seen as that. False
  // if that has already happened.
  bool FreeBlock(uint64_t address, BufferId first_buffer);
  bool IsInFreedBlock(uint64_t address) const;
  bool StartsBoundedBlock(uint64_t address) const;
  void EndBlock(uint64_t address);
  // Parts that each lie in one block, or in none.
  std::vector<Range> CutAtBlocks(Range range) const;

  // Appends an access by address as accesses through buffers. Returns its first to last byte.
  Range Resolve(Access access, Accessor accessor, std::vector<Access>& out) const;

  // Changes whenever Resolve's answers may.
  uint64_t version() const { return version_; }

 private:
  struct Block {
    Range range;
    BufferId buffer{};
    Range whole;  // With its parts in other mappings.
    bool is_bounded = false;
    bool freed = false;
  };

  // The block that a kernel's run of bytes overruns, if they reach from it into no block.
  const Block* OverrunBy(Range run) const;
  bool IsVisible(const Allocation& allocation, Accessor accessor) const;
  BufferId AddPartOfBlock(const Allocation& pool, Block part, BufferInfo info);
  void EndBlocks(Range range);

  const ProcessFacts& facts_;
  TraceOut& out_;
  Keys& keys_;
  RangeMap<std::shared_ptr<Allocation>> allocations_;
  RangeMap<Block> blocks_;
  std::deque<std::shared_ptr<Allocation>> freed_;
  uint64_t version_ = 0;
  uint64_t added_ = 0;
};

}  // namespace racecheck::lower
