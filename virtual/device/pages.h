// The real memory behind a virtual device.
//
// A page costs nothing until something other than zeros is written to it, and clearing or copying
// untouched memory keeps it so. Functions that can fail return null or -1.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "capture/log/work_records.h"

namespace racecheck::virtual_gpu {

inline constexpr std::size_t kPageBytes = 4096;

constexpr std::size_t RoundUp(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

inline char* At(std::uint64_t address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Zeroed blocks that start a page and have an unused page after them, so that a pointer past the
// end of one is in no other. A freed block stays mapped, and its address is given out again only
// after terabytes of others: a stale pointer then names its own block. Not thread-safe.
class Arena {
 public:
  void* Allocate(std::size_t size);
  // Its pages are kept until DiscardPages, since work may still be queued on them.
  void Free(std::uint64_t address);
  // In a block, live or freed, or between two.
  bool Contains(std::uint64_t address) const;

 private:
  struct Chunk {
    std::size_t size = 0;
    std::size_t used = 0;
    std::size_t live_blocks = 0;
  };

  void UnmapUnusedChunks();

  std::map<std::uint64_t, Chunk> chunks_;
  std::uint64_t current_ = 0;
  std::size_t mapped_bytes_ = 0;
};

// Makes whole pages private, zero and free of cost again.
void DiscardPages(std::uint64_t address, std::size_t size);

// Address space that nothing can touch, at `hint` if that is free.
void* ReservePages(std::size_t size, std::size_t alignment, std::uint64_t hint);
// Makes mapped pages such a reservation again.
void UnmapPages(std::uint64_t address, std::size_t size);

// A sparse file in memory, which other processes can map.
int CreateSharedFile(std::size_t size);
// The same file as `descriptor` of another process.
int OpenSharedFile(int process, int descriptor);
// Pages that can have aliases: those of a file, or with -1, new ones. They replace what is at
// `address`, unless that is 0.
void* MapShared(int descriptor, std::size_t size, std::uint64_t address = 0);
// Shows pages from MapShared at `address` too.
void* AliasPages(void* shared, std::size_t size, std::uint64_t address);
// Moves private pages into a new shared file, at the same address, and returns its descriptor.
int SharePages(std::uint64_t address, std::size_t size, bool all_zero);

// From the first byte of one side to just past its last, or the largest number if that overflows.
template <typename Transfer>
std::uint64_t SpanOf(const Transfer& transfer, const log::Pitched& side) {
  std::uint64_t slices = 0;
  std::uint64_t rows = 0;
  std::uint64_t span = 0;
  const bool overflows = __builtin_mul_overflow(transfer.depth - 1, side.slice_bytes, &slices) ||
                         __builtin_mul_overflow(transfer.height - 1, side.row_bytes, &rows) ||
                         __builtin_add_overflow(slices, rows, &span) ||
                         __builtin_add_overflow(span, transfer.width_bytes, &span);
  return overflows ? ~std::uint64_t{0} : span;
}

void Execute(const log::Copy& copy);
// `discardable`: the pages are ours, so that zeroing may give them back to the system.
void Execute(const log::Fill& fill, bool discardable);

}  // namespace racecheck::virtual_gpu
